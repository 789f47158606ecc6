"""The kinds of resource, and one table of what each kind and each role is.

A resource has the traits of its role if it is a member, and otherwise those of its kind. Code asks for the trait that
it means, as in `resource.traits.serves`, and does not list the kinds that have it.
"""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from skyctl.model.member import Role


class Kind(StrEnum):
    """The first part of an address. A member's is its owner's."""

    JOB = "job"
    CLUSTER = "cluster"
    SERVICE = "service"
    POOL = "pool"
    VOLUME = "volume"
    BUCKET = "bucket"


class Lifecycle(Enum):
    """The state machine that a resource follows, which also decides the type of its progress."""

    JOB = auto()  # its unit lasts for one run
    CLUSTER = auto()  # its unit outlasts its runs
    REPLICA_SET = auto()  # it keeps numbered members, and has no unit of its own
    NODELESS = auto()  # its unit has no nodes, so nothing runs on it


@dataclass(frozen=True, slots=True)
class Traits:
    lifecycle: Lifecycle
    finishes: bool = False  # its work ends by itself, with an outcome that others can depend on
    keeps_disks: bool = False  # its nodes' disks hold a person's work, and outlast its runs
    serves: bool = False  # its run listens on a port, and is not meant to end
    stores_data: bool = False  # it is there to keep data
    is_standing: bool = False  # it keeps nodes until it is deleted or stopped
    is_managed: bool = False  # only its owner may retry or replace it
    member_role: Role | None = None  # the role of its numbered members


TRAITS: dict[Kind | Role, Traits] = {
    Kind.JOB: Traits(Lifecycle.JOB, finishes=True),
    Kind.CLUSTER: Traits(Lifecycle.CLUSTER, keeps_disks=True, is_standing=True),
    Kind.SERVICE: Traits(Lifecycle.REPLICA_SET, is_standing=True, member_role=Role.REPLICA),
    Kind.POOL: Traits(Lifecycle.REPLICA_SET, is_standing=True, member_role=Role.WORKER),
    Kind.VOLUME: Traits(Lifecycle.NODELESS, stores_data=True),
    Kind.BUCKET: Traits(Lifecycle.NODELESS, stores_data=True),
    Role.TRIAL: Traits(Lifecycle.JOB, finishes=True),
    Role.TICK: Traits(Lifecycle.JOB, finishes=True),
    Role.REPLICA: Traits(Lifecycle.JOB, serves=True, is_standing=True, is_managed=True),
    Role.GATEWAY: Traits(Lifecycle.JOB, serves=True, is_standing=True, is_managed=True),
    Role.WORKER: Traits(Lifecycle.CLUSTER, is_standing=True, is_managed=True),
    Role.ENDPOINT: Traits(Lifecycle.NODELESS, is_managed=True),
}
_KINDS = {kind.value: kind for kind in Kind}  # several times as fast as `Kind(name)`


def kind_of(address: str) -> Kind:
    """The kind in a well-formed address. Text that a person typed is resolved first."""
    return _KINDS[address.partition("/")[0]]


def traits_of(address: str, role: Role | None = None) -> Traits:
    return TRAITS[role or kind_of(address)]
