"""Limits failed sign-ins."""

import math
import time
from collections.abc import Hashable

from skyctl.server.core.http_error import HttpError

_WINDOW_SECONDS = 60
_MOST_KEYS = 10_000


class Attempts:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._failures: dict[Hashable, list[float]] = {}  # ordered by the latest failure

    def check(self, key: Hashable) -> None:
        times = self._failures.get(key, [])
        if len(times) == self._limit and (left := math.ceil(times[0] + _WINDOW_SECONDS - time.monotonic())) > 0:
            raise HttpError(429, "too many sign-ins have failed", f"Wait {left} seconds.", {"Retry-After": str(left)})

    def fail(self, key: Hashable) -> None:
        self._failures[key] = [*self._failures.pop(key, []), time.monotonic()][-self._limit :]
        if len(self._failures) > _MOST_KEYS:
            del self._failures[next(iter(self._failures))]
