"""A unit is a gang of nodes on one provider. A run is one attempt of a bundle on a unit."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from skyctl.model.capacity import Capacity, count_gpus, without_zone
from skyctl.model.member import Role
from skyctl.model.resource import Status
from skyctl.model.traffic import Traffic

BUCKETS = "buckets"  # the built-in provider of their units
PORT_IN_USE = 98  # the exit code of a setup that found the run's port taken


@dataclass(frozen=True, slots=True)
class Custody:
    """Which state has a unit. A copy of a state has the same id and tokens, so this also says where it is kept."""

    location: str  # a path, or a URL with no login
    machine: str  # on which `location` has that meaning; empty for a remote server
    state_id: str
    storage_id: str  # of the file or database itself, by whatever route it is reached
    made_by: str = ""  # USER@HOST
    driven_by: str = ""
    driven_at: float = 0

    def is_at(self, other: "Custody") -> bool:
        """Whether both name one place, or one state by two routes."""
        if (self.location, self.machine) == (other.location, other.machine):
            return True
        return bool(self.storage_id) and (self.state_id, self.storage_id) == (other.state_id, other.storage_id)


@dataclass(frozen=True, slots=True)
class Marks:
    """Written on a unit when it is made. Only the random token proves whose it is: the rest can be copied."""

    project: str
    workspace: str
    state_id: str
    address: str
    spec_hash: str
    token: str
    custody: Custody | None = field(default=None, compare=False)  # the one part that changes


@dataclass(frozen=True, slots=True)
class Node:
    id: str
    address: str
    host: str  # nodes of one host share its files and its runner
    home: str
    cache: str = ""  # a folder on its host for files that later bundles need not bring again
    log_key: str = field(default="", repr=False, compare=False)  # encrypts the logs that it leaves with its provider

    @property
    def machine(self) -> str:
        """A container is a host of its own, so its `host` is its machine's, a space, and its own name."""
        return self.host.partition(" ")[0]


@dataclass(frozen=True, slots=True)
class VolumeSpec:
    size: int | None = None  # GB
    claim: str = ""  # its name on the provider
    is_borrowed: bool = False  # it was there before, so it is never changed
    labels: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    delete_data: bool = False


@dataclass(frozen=True, slots=True)
class BucketSpec:
    store: str
    name: str
    is_borrowed: bool = False  # it is never created, marked or deleted
    is_own: bool = False  # its mark says that skyctl made it, and that this unit holds it
    uploaded: int = 0  # the generation whose `source` it has
    delete_data: bool = False


@dataclass(frozen=True, slots=True)
class Rental:
    """How each node of a rented unit is made. It is part of the intent, so a create that is repeated is the same."""

    instance_type: str
    is_spot: bool = False
    image: str = ""  # the machine's, as `image_id` names it for this region
    disk_size: int = 256  # GB
    disk_tier: str = "medium"
    ports: tuple[str, ...] = ()
    config: dict[str, Any] = field(default_factory=dict)  # the task's
    stops_itself: bool = False  # a Job's, or with `autostop`


class Phase(StrEnum):
    CREATING = "CREATING"  # the intent is recorded, and the call is repeated until a sweep shows the unit
    READY = "READY"
    DRAINING = "DRAINING"  # its runs must end, so that it can be stopped or deleted
    STOPPED = "STOPPED"
    WAKING = "WAKING"
    DELETING = "DELETING"
    DELETED = "DELETED"  # the call returned; a sweep has yet to confirm it
    ABANDONED = "ABANDONED"  # its host was given up on, and it is deleted when that returns
    GONE = "GONE"  # a tombstone, so that a late create is reaped


@dataclass(frozen=True, slots=True)
class Unit:
    id: str
    address: str
    provider: str
    infra: str
    scopes: tuple[str, ...]  # for each node, whose machine, cluster or account it is in
    marks: Marks
    shares: tuple[Capacity, ...]  # what each node holds back from others
    room: tuple[Capacity, ...]  # what the Jobs on each node may share
    generation: int
    hardware: int
    created_at: float
    phase: Phase = Phase.CREATING
    nodes: tuple[Node, ...] = ()
    hourly_cost: float | None = None
    used: bool = False  # by a run
    is_taken: bool = False  # it was last seen in another state's custody, so this one never replaces it
    disks: tuple[str, ...] = ()  # as its nodes last named them, if they can come back with empty ones
    has_buckets: bool = False  # a run there was given one, so its disk may hold unsent data
    has_expiring_keys: bool = False  # its nodes have bucket credentials that a driver must renew
    image: str = ""
    volume: VolumeSpec | None = None  # such a unit has no nodes
    bucket: BucketSpec | None = None  # nor has this
    endpoints: tuple[str, ...] = ()  # where its ports can be reached
    reached_by: tuple[str, ...] = ()  # who can reach those, in words, if its provider knows
    note: str = ""  # in a sweep: what the provider has to say of it
    rental: Rental | None = None
    labels: dict[str, str] = field(default_factory=dict)
    halted_at: float = 0  # in a sweep: when it stopped costing, if it has
    shares_host: bool = True  # and so its ports, with other units
    port: int = 0  # that it holds on such a host, as no other would do
    serves: int = 0  # the port of a provider's own endpoint; such a unit has no nodes
    traffic: Traffic | None = None  # in a sweep, for such a unit

    @property
    def gpu_count(self) -> int:
        return count_gpus(self.shares)

    @property
    def region(self) -> str:
        """As `Offer.region`."""
        return without_zone(self.infra) if self.rental else self.infra

    @property
    def is_gateway(self) -> bool:
        return self.address.startswith("service/") and self.address.split("/")[2:] == [Role.GATEWAY]

    @property
    def is_billed(self) -> bool:
        """A gateway costs nothing on hardware that is owned."""
        return bool(self.rental) or not self.is_gateway

    @property
    def is_buried(self) -> bool:
        """Whether its resource has moved on, so that it is kept only to be deleted if it is seen again."""
        return self.phase in (Phase.ABANDONED, Phase.GONE)

    @property
    def is_costing(self) -> bool:
        """As far as state knows. One that cannot be seen may well be."""
        return bool(self.shares) and not self.halted_at and self.phase not in (Phase.STOPPED, Phase.DELETED, Phase.GONE)

    @property
    def is_leaving(self) -> bool:
        return self.is_buried or self.phase in (Phase.DELETING, Phase.DELETED)


@dataclass(frozen=True, slots=True)
class Run:
    id: str
    address: str
    unit: str
    generation: int
    attempt: int
    ranks: tuple[int, ...]  # each rank's node in the unit
    shares: tuple[Capacity, ...]
    created_at: float
    setup_only: bool = False
    mounts_only: bool = False  # it brings back the buckets of a Cluster that was stopped
    status: Status = Status.STARTING
    message: str = ""
    exit_code: int | None = None
    failed_rank: int | None = None
    final: bool = False  # its failure is not one that `job_recovery` may restart
    is_confirmed: bool = False  # it is LOST, and its provider has confirmed that
    disks: tuple[str, ...] = ()  # that it was sent to, if its nodes name theirs
    delivered: bool = False  # every rank has claimed it
    stop_reason: str = ""
    cannot_start: bool = False  # for its `stop_reason`, which would hold on other nodes too
    ended_at: float | None = None
    collected: bool = False  # the end of its log is in state
    port: int = 0  # that it listens on
    links: dict[str, str] = field(default_factory=dict)  # envs that say where its dependencies are

    @property
    def is_live(self) -> bool:
        return self.ended_at is None
