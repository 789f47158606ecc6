"""Replaces `async_timeout`, which aiohttp needs on Python 3.10 alone, so skyctl has no copy of it to ship."""

import asyncio


class Timeout:
    def __init__(self, when: float | None) -> None:
        self._when = when
        self._timer: asyncio.TimerHandle | None = None
        self._has_expired = False

    async def __aenter__(self) -> "Timeout":
        if self._when is not None and (task := asyncio.current_task()):
            self._timer = asyncio.get_running_loop().call_at(self._when, self._expire, task)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        if self._has_expired and kind is asyncio.CancelledError:
            raise asyncio.TimeoutError  # noqa: UP041 (not the builtin on 3.10)

    def _expire(self, task: "asyncio.Task[object]") -> None:
        self._has_expired = True
        task.cancel()


def timeout_at(when: float | None) -> Timeout:
    return Timeout(when)


def timeout(delay: float | None) -> Timeout:
    return Timeout(None if delay is None else asyncio.get_running_loop().time() + delay)
