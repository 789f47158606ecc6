"""Lets concurrent requests for the same costly result share one computation."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from skyctl.server.core.http_error import HttpError

T = TypeVar("T")
MOST_COSTLY = 4  # different costly requests of one user at a time, which leaves half of the threads to others


class Shared:
    """No result is older than its request: requests that arrive during a computation all wait for the next one."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[Any]] = {}
        self._next: dict[Hashable, asyncio.Task[Any]] = {}
        self._charged: dict[asyncio.Task[Any], tuple[str, Hashable]] = {}

    async def answer(self, key: Hashable, make: Callable[[], Awaitable[T]], charged_to: str = "") -> T:
        """The computation goes on even if every client has left, so it counts against `charged_to` until it ends."""
        if key not in self._next:
            others = {other for user, other in self._charged.values() if user == charged_to} - {key}
            if charged_to and len(others) >= MOST_COSTLY:
                cause = f"{charged_to} has {MOST_COSTLY} plans or refreshes under way"
                raise HttpError(429, cause, "Try again when one has ended.", {"Retry-After": "5"})
            self._next[key] = task = asyncio.create_task(self._in_turn(key, make))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # every client may have left
            if charged_to:
                self._charged[task] = charged_to, key
                task.add_done_callback(self._charged.pop)
        found: T = await asyncio.shield(self._next[key])
        return found

    async def _in_turn(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        if earlier := self._running.get(key):
            await asyncio.wait([earlier])
        self._running[key] = self._next.pop(key)
        try:
            return await make()
        finally:
            del self._running[key]
