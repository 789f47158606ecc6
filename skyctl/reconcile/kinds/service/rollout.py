"""Which replicas to start and which to drain, to reach a size and a version with no gap in service."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from skyctl.model.member import CanaryStep
from skyctl.spec.models.scaling import Canary
from skyctl.spec.values import seconds_in

# A canary is failed before its step ends only on this many requests.
_ENOUGH_TO_FAIL = 20


@dataclass(frozen=True, slots=True)
class Replica:
    number: int
    is_new: bool  # it runs the version that is wanted
    is_ready: bool = False
    was_ready: bool = False
    is_spot: bool = False


@dataclass(frozen=True, slots=True)
class Size:
    ready: int  # how many replicas should be ready
    spot: int
    on_demand: int  # including the fallbacks for spot replicas


@dataclass(frozen=True, slots=True)
class Moves:
    start: tuple[bool, ...] = ()  # whether each is spot
    drain: tuple[int, ...] = ()
    start_old: int = 0
    withhold: bool = False  # the new version gets no requests yet
    is_canary: bool = False  # the new version gets a set share of the requests


def _first_to_go(replicas: Iterable[Replica]) -> list[Replica]:
    return sorted(replicas, key=lambda replica: (replica.is_ready, replica.was_ready, -replica.number))


def _resized(new: Sequence[Replica], size: Size) -> Moves:
    start: list[bool] = []
    surplus: list[Replica] = []
    for is_spot, wanted in ((False, size.on_demand), (True, size.spot)):
        alike = _first_to_go(replica for replica in new if replica.is_spot == is_spot)
        start += [is_spot] * (wanted - len(alike))
        surplus += alike[: max(0, len(alike) - wanted)]
    # One of the wrong sort stays for as long as the service would be short without it.
    spare = max(0, sum(replica.is_ready for replica in new) - size.ready)
    going = [each for each in surplus if not each.is_ready] + [each for each in surplus if each.is_ready][:spare]
    return Moves(tuple(start), tuple(replica.number for replica in going))


def _split(replicas: Sequence[Replica]) -> tuple[list[Replica], list[Replica], int]:
    new = [replica for replica in replicas if replica.is_new]
    old = _first_to_go(replica for replica in replicas if not replica.is_new)
    return new, old, sum(replica.is_ready for replica in new)


def rolling(replicas: Sequence[Replica], leaving: int, size: Size, surge: int, unavailable: int) -> Moves:
    """`leaving` are drained already, but still hold their hardware."""
    new, old, ready = _split(replicas)
    moves = _resized(new, size)
    if not old:
        return moves
    spare = len(old) + ready - max(size.ready - unavailable, 0)
    going = [replica.number for index, replica in enumerate(old) if index < spare or not replica.was_ready]
    room = size.spot + size.on_demand + surge - len(replicas) - leaving
    return Moves(moves.start[: max(room, 0)], (*moves.drain, *going))


def blue_green(replicas: Sequence[Replica], size: Size) -> Moves:
    new, old, ready = _split(replicas)
    moves, is_complete = _resized(new, size), ready >= size.ready
    going = [replica.number for replica in old if is_complete or not replica.was_ready]
    withhold = not is_complete and any(replica.is_ready for replica in old)
    return Moves(moves.start, (*moves.drain, *going), withhold=withhold)


def canary_count(size: Size, percent: int) -> int:
    return max(1, math.ceil(size.ready * percent / 100))


def canary(replicas: Sequence[Replica], size: Size, percent: int) -> Moves:
    """The old version keeps its whole size, so that it can take every request back at once."""
    new, old, _ = _split(replicas)
    has_fallbacks = size.spot + size.on_demand > size.ready
    coming = sum(replica.is_ready or not (replica.is_spot and has_fallbacks) for replica in new)
    start = _resized(new, size).start[: max(0, canary_count(size, percent) - coming)]
    return Moves(start, start_old=max(0, size.ready - len(old)), is_canary=True)


def interval_ends_at(step: CanaryStep, settings: Canary) -> float:
    return step.since + seconds_in(settings.interval)


def judged(step: CanaryStep, settings: Canary, requests: int, errors: int, now: float) -> CanaryStep | str:
    """The step that the canary is at now, or why it has failed. The counters are its replicas' totals."""
    if not step.since or requests < step.requests or errors < step.errors:  # a new gateway counts from 0
        return replace(step, since=now, requests=requests, errors=errors)
    answered, failed = requests - step.requests, errors - step.errors
    is_over = now >= interval_ends_at(step, settings) and answered >= settings.min_requests
    if failed > answered * settings.max_error_rate and (
        is_over or answered >= max(settings.min_requests, _ENOUGH_TO_FAIL)
    ):
        allowed = f"{settings.max_error_rate * 100:g}%"
        return f"its canary failed {failed:,} of {answered:,} requests, and {allowed} may fail"
    return CanaryStep(step.index + 1) if is_over else step
