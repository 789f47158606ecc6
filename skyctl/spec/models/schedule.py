"""A Job's `schedule`."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator

from skyctl.errors import did_you_mean
from skyctl.spec.base import Model, invalid, one_of, shown

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS: tuple[tuple[str, range, tuple[str, ...]], ...] = (
    ("minute", range(60), ()),
    ("hour", range(24), ()),
    ("day", range(1, 32), ()),
    ("month", range(1, 13), ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    ("weekday", range(8), ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)
_TERM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/0*[1-9][0-9]?)?", re.ASCII)
_FIX = "Write minute, hour, day, month and weekday, like `30 2 * * mon-fri`, or `@daily`."


def _read_cron(text: str) -> str:
    fields = _MACROS.get(text.strip().lower(), text).lower().split()
    if len(fields) != len(_FIELDS):
        raise invalid(f"{shown(text)} does not have five fields", did_you_mean(text, _MACROS) or _FIX)
    for field, (what, numbers, names) in zip(fields, _FIELDS, strict=True):
        known = {*names, *map(str, numbers), *(f"{number:02}" for number in numbers)}
        for term in field.split(","):
            match = _TERM.fullmatch(term)
            if not match or not known.issuperset(filter(None, match.groups())):
                raise invalid(f"{shown(term)} is not a valid {what}", _FIX)
    from cronsim import CronSim, CronSimError

    try:
        next(CronSim(" ".join(fields), datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration):
        raise invalid(f"{shown(text)} names no time that ever comes", _FIX) from None
    return " ".join(fields)


def _check_timezone(name: str) -> str:
    if name == "UTC":  # known even on a machine with no zone database
        return name
    from zoneinfo import ZoneInfo, available_timezones

    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        fix = did_you_mean(name, available_timezones()) or "Write it like `Europe/Paris`."
        raise invalid(f"{shown(name)} is not a known time zone", fix) from None
    return name


class Schedule(Model):
    cron: Annotated[str, AfterValidator(_read_cron)]
    timezone: Annotated[str, AfterValidator(_check_timezone)] = "UTC"
    overlap: Annotated[str, one_of("skip", "queue", "replace", "allow")] = "skip"
    catch_up: bool = False

    def next_after(self, moment: float) -> float:
        return next(tick for tick in self._ticks(moment, reverse=False) if tick > moment)

    def latest_by(self, moment: float) -> float:
        return next(tick for tick in self._ticks(moment + 1, reverse=True) if tick <= moment)

    def shown(self, moment: float) -> str:
        return self._local(moment).strftime("%Y-%m-%d %H:%M %Z")

    def _ticks(self, start: float, reverse: bool) -> Iterator[float]:
        """As Debian's cron: a set time that the clocks skip comes just after, and one that they repeat comes once."""
        from cronsim import CronSim

        return (tick.timestamp() for tick in CronSim(self.cron, self._local(math.floor(start)), reverse))

    def _local(self, moment: float) -> datetime:
        from zoneinfo import ZoneInfo

        return datetime.fromtimestamp(moment, UTC if self.timezone == "UTC" else ZoneInfo(self.timezone))
