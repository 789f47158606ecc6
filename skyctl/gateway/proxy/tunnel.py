"""Passes a WebSocket's bytes both ways without reading them, so that its extensions and close codes are untouched."""

import asyncio
from collections.abc import Callable

from aiohttp.client_proto import ResponseHandler
from aiohttp.http import StreamWriter
from aiohttp.web import RequestHandler


async def tunnel(client: RequestHandler, replica: ResponseHandler, on_data: Callable[[], None]) -> None:
    """Returns when either side has closed."""
    closed = asyncio.Event()
    # aiohttp annotates the server's parser as its own WebSocket reader, but calls only what `_Pipe` has.
    client.set_parser(_Pipe(client, replica, on_data, closed))  # type: ignore[arg-type]
    replica.set_parser(_Pipe(replica, client, on_data, closed), None)
    if replica.is_connected():
        await closed.wait()


class _Pipe:
    """One direction of a tunnel. It takes the place of aiohttp's WebSocket parser on the source's connection."""

    def __init__(
        self,
        source: RequestHandler | ResponseHandler,
        sink: RequestHandler | ResponseHandler,
        on_data: Callable[[], None],
        closed: asyncio.Event,
    ) -> None:
        self._source, self._sink, self._on_data, self._closed = source, sink, on_data, closed
        self._resuming: asyncio.Task[None] | None = None

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        if self._sink.transport and not self._sink.transport.is_closing():
            self._on_data()
            self._sink.transport.write(data)
            if self._sink.writing_paused and self._source.transport and not self._resuming:
                self._source.transport.pause_reading()
                self._resuming = asyncio.create_task(self._resume())
        return False, b""

    def feed_eof(self) -> None:
        self._closed.set()

    async def _resume(self) -> None:
        try:
            await StreamWriter(self._sink, asyncio.get_running_loop()).drain()
        except ConnectionError:
            self._closed.set()
        self._resuming = None
        if self._source.transport:
            self._source.transport.resume_reading()
