"""A unit is a gang of nodes on one provider. A run is one attempt of a bundle on a unit."""

from dataclasses import dataclass
from enum import StrEnum

from skyctl.model.capacity import Capacity
from skyctl.model.resource import Status


@dataclass(frozen=True, slots=True)
class Marks:
    """Written on a unit when it is made. Only the random token proves whose it is: the rest can be copied."""

    project: str
    workspace: str
    state_id: str
    address: str
    spec_hash: str
    token: str


@dataclass(frozen=True, slots=True)
class Node:
    id: str
    address: str
    host: str  # nodes of one host share its files and its runner
    home: str


class Phase(StrEnum):
    CREATING = "CREATING"  # the intent is recorded, and the call is repeated until a sweep shows the unit
    READY = "READY"
    DRAINING = "DRAINING"  # its runs must end, so that it can be stopped or deleted
    STOPPED = "STOPPED"
    WAKING = "WAKING"
    DELETING = "DELETING"
    DELETED = "DELETED"  # the call returned; a sweep has yet to confirm it
    GONE = "GONE"  # a tombstone, so that a late create is reaped


@dataclass(frozen=True, slots=True)
class Unit:
    id: str
    address: str
    provider: str
    infra: str
    scope: str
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

    @property
    def is_leaving(self) -> bool:
        return self.phase in (Phase.DELETING, Phase.DELETED, Phase.GONE)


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
    status: Status = Status.STARTING
    message: str = ""
    exit_code: int | None = None
    failed_rank: int | None = None
    final: bool = False  # its failure is not one that `job_recovery` may restart
    delivered: bool = False  # every rank has claimed it
    stop_reason: str = ""
    ended_at: float | None = None
    collected: bool = False  # the end of its log is in state

    @property
    def is_live(self) -> bool:
        return self.ended_at is None
