"""Members are resources that the driver makes for another, their owner, at the address `kind/name/member`."""

from dataclasses import dataclass, field
from enum import StrEnum

from skyctl.model.traffic import Probe


class Role(StrEnum):
    TRIAL = "trial"  # one combination of a sweep's values
    TICK = "tick"  # one run of a scheduled Job; a scheduled sweep's tick has trials of its own
    REPLICA = "replica"  # of a Service
    WORKER = "worker"  # of a Pool
    GATEWAY = "gateway"  # a proxy that skyctl runs for a Service
    ENDPOINT = "endpoint"  # a load balancer that a provider runs for a Service


@dataclass(frozen=True, slots=True)
class Member:
    """What an owner has decided about one member, beside its spec."""

    role: Role
    number: int = 0
    values: dict[str, str] = field(default_factory=dict)  # the variables that a trial or a tick is given
    rank: int = 0
    count: int = 1  # how many ranks a trial's sweep has
    port: int = 0
    is_port_fixed: bool = False  # otherwise, on a shared host, it is given a free one
    is_spot: bool = False
    gateway: str = ""  # which proxy a gateway runs
    round: str = ""  # its owner's generation and retries, when it was made
    fault: str = ""  # why its owner has ended it


@dataclass(frozen=True, slots=True)
class MemberStatus:
    """What a Service or a Pool knows of a replica or a worker, for as long as that counts towards its size."""

    created_at: float
    probe: Probe | None = None
    started_at: float = 0  # when its `run` was first seen running
    was_ready: bool = False
    is_ready: bool = False  # to take requests, or Jobs
    unready_since: float = 0
    note: str = ""  # why it is not ready
    is_withheld: bool = False  # it gets no requests until all replicas of its version are ready
    is_canary: bool = False
    next_probe: Probe | None = None  # a changed probe, tried beside `probe` so that a mistake in it takes nothing down
    next_probe_since: float = 0
    draining_since: float = 0
    fault: str = ""  # why it is being drained, if it has failed


@dataclass(frozen=True, slots=True)
class Scale:
    """The autoscaler's state."""

    target: int = 0
    leaning: int = 0  # 1 while more are wanted, -1 while fewer are
    since: float = 0  # when `leaning` last changed


@dataclass(frozen=True, slots=True)
class CanaryStep:
    """How far a canary has got through its list of percentages."""

    index: int = 0
    since: float = 0  # from when its replicas were ready
    requests: int = 0  # the canaries' counters at that time
    errors: int = 0


@dataclass(frozen=True, slots=True)
class Calendar:
    """What a scheduled Job remembers through every change of its spec."""

    rule: str  # the cron and the zone that `next` follows from
    next: float
    retries: int = 0  # how many `retry` commands have had their tick
    waiting: str = ""  # the tick that starts when the one before has ended
    going: tuple[str, ...] = ()  # the ticks that have not ended
    last: str = ""  # a sentence on how the latest tick ended
    has_failed: bool = False


def top_of(address: str) -> str:
    """The address of the manifest that it comes from."""
    return "/".join(address.split("/", 2)[:2])
