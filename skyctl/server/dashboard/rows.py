"""A resource in one line, and the few groups that statuses fall into."""

from collections import Counter
from dataclasses import dataclass

from skyctl.model.resource import Resource, Status, Wait
from skyctl.model.sync import Sync
from skyctl.model.unit import machines_in
from skyctl.model.world import World

# Their names and tones, in the order that they are listed.
GROUPS = {
    "attention": ("Attention", "bad"),
    "active": ("Active", "busy"),
    "waiting": ("Waiting", "idle"),
    "ended": ("Ended", "good"),
}
_GROUP_OF = {
    **dict.fromkeys((Status.DEGRADED, Status.UNKNOWN, Status.LOST), "attention"),
    **dict.fromkeys((Status.PENDING, Status.SCHEDULED, Status.STOPPED), "waiting"),
    **dict.fromkeys((Status.SUCCEEDED, Status.CANCELLED), "ended"),
}


@dataclass(frozen=True, slots=True)
class Row:
    address: str
    status: Status
    message: str
    flags: list[str]
    nodes: str
    hourly: float | None
    since: float


def group_of(resource: Resource) -> str:
    group = _GROUP_OF.get(resource.status, "active")
    return "attention" if group != "ended" and (resource.has_failed or resource.wait is Wait.PERSON) else group


def is_delete_held(resource: Resource, sync: Sync | None) -> bool:
    return sync is not None and resource.address in sync.held_deletes and not resource.accepted.deleting


def row_of(resource: Resource, world: World, sync: Sync | None) -> Row:
    address, units = resource.address, machines_in(world.units_under(resource.address))
    nodes = Counter(unit.infra for unit in units for _ in unit.nodes)
    prices = [unit.hourly_cost for unit in units if unit.is_costing and unit.hourly_cost is not None]
    flags = {
        "one-off": resource.accepted.one_off,
        "suspended": resource.actions.suspended_at,
        "delete held": is_delete_held(resource, sync),
        "change held": sync and (address in sync.held_changes or address in sync.losses_held(world)),
    }
    return Row(
        address,
        resource.status,
        resource.message,
        [name for name, holds in flags.items() if holds],
        ", ".join(f"{count:,} on {infra}" for infra, count in nodes.items()),
        sum(prices) if prices else None,
        resource.progress.changed_at,
    )
