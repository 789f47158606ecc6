"""The disk that holds a shared machine's nodes, and whether it can take more."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic

from skyctl.model.capacity import Offer
from skyctl.model.provider import Check, ProviderError, ScriptFailed

FIX = "Free some space there, or repair the disk."
PROBE_BYTES = 16384  # written to try a disk, as only a write shows a quota
_MB = 1024**2
_FRESH_SECONDS, _FRESH_SECONDS_IF_FULL, _REFUSAL_SECONDS = 15, 2, 300
_CANNOT_WRITE = 28  # the exit code of a node's script that finds a file of its own missing after the write
# The system's words, and tar's for a short write.
_OUT_OF_ROOM = re.compile("no space left|quota exceeded|read-only file system|wrote only", re.I)


@dataclass(frozen=True)
class Space:
    free: float  # bytes
    write_error: str = ""

    def lack(self, needed: int = 0) -> str:
        if self.write_error:
            return f"cannot be written to: {self.write_error}"
        if self.free < _MB:
            return "is full"
        return f"has {self.free / _MB:,.0f} MB free, for {needed / _MB:,.0f} MB of files" if self.free < needed else ""


def blames_the_disk(failure: ProviderError) -> bool:
    """Whether a script on a node failed because it could not write."""
    could_not_write = isinstance(failure, ScriptFailed) and failure.exit_code == _CANNOT_WRITE
    return could_not_write or bool(_OUT_OF_ROOM.search(failure.cause))


class Disk:
    def __init__(self, machine: str, measure: Callable[[], Space]) -> None:
        self._machine = machine
        self._measure = measure
        self._space = Space(float("inf"))
        self._fresh_until = 0.0
        # By a task's address: until when it is kept away, unless this many bytes are free before then.
        self._refusals: dict[str, tuple[float, float]] = {}

    @property
    def is_stale(self) -> bool:
        return monotonic() >= self._fresh_until

    @property
    def error(self) -> str:
        """Why it takes no new nodes, as last measured."""
        return self._told(self._space.lack())

    def note(self, space: Space) -> None:
        self._space = space
        self._fresh_until = monotonic() + (_FRESH_SECONDS_IF_FULL if space.lack() else _FRESH_SECONDS)

    def refresh(self) -> None:
        self.note(self._measure())

    def shortage(self, needed: int = 0, failure: ProviderError | None = None) -> str:
        """Why it has no room for that many bytes. It is measured again only if there is reason to doubt it."""
        if failure or self._space.lack(needed):
            with suppress(ProviderError):
                self.refresh()
        is_blamed = failure is not None and blames_the_disk(failure)
        return self._told(self._space.lack(needed) or ("has too little room" if is_blamed else ""))

    def refuse(self, address: str, needed: int = 0) -> None:
        """Keeps a task away for a while, though the disk may have room for smaller ones."""
        self._refusals[address] = monotonic() + _REFUSAL_SECONDS, self._space.free + max(needed, 2 * _MB)

    def refused(self) -> tuple[str, ...]:
        now, free = monotonic(), self._space.free
        return tuple(key for key, (until, enough) in list(self._refusals.items()) if now < until and free < enough)

    def limit(self, offer: Offer) -> Offer:
        return replace(offer, disk_error=self.error, too_small_for=self.refused())

    def checks(self, infra: str) -> Iterator[Check]:
        if self.error:
            yield Check(infra, False, self.error, FIX)

    def _told(self, lack: str) -> str:
        return lack and f"the disk of {self._machine} {lack}"
