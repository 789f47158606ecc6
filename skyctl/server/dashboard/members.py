"""The trials, ticks, workers or replicas of a resource."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skyctl.model.resource import FAILURES
from skyctl.model.world import World
from skyctl.responses.status import MembersInfo
from skyctl.server.dashboard.paging import Page, paged
from skyctl.server.dashboard.wording import tone, words

Json = Mapping[str, Any]
_COLUMNS = {
    "trial": ("attempts",),
    "tick": (),
    "worker": ("version",),
    "replica": ("version", "in_flight", "requests", "errors"),
}
_TONES = ("good", "busy", "warn", "bad", "idle")


@dataclass(frozen=True)
class Members:
    noun: str
    columns: list[str]
    page: Page[Json]
    tally: list[tuple[str, str, int]]  # tones, names and counts
    gateway: str


def members_in(report: MembersInfo, world: World, page: int) -> Members | None:
    """`report` is the members' part of `status`."""
    by_noun: dict[str, Sequence[Json] | None] = {
        "trial": report.get("trials"),
        "tick": report.get("ticks"),
        "worker": report.get("workers"),
        "replica": report.get("replicas"),
    }
    noun, rows = next(((noun, rows) for noun, rows in by_noun.items() if rows is not None), ("", ()))
    if not noun:
        return None
    if noun == "trial":  # among thousands, the few that failed must be on the first page
        rows = sorted(rows, key=lambda row: row["status"] not in FAILURES)
    counts = Counter(row["status"] for row in rows) if noun == "trial" else {}
    tally = [(tone(status), f"{count:,} {words(status).lower()}", count) for status, count in counts.items()]

    def shown(row: Json) -> Json:
        is_hashed = "=" not in row["address"]
        values = [f"{name}={value}" for name, value in row.get("values", {}).items() if is_hashed]
        message = " · ".join(filter(None, (*values, row["message"])))
        return {"jobs": (), **row, "message": message, "exists": row["address"] in world.resources}

    return Members(
        noun,
        [column for column in _COLUMNS[noun] if any(row[column] is not None for row in rows)],
        paged(rows[::-1] if noun == "tick" else rows, page, shown, size=25),
        sorted(tally, key=lambda part: _TONES.index(part[0])),
        gateway["address"] if (gateway := report.get("gateway")) else "",
    )
