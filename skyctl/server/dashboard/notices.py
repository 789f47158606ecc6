"""Why a resource has failed, or is not moving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skyctl.model.member import top_of
from skyctl.model.resource import FAILURES, Resource, Status, Wait
from skyctl.model.sync import Sync
from skyctl.model.world import World
from skyctl.reconcile.report.status import needs_driver
from skyctl.server.dashboard.refresh import Refresh
from skyctl.server.dashboard.rows import Row, is_delete_held, row_of

_SHOWN_CAUSES = 5
_DONE = (Status.SUCCEEDED, Status.UP, Status.READY)


@dataclass(frozen=True)
class Notice:
    tone: str
    title: str
    text: str
    causes: Sequence[Row] = ()


def notices_for(
    resource: Resource, world: World, sync: Sync | None, is_driven: bool, refresh: Refresh | None
) -> Iterator[Notice]:
    address = resource.address
    if own := _own(resource, world):
        yield own
    if refresh and (drift := refresh.drift.get(address)):
        yield Notice("warn", "Drift", drift)
    if is_delete_held(resource, sync):
        text = "Its manifest is gone. It stays until `skyctl apply` or `watch --prune` deletes it."
        yield Notice("warn", "Its delete is held", text)
    if sync and address in sync.losses_held(world):
        text = "It would lose data, or depends on a change that would. `skyctl apply` shows what, and asks."
        yield Notice("warn", "A change is held for approval", text)
    if sync and address in sync.held_changes:
        yield Notice("warn", "A change is held", "Its manifest has changed, and that is taken once it is resumed.")
    if world.is_suspended(world.resources.get(top_of(address), resource)):
        title = "The workspace is suspended" if world.suspended_at else "It is suspended"
        yield Notice("warn", title, "What runs goes on, but nothing starts by itself until it is resumed.")
    if not is_driven and (what := needs_driver(resource)):
        yield Notice("warn", "No apply or watch is running", f"It needs `skyctl apply` or `skyctl watch` {what}.")


def _own(resource: Resource, world: World) -> Notice | None:
    message, status, wait = resource.message, resource.status, resource.wait

    def rows(others: list[Resource]) -> list[Row]:
        return [row_of(other, world, None) for other in others[:_SHOWN_CAUSES]]

    if status is Status.CANCELLED:
        return None
    if resource.has_failed:
        failed = [member for member in world.members_of(resource.address) if member.status in FAILURES]
        return Notice("bad", "Why it failed", message or resource.progress.outcome_message, rows(failed))
    if status is Status.UNKNOWN:
        return Notice("warn", "It cannot be observed", message)
    if wait is Wait.DEPENDENCY:
        roots = [] if resource.accepted.deleting else _first_in_line(resource, world)
        is_stuck = any(root.has_failed or root.wait is Wait.PERSON for root in roots)
        return Notice(
            "warn" if is_stuck else "idle", "Why it is stuck" if is_stuck else "Why it waits", message, rows(roots)
        )
    if wait is Wait.PERSON:
        return Notice("warn", "Why it is stuck", message)
    if wait is Wait.QUEUE and message and not resource.tally:
        return Notice("warn" if resource.progress.is_over_budget else "idle", "Why it waits", message)
    return None


def _first_in_line(resource: Resource, world: World) -> list[Resource]:
    """The dependencies at the root of its wait, however many others wait in between."""
    found, seen, pending = [], set(), list(resource.accepted.needs)
    while pending:
        other = world.resources.get(address := pending.pop())
        if other and address not in seen and other.status not in _DONE:
            seen.add(address)
            if other.wait is Wait.DEPENDENCY:
                pending += other.accepted.needs
            else:
                found.append(other)
    return sorted(found, key=lambda other: (not other.has_failed, other.address))
