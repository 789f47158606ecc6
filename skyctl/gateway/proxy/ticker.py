"""One timer for the idle timeouts of all requests in flight, as a timer for each would cost every request CPU."""

import asyncio
from collections.abc import Callable

_TICK_SECONDS = 0.25


class Ticker:
    """Calls each of its checks at every tick. With no checks, it runs no timer."""

    def __init__(self) -> None:
        self._checks: set[Callable[[], None]] = set()
        self._is_running = False

    def add(self, check: Callable[[], None]) -> None:
        self._checks.add(check)
        if not self._is_running:
            self._schedule()

    def remove(self, check: Callable[[], None]) -> None:
        self._checks.remove(check)

    def _schedule(self) -> None:
        self._is_running = bool(self._checks)
        if self._is_running:
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._schedule()
        for check in list(self._checks):
            check()
