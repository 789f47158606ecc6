"""One attempt at a request, with its body streamed to the replica and the response streamed back.

The response is written straight to the client's transport, as aiohttp's server would add headers of its own.
"""

import socket
import struct
from collections.abc import AsyncIterator
from contextlib import suppress
from time import monotonic

from aiohttp import ClientError, ClientOSError, ClientResponse, HttpVersion11
from aiohttp.http import HttpProcessingError
from aiohttp.web import BaseRequest, RequestPayloadError

from .client import Attempt, BadResponseError, Client
from .headers import response_head, wants_websocket
from .ticker import Ticker
from .tunnel import tunnel


class IdleTimeoutError(BadResponseError):
    """Nothing passed to or from the replica for the Service's idle timeout."""


class BadUploadError(Exception):
    """The request's body is malformed or stalled, which is the client's fault and not the replica's."""

    def __init__(self, status: int, text: str) -> None:
        self.status, self.text = status, text


class Exchange:
    def __init__(self, request: BaseRequest, attempt: Attempt, idle_timeout: float, keep_alive: bool) -> None:
        if request.transport is None:
            raise ConnectionResetError
        self._request, self._transport, self._attempt = request, request.transport, attempt
        self._idle_timeout, self._active_at = idle_timeout, monotonic()
        self._has_timed_out = self._is_upload_bad = self._awaits_upload = False
        self.keep_alive = keep_alive  # whether the client's connection can take another request
        self.status = 0  # set once the client has been sent one

    async def run(self, client: Client, ticker: Ticker) -> None:
        """Raises ConnectError or BadResponseError if the replica failed, and ConnectionError if the client left."""
        request, attempt = self._request, self._attempt
        ticker.add(self._check_idle)
        response = None
        try:
            body = self._upload() if request.body_exists else None
            response = await client.send(attempt, request.method, request.raw_path, body)
            # Some servers close the connection after a 5xx without saying so.
            if response.status >= 500 or self._awaits_upload:
                client.discard(attempt)
            await (self._tunnel(response) if response.status == 101 else self._relay(response))
        except BadResponseError as error:
            if self.status:
                self._cut()
            raise self._explain(error) from None
        finally:
            ticker.remove(self._check_idle)
            if response is None or response.connection:
                client.discard(attempt)
                attempt.abort()
                if response is not None:
                    response.close()

    def _explain(self, error: BadResponseError) -> Exception:
        """The exchange itself drops the connection after a timeout or a bad upload, so those are the real cause."""
        if self._is_upload_bad:
            return BadUploadError(400, "The request's body is malformed.")
        if self._has_timed_out and self._awaits_upload:
            return BadUploadError(408, "The rest of the request's body did not come.")
        return IdleTimeoutError() if self._has_timed_out else error

    def _note_activity(self) -> None:
        self._active_at = monotonic()

    def _check_idle(self) -> None:
        is_connecting = self._attempt.connection is None  # which has its own timeout
        if is_connecting or monotonic() - self._active_at < self._idle_timeout:
            return
        if self._transport.get_write_buffer_size():
            self._cut()  # a client that has stopped reading would otherwise hold its replica for ever
        else:
            self._has_timed_out = True
            self._attempt.abort()

    async def _upload(self) -> AsyncIterator[bytes]:
        request, body = self._request, self._request.content
        if request.version >= HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            yield body.read_nowait()  # even if it is empty, as the headers go out with the first piece
            while not body.at_eof():
                self._note_activity()
                self._awaits_upload = True
                data = await body.readany()
                self._awaits_upload = False
                self._note_activity()
                yield data
        except (RequestPayloadError, HttpProcessingError, ConnectionError):
            self._is_upload_bad = True
            self._attempt.abort()
            raise

    async def _relay(self, response: ClientResponse) -> None:
        encoding = response.headers.get("Transfer-Encoding")
        if encoding is not None and encoding.lower() != "chunked":
            raise BadResponseError  # the client could not be told of another coding
        has_body = self._request.method != "HEAD" and response.status not in (204, 304)
        has_length = not has_body or (encoding is None and "Content-Length" in response.headers)
        is_http11 = self._request.version >= HttpVersion11
        in_chunks = is_http11 and not has_length
        self.keep_alive &= has_length or is_http11
        head = response_head(response) + (b"Transfer-Encoding: chunked\r\n" if in_chunks else b"")
        if not self.keep_alive:
            head += b"Connection: close\r\n"
        elif not is_http11:
            head += b"Connection: keep-alive\r\n"
        self.status = response.status
        if has_length and response.content.is_eof() and not response.content.exception():
            await self._write(b"%b\r\n%b" % (head, response.content.read_nowait()))  # one packet for a small response
            return
        await self._write(head + b"\r\n")
        while data := await self._read(response):
            await self._write(b"%x\r\n%b\r\n" % (len(data), data) if in_chunks else data)
        if not has_length and encoding is None and self._was_cut_short():
            raise BadResponseError
        if in_chunks:
            await self._write(b"0\r\n\r\n")

    async def _read(self, response: ClientResponse) -> bytes:
        try:
            return await response.content.readany()
        except (ClientError, HttpProcessingError):
            raise BadResponseError from None

    def _was_cut_short(self) -> bool:
        """For a body that ends with its connection, where aiohttp takes even a reset for the end."""
        protocol = self._attempt.protocol
        was_reset = protocol is not None and isinstance(protocol.exception(), ClientOSError)
        return was_reset or self._has_timed_out or self._is_upload_bad

    async def _tunnel(self, response: ClientResponse) -> None:
        replica = self._attempt.protocol
        if not (wants_websocket(self._request) and replica is not None and replica.upgraded):
            raise BadResponseError
        self.status, self.keep_alive = 101, False
        await self._write(response_head(response) + b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        await tunnel(self._request.protocol, replica, self._note_activity)

    async def _write(self, data: bytes) -> None:
        if self._transport.is_closing():
            raise ConnectionResetError
        self._transport.write(data)
        self._note_activity()
        if self._transport.get_write_buffer_size():
            await self._request.writer.drain()
            self._note_activity()

    def _cut(self) -> None:
        """Ends a response so that the client cannot take it for a whole one."""
        self.keep_alive = False
        if self._request.version < HttpVersion11:  # in HTTP/1.0 an orderly close is how a body ends, so send a reset
            with suppress(OSError, AttributeError):
                reset = struct.pack("ii", 1, 0)
                self._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)
        self._transport.abort()
