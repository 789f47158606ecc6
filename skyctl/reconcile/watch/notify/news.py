"""Decides which events are worth telling someone."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from skyctl.model.resource import FAILURES, Resource, Status
from skyctl.model.world import WHOLE, Event

_MOST_NOTICES = 500
# Each of these is an occurrence of its own, not a condition that lasts.
_OCCURRENCES = {"TICK_FAILED": "failure", "DRIFT": "drift", "HELD": "held_delete", "OVER_BUDGET": "budget"}
_HEALTHY = frozenset({"UP", "READY", "RUNNING", "SUCCEEDED", "SCHEDULED", "STOPPED", "SYNC_RESTORED"})


@dataclass(frozen=True, slots=True)
class Cursor:
    """How far one webhook has been told, and what it takes to judge the events after that."""

    after: int = 0
    standing: dict[str, str] = field(default_factory=dict)  # a status that was news, and that a resource still has
    failed: frozenset[str] = frozenset()  # not yet healthy again; `job/name/` stands for that Job's ticks


@dataclass(frozen=True, slots=True)
class Notice:
    topic: str
    event: Event


def cursor_at(after: int, resources: Iterable[Resource]) -> Cursor:
    """What is wrong already is not news, but its end will be."""
    statuses = {item.address: str(item.progress.status) for item in resources}
    standing = {key: status for key, status in statuses.items() if _is_failure(status) or status == "RECOVERING"}
    return Cursor(after, standing, frozenset(key for key, status in standing.items() if _is_failure(status)))


def news_in(events: Iterable[Event], cursor: Cursor, topics: Collection[str]) -> tuple[list[Notice], Cursor]:
    """One request's worth of notices, and the cursor that follows them."""
    after, standing, failed = cursor.after, dict(cursor.standing), set(cursor.failed)
    notices: list[Notice] = []
    for event in events:
        after = event.id
        if (topic := _topic(event, standing, failed)) in topics:
            notices.append(Notice(topic, event))
            if len(notices) == _MOST_NOTICES:
                break
    return notices, Cursor(after, standing, frozenset(failed))


def _is_failure(status: str) -> bool:
    return status in FAILURES or status in ("DEGRADED", "UNKNOWN", "SYNC_FAILED")


def _topic(event: Event, standing: dict[str, str], failed: set[str]) -> str:
    """The event's topic, or nothing. Brings `standing` and `failed` up to date."""
    address, status = event.address, event.status
    if status in _OCCURRENCES:
        failed |= {f"{address}/"} if status == "TICK_FAILED" else set()
        return _OCCURRENCES[status]
    if address.count("/") > 1:
        ticks = f"{address.rpartition('/')[0]}/"
        if status == "SUCCEEDED" and ticks in failed:
            failed.remove(ticks)
            return "recovery"
        return ""
    if status in ("DELETED", "FORGOTTEN"):
        standing.pop(address, None)
        failed -= {address, f"{address}/"}
    elif status == "ACCEPTED" and standing.get(address) in FAILURES:
        del standing[address]  # a new spec may fail anew
    elif status in Status.__members__ or (address == WHOLE and status.startswith("SYNC_")):
        is_repeat = standing.pop(address, None) == status
        if _is_failure(status) or status == "RECOVERING":
            standing[address] = status
            failed |= {address} if _is_failure(status) else set()
            return "" if is_repeat else "failure" if _is_failure(status) else "recovery"
        if status == "SYNC_RESTORED" or (status in _HEALTHY and address in failed):
            failed.discard(address)
            return "recovery"
    return ""
