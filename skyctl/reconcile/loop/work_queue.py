"""Which resources to step, and when. Pure: the caller passes the time."""

import heapq
import math
from collections.abc import Iterable


class WorkQueue:
    """A set of addresses that are ready to be stepped, fed by timers and by refreshes.

    The queue holds only names, and merges duplicates. A step reads everything afresh, so a wake-up that was not needed
    costs one step and changes nothing. That is why timers are never cancelled.
    """

    def __init__(self) -> None:
        self._ready: set[str] = set()
        self._stale: set[str] = set()  # woken, but their observations are older than their last effects
        self._polling: set[str] = set()  # stepped, and to be stepped again after the next refresh
        self._timers: dict[str, float] = {}  # the earliest for each address
        self._heap: list[tuple[float, str]] = []  # may also hold timers that an earlier one has replaced

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    @property
    def is_idle(self) -> bool:
        """Whether everything that was woken has been stepped."""
        return not (self._ready or self._stale)

    @property
    def next_timer(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def is_woken(self, address: str, now: float) -> bool:
        """Whether it will be stepped by the next refresh, with nothing else happening."""
        is_listed = address in self._ready or address in self._stale or address in self._polling
        return is_listed or self._timers.get(address, math.inf) <= now

    def add(self, addresses: Iterable[str]) -> None:
        self._ready.update(addresses)

    def add_at(self, address: str, time: float) -> None:
        if time < self._timers.get(address, math.inf):
            self._timers[address] = time
            heapq.heappush(self._heap, (time, address))

    def add_when_fresh(self, address: str) -> None:
        """For a resource that was woken, and cannot be stepped before the next refresh."""
        self._stale.add(address)

    def poll(self, address: str) -> None:
        """For a resource that was stepped, and asks for another step after the next refresh."""
        self._polling.add(address)

    def refreshed(self) -> None:
        self._ready.update(self._stale, self._polling)
        self._stale, self._polling = set(), set()

    def fire_timers(self, now: float) -> None:
        while self._heap and self._heap[0][0] <= now:
            time, address = heapq.heappop(self._heap)
            if self._timers.get(address) == time:
                del self._timers[address]
                self._ready.add(address)

    def take(self) -> list[str]:
        """All that is ready, in address order: a Job then sees its Cluster's latest step, and a member its owner's."""
        ready, self._ready = self._ready, set()
        return sorted(ready)
