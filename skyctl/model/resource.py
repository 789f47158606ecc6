"""A resource in state. Each of its three parts has one writer: apply, an operator's command, or the driver."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import TYPE_CHECKING, cast

from skyctl.model.codec import decode
from skyctl.model.kind import Kind, Lifecycle, Traits, kind_of, traits_of
from skyctl.model.member import Calendar, CanaryStep, Member, Post, Role, Scale
from skyctl.model.reason import Reason
from skyctl.model.traffic import Routes

if TYPE_CHECKING:
    from skyctl.spec.models.manifest import Manifest, Task


class Status(StrEnum):
    PENDING = "PENDING"
    INIT = "INIT"
    UP = "UP"
    READY = "READY"
    UPDATING = "UPDATING"
    DEGRADED = "DEGRADED"
    STOPPED = "STOPPED"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    RECOVERING = "RECOVERING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    FAILED_NO_RESOURCE = "FAILED_NO_RESOURCE"
    CANCELLED = "CANCELLED"
    SCHEDULED = "SCHEDULED"
    DELETING = "DELETING"
    UNKNOWN = "UNKNOWN"  # its nodes cannot be looked at; as an outcome, a Job that may have finished
    LOST = "LOST"  # only a run, a replica, a Volume or a Bucket can be

    @property
    def failed(self) -> bool:
        return self in FAILURES or self is Status.CANCELLED

    @property
    def final(self) -> bool:
        return self.failed or self is Status.SUCCEEDED


FAILURES = frozenset({Status.FAILED, Status.FAILED_SETUP, Status.FAILED_NO_RESOURCE})


class Wait(StrEnum):
    """What stands between a resource and rest."""

    NOTHING = "nothing"
    DRIVER = "driver"  # the driver's next few steps
    NODES = "nodes"  # work that goes on with no driver
    QUEUE = "queue"  # capacity, or the end of a backoff
    DEPENDENCY = "dependency"
    PERSON = "person"


@dataclass(frozen=True, slots=True)
class Content:
    """All that decides what runs. It holds no secret's value."""

    spec: str  # the manifest's canonical JSON
    files: dict[str, str] = field(default_factory=dict)  # `workdir`, `source` or `file_mounts.TARGET` -> snapshot
    private_mounts: dict[str, str] = field(default_factory=dict)  # target -> a path read when a run starts
    inline_secrets: tuple[str, ...] = ()
    commit: str = ""  # of a git workdir
    reads: tuple[str, ...] = ()  # of the words that change how it is run, those that its scripts or files hold
    asks_recovery: bool = False  # it states `job_recovery`, which `spec` omits where that equals the default
    file_rules: int = 1  # the edition of the rules that chose its manifest and its files

    @property
    def may_have_secrets(self) -> bool:
        """Without the cost of parsing it."""
        return '"secrets"' in self.spec or '"service"' in self.spec

    @property
    def manifest(self) -> "Manifest":
        return _parse(self.spec)

    @property
    def task(self) -> "Task":
        """The manifest of a kind that has nodes."""
        return cast("Task", self.manifest)


@lru_cache(maxsize=20_000)
def _parse(spec: str) -> "Manifest":
    from skyctl.spec.models.manifest import from_canonical  # slow to import, and `status` needs none of it

    return from_canonical(spec)


@dataclass(frozen=True, slots=True)
class Accepted:
    content: Content
    needs: tuple[str, ...] = ()
    identity: str = ""  # of the content and of the Jobs before it
    upstream: dict[str, str] = field(default_factory=dict)  # their identities
    generation: int = 1  # a new one is a new outcome for a Job, and a new setup for a Cluster
    stop_before: int = 0  # runs of earlier generations are stopped, not waited for
    hardware: int = 1  # a new one is a new unit
    replaces: str = ""  # a digest of the hardware of the unit that it replaces, so that going back can keep that
    resized_at: int = 0  # a unit from before this generation is stopped, and started on the new size
    task_id: str = ""  # random for each generation
    group: str = ""
    secret_digests: dict[str, str] = field(default_factory=dict)
    one_off: bool = False
    deleting: bool = False
    version: str = ""  # of what its members run, or of what it runs as one
    retired: tuple[int, ...] = ()  # the replicas or workers that `--replace` has named
    member: Member | None = None
    pipeline: str = ""  # the address of the pipeline or the group of a SkyPilot file that it is a Job of
    submitter: str = ""  # the user@host that accepted this generation


@dataclass(frozen=True, slots=True)
class ManualActions:
    retries: int = 0
    starts: int = 0  # of a Cluster; for a trial, the retries that were asked for, which its sweep lets through
    cancelled: bool = False
    stopped: bool = False
    suspended_at: int = 0  # a revision


@dataclass(frozen=True, slots=True)
class Fleet:
    """What a Service or a Pool remembers through every change of its spec."""

    stable: Accepted | None = None  # the last spec that worked, to fall back on
    admitted: str = ""  # the version whose dependencies have been met
    sold_out_for: str = ""  # the version that has found no spot capacity, until its rollout ends
    made: int = 0  # numbers are never used again
    posts: dict[int, Post] = field(default_factory=dict)
    scale: Scale = field(default_factory=Scale)
    canary: CanaryStep | None = None
    routes: Routes = field(default_factory=Routes)  # to the replicas
    entry: Routes | None = None  # from the provider's endpoint to the gateway, where there are both
    bypassed_at: float = 0  # when the provider's endpoint stopped leading to a gateway that is still there
    port: int = 0  # the gateway's
    host: str = ""  # the scope of the gateway's latest unit
    endpoints: tuple[str, ...] = ()  # URLs: the first for people, the last for neighbours in its cluster

    @property
    def members(self) -> dict[int, Post]:
        return self.posts


ReplicaSetStatus = Fleet


@dataclass(frozen=True, slots=True)
class Progress:
    status: Status = Status.PENDING
    message: str = ""
    reason: Reason = Reason.NONE
    wait: Wait = Wait.DRIVER
    changed_at: float = 0
    # What this status describes, so that an old one cannot vouch for a new spec.
    revision: int = 0
    generation: int = 0
    retries: int = 0
    starts: int = 0

    outcome: Status | None = None  # of a Job, or of a Cluster's setup. A Job's changes only by `retry`
    outcome_message: str = ""
    ended_at: float = 0
    attempts: int = 0
    restarts: int = 0
    setbacks: int = 0
    losses: int = 0  # of attempts or nodes, that no provider has confirmed
    not_before: float = 0
    wakes: tuple[str, ...] = ()  # the autostopped Clusters that this waits for
    lacks_secret: bool = False  # in the driver; another skyctl may have it
    avoid: tuple[str, ...] = ()  # the places where it lost nodes, the latest last
    prefer: str = ""  # the region to try first
    is_over_budget: bool = False
    idle: bool = False  # a Cluster that stopped itself
    remounts: str = ""  # the unit of a Cluster that was set up there, and has lost its mounts by a stop
    ran: bool = False  # a Cluster whose `run` has had its one start, or a gateway that has listened
    queued: int = 0  # how many seats in a Pool it waits for
    misses: int = 0  # replicas or workers in a row that never became ready
    tally: dict[Status, int] = field(default_factory=dict)  # of a sweep's trials
    fleet: Fleet | None = None
    calendar: Calendar | None = None
    rested: int = 0  # the last revision at which it waited for nothing


ReplicaSetProgress = Progress


def decode_progress(address: str, accepted: Accepted, text: str) -> Progress:
    return decode(Progress, text)


def stable_spec_in(progress: str) -> Accepted | None:
    """The spec that a Service or a Pool can fall back on, from the stored progress of a resource of any kind."""
    replica_set = decode(Progress, progress).fleet
    return replica_set.stable if replica_set else None


@dataclass(frozen=True, slots=True)
class Resource:
    address: str
    revision: int  # moves when `accepted` or `orders` does
    accepted: Accepted
    actions: ManualActions = ManualActions()
    progress: Progress = Progress()

    @property
    def kind(self) -> Kind:
        return kind_of(self.address)

    @property
    def traits(self) -> Traits:
        return traits_of(self.address, self.role)

    @property
    def role(self) -> Role | None:
        return self.accepted.member.role if self.accepted.member else None

    @property
    def owner(self) -> str:
        return self.address.rpartition("/")[0] if self.address.count("/") > 1 else ""

    @property
    def runs_as_job(self) -> bool:
        return self.traits.lifecycle is Lifecycle.JOB

    @property
    def replica_set(self) -> Fleet | None:
        return self.progress.fleet

    @property
    def calendar(self) -> Calendar | None:
        return self.progress.calendar

    @property
    def tally(self) -> dict[Status, int]:
        return self.progress.tally

    @property
    def failed_starts(self) -> int:
        return self.progress.misses

    def blames(self, member: "Resource") -> bool:
        cause = (member.accepted.member and member.accepted.member.fault) or member.progress.outcome_message
        return bool(cause) and self.progress.outcome_message.endswith(cause)

    @property
    def has_failed(self) -> bool:
        """A Service whose new version has failed may well be serving."""
        if self.progress.calendar and self.status is Status.SCHEDULED:
            return self.is_current and self.progress.calendar.has_failed
        return self.status.failed or self.is_result_unknown or bool(self.progress.fleet and self.outcome)

    @property
    def is_result_unknown(self) -> bool:
        """Such a Job is held as a failed one is, until `retry`."""
        return self.outcome is Status.UNKNOWN

    def is_due_in(self, sweep: "Resource") -> bool:
        """Whether this trial has to run again, once its sweep has room for it."""
        return self.accepted.version != sweep.accepted.version or self.actions.starts > self.actions.retries

    @property
    def is_current(self) -> bool:
        return self.progress.revision == self.revision

    @property
    def wait(self) -> Wait:
        return self.progress.wait if self.is_current else Wait.DRIVER

    @property
    def outcome(self) -> Status | None:
        same_round = (self.progress.generation, self.progress.retries) == (
            self.accepted.generation,
            self.actions.retries,
        )
        return self.progress.outcome if same_round else None

    @property
    def status(self) -> Status:
        """The recorded status, unless something accepted since has overtaken it."""
        if self.is_current:
            return self.progress.status
        if self.accepted.deleting:
            return Status.DELETING
        had_ended = self.progress.status.final or self.progress.outcome is Status.UNKNOWN
        return Status.PENDING if had_ended and not self.outcome else self.progress.status

    @property
    def message(self) -> str:
        """The recorded message, if it is about `status`."""
        return self.progress.message if self.status is self.progress.status else ""
