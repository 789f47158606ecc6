"""Requests that wait for capacity, and which of them to wake when it changes. Pure.

Requests that ask for the same thing stand in one line, most urgent first. If the first of a line must go on waiting, so
must the rest. A change of capacity therefore costs one try for each line and one for each grant, however long the lines
are, and a small request gets past a larger one because it stands in another line. The Jobs of a group that must start
together form a line of their own, which is tried as a whole.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from skyctl.placement.allocate import Urgency, answer_batch, batches_of, urgency
from skyctl.placement.requests import CapacityRequest, FreeCapacity, Queued


@dataclass(frozen=True, slots=True)
class _Waiter:
    request: CapacityRequest
    answer: Queued
    line: Hashable


class Waiters:
    def __init__(self) -> None:
        self._waiters: dict[str, _Waiter] = {}
        self._lines: dict[Hashable, list[CapacityRequest]] = {}
        self._hosts: Counter[tuple[str, ...]] = Counter()
        self._refused_by: FreeCapacity | None = None  # the last capacity that had room for none of them

    def __len__(self) -> int:
        return len(self._waiters)

    @property
    def hosts(self) -> set[str]:
        """The units that any of them wants slots on."""
        return {host for hosts in self._hosts for host in hosts}

    def add(self, request: CapacityRequest, answer: Queued) -> None:
        self.discard(request.address)
        line = request.group if request.group_size > 1 else (_shape(request), answer)
        self._waiters[request.address] = _Waiter(request, answer, line)
        insort(self._lines.setdefault(line, []), request, key=urgency)
        self._hosts[request.hosts] += 1
        self._refused_by = None

    def discard(self, address: str) -> None:
        if (waiter := self._waiters.pop(address, None)) is None:
            return
        line = self._lines[waiter.line]
        del line[bisect_left(line, urgency(waiter.request), key=urgency)]
        if not line:
            del self._lines[waiter.line]
        self._hosts[waiter.request.hosts] -= 1
        if not self._hosts[waiter.request.hosts]:
            del self._hosts[waiter.request.hosts]

    def to_wake(self, capacity: FreeCapacity, newcomers: Sequence[CapacityRequest] = ()) -> list[str]:
        """The waiters that `allocate` would now answer otherwise, if they asked again together with `newcomers`."""
        # A group is answered as a whole, and a host's disk may be too small for one request of a line.
        groups = {request.group for request in newcomers if request.group_size > 1}
        joining = {request.address: request for group in groups for request in self._lines.get(group, ())}
        named = (address for offer in capacity.offers for address in offer.too_small_for)
        joining |= {address: self._waiters[address].request for address in named if address in self._waiters}
        if not joining and (not self._waiters or capacity == self._refused_by):
            return []
        lines = [iter([batch]) for batch in batches_of([*newcomers, *joining.values()])]
        lines += (_batches(line, joining) for line in self._lines.values())
        woken = [*joining, *self._try(lines, capacity.copy(), joining)]
        self._refused_by = None if woken or newcomers else capacity
        return woken

    def _try(
        self, lines: Sequence[Iterator[list[CapacityRequest]]], capacity: FreeCapacity, woken: Container[str]
    ) -> Iterator[str]:
        """Merges the lines by urgency, and leaves each at its first batch that gets the answer that it already has."""
        heads: list[tuple[Urgency, int, list[CapacityRequest]]] = []

        def advance(number: int) -> None:
            if batch := next(lines[number], None):
                heapq.heappush(heads, (min(map(urgency, batch)), number, batch))

        for number in range(len(lines)):
            advance(number)
        while heads:
            _, number, batch = heapq.heappop(heads)
            answers, capacity = answer_batch(batch, capacity)
            waiting = [address for address in answers if address in self._waiters and address not in woken]
            if any(answers[address] != self._waiters[address].answer for address in waiting):
                yield from waiting
                advance(number)


def _batches(line: list[CapacityRequest], but: Container[str]) -> Iterator[list[CapacityRequest]]:
    rest = (request for request in line if request.address not in but)
    return iter([list(rest)]) if line[0].group_size > 1 else ([request] for request in rest)


def _shape(request: CapacityRequest) -> str:
    """All of a request but who asks. It is text, as candidates cannot be hashed."""
    candidates = [candidate.model_dump_json(exclude={"labels"}) for candidate in request.candidates]
    return f"{candidates} {replace(request, address='', age=0, turn=0, group='', candidates=())}"
