"""aiohttp's client, set up to pass requests on unchanged and to leave every retry to the caller.

A replica may close an idle connection just as a request is written to it, and nobody can then tell whether the request
arrived. So each `Attempt` says how long its connection may have been idle, and learns whether it got a reused one.
"""

import asyncio
import math
import select
from collections.abc import AsyncIterator
from functools import partial
from time import monotonic

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ClientTimeout, hdrs, http_writer
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from multidict import CIMultiDict
from yarl import URL

from . import rules

# Values of `Attempt.max_idle`, in seconds.
ANY_CONNECTION = math.inf
FRESH_CONNECTION = 0.5  # common servers keep an idle connection for 2 s or more, so this one is not about to be closed
NEW_CONNECTION = 0.0

_KEEPALIVE_SECONDS = 30
_MAX_HEADER_BYTES = 1 << 16
_MAX_HEADERS = 1000


class ConnectError(Exception):
    """No connection could be made, so nothing was sent."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class BadResponseError(Exception):
    """The replica gave no whole HTTP response."""


class DisconnectedError(BadResponseError):
    """The replica closed the connection before it responded."""


class Attempt:
    """One request to one replica. It is also the aiohttp middleware of that request."""

    def __init__(self, authority: str, headers: CIMultiDict[str], max_idle: float) -> None:
        self.authority, self.headers, self.max_idle = authority, headers, max_idle
        self.connection: Connection | None = None
        self.protocol: ResponseHandler | None = None  # of `connection`, which drops it once the response has ended
        self.is_reused = False

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        assert isinstance(request, _Request)
        request.attempt, request.headers = self, self.headers  # without any header that aiohttp would add
        try:
            return await handler(request)
        except (aiohttp.ClientError, OSError) as error:
            # aiohttp repeats an idempotent request after some of its own exceptions, but never after these.
            if self.connection is None:
                raise ConnectError(error) from None
            raise BadResponseError if isinstance(error, aiohttp.ClientResponseError) else DisconnectedError from None

    def abort(self) -> None:
        """Drops the connection, unless it is back in the pool. That is how a replica learns that its client left."""
        if self.connection and self.connection.transport:
            self.connection.transport.abort()


class _Request(ClientRequest):
    attempt: Attempt


class _Connector(aiohttp.TCPConnector):
    """A connection pool that honours `Attempt.max_idle`."""

    def __init__(self) -> None:
        super().__init__(limit=0, use_dns_cache=False, keepalive_timeout=_KEEPALIVE_SECONDS)
        self._idle: dict[ResponseHandler, tuple[str, float]] = {}  # each with its authority, and idle since when
        self._closes_early: set[str] = set()  # authorities that have closed a connection while it was still fresh

    async def connect(self, req: ClientRequest, traces: list[Trace], timeout: ClientTimeout) -> Connection:
        assert isinstance(req, _Request)
        attempt = req.attempt
        while True:
            connection = await super().connect(req, traces, timeout)
            protocol = connection.protocol
            assert protocol is not None
            idle = self._idle.pop(protocol, None)
            if idle is None or self._suits(attempt, protocol, monotonic() - idle[1]):
                break
            connection.close()
        if idle is None and protocol.closed:
            protocol.closed.add_done_callback(partial(self._on_closed, protocol))
        connection.add_callback(partial(self._on_released, protocol, attempt.authority))
        attempt.connection, attempt.protocol, attempt.is_reused = connection, protocol, idle is not None
        return connection

    def _suits(self, attempt: Attempt, protocol: ResponseHandler, idle_for: float) -> bool:
        if protocol.should_close:  # the replica wrote to it while it was idle
            return False
        if attempt.max_idle == ANY_CONNECTION:
            return True
        return idle_for < attempt.max_idle and attempt.authority not in self._closes_early and _is_open(protocol)

    def _on_released(self, protocol: ResponseHandler, authority: str) -> None:
        if protocol.transport and protocol.transport.get_write_buffer_size():
            protocol.force_close()
            protocol.transport.abort()  # an orderly close would wait for a replica that has stopped reading
        elif protocol.is_connected() and not protocol.should_close:
            self._idle[protocol] = authority, monotonic()

    def _on_closed(self, protocol: ResponseHandler, closed: "asyncio.Future[None]") -> None:
        if not closed.cancelled():
            closed.exception()  # or asyncio would log it
        if (idle := self._idle.pop(protocol, None)) and monotonic() - idle[1] < 2 * FRESH_CONNECTION:
            self._closes_early.add(idle[0])

    def discard(self, protocol: ResponseHandler) -> None:
        """Keeps a connection from being used again: it is closed now if it is idle, or else when it is released."""
        protocol.force_close()
        if self._idle.pop(protocol, None):
            protocol.close()

    def forget(self, authority: str) -> None:
        self._closes_early.discard(authority)
        for protocol in [protocol for protocol, idle in self._idle.items() if idle[0] == authority]:
            self.discard(protocol)


def _is_open(protocol: ResponseHandler) -> bool:
    """Asks the kernel, as the event loop may not have seen the replica's close yet."""
    assert protocol.transport
    poll = select.poll()
    poll.register(protocol.transport.get_extra_info("socket"), select.POLLIN)
    return not poll.poll(0)


def _serialize_headers(status_line: str, headers: CIMultiDict[str]) -> bytes:
    """Replaces aiohttp's private function of this name, which drops or refuses a header's bytes that are not UTF-8.

    aiohttp has no public way to send them: it takes no bytes or encoding for headers, and `ClientRequest.send` makes
    its own writer. See https://github.com/aio-libs/aiohttp/issues/7943.
    """
    text = "\r\n".join([status_line, *map(": ".join, headers.items()), "", ""])
    if not text.count("\r") == text.count("\n") == len(headers) + 2:
        raise ValueError("a header has a line break")
    return text.encode(errors="surrogateescape")


class Client:
    """The connections to all replicas."""

    def __init__(self) -> None:
        http_writer._serialize_headers = _serialize_headers
        self._connector = _Connector()
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            request_class=_Request,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            timeout=ClientTimeout(connect=rules.CONNECT_TIMEOUT_SECONDS, ceil_threshold=math.inf),
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=_MAX_HEADERS,
        )

    async def send(
        self, attempt: Attempt, method: str, target: str, body: AsyncIterator[bytes] | None
    ) -> ClientResponse:
        """Returns once the response's headers have come. `target` goes on the wire as it is, with its query."""
        length = attempt.headers.get(hdrs.CONTENT_LENGTH)
        return await self._session.request(
            method,
            URL.build(scheme="http", authority=attempt.authority, path=target, encoded=True),
            headers=None if length is None else {hdrs.CONTENT_LENGTH: length},  # with none, a body goes in chunks
            skip_auto_headers=(hdrs.CONTENT_TYPE,) if method in ClientRequest.POST_METHODS else None,
            data=body,
            allow_redirects=False,
            middlewares=(attempt,),
        )

    def discard(self, attempt: Attempt) -> None:
        """Keeps the attempt's connection from being used again. Call it before another attempt can have taken that."""
        if attempt.protocol is not None:
            self._connector.discard(attempt.protocol)

    def forget(self, authority: str) -> None:
        """Closes the idle connections to a replica that has gone."""
        self._connector.forget(authority)

    async def close(self) -> None:
        await self._session.close()
