"""Takes a client's request: checks its token, finds it a replica, and tries again where that is safe."""

import asyncio
import hashlib
import hmac
from time import monotonic

from aiohttp import web

from . import rules
from .balancer import Balancer
from .client import (
    ANY_CONNECTION,
    FRESH_CONNECTION,
    NEW_CONNECTION,
    Attempt,
    BadResponseError,
    Client,
    ConnectError,
    DisconnectedError,
)
from .exchange import BadUploadError, Exchange, IdleTimeoutError
from .headers import request_headers
from .replica import Replica
from .report import Report
from .ticker import Ticker


class _Sent(web.StreamResponse):
    """Tells aiohttp's server that the exchange has already written the response."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._is_kept_alive = keep_alive

    @property
    def keep_alive(self) -> bool:
        return self._is_kept_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_SENT = {keep_alive: _Sent(keep_alive) for keep_alive in (False, True)}


class Handler:
    def __init__(self, balancer: Balancer, client: Client, report: Report, token: str | None) -> None:
        self._balancer, self._client, self._report = balancer, client, report
        self._token = None if token is None else _digest(token)
        self._ticker = Ticker()
        self.is_closing = False

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._token:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            if not hmac.compare_digest(_digest(given), self._token) or scheme.lower() != "bearer":
                return _refusal(401, "This service needs its bearer token.", {"WWW-Authenticate": "Bearer"})
        if request.method == "CONNECT":
            return _refusal(501, "CONNECT is not passed on.")
        self._report.count()
        try:
            return await self._dispatch(request)
        except BadUploadError as error:
            return _refusal(error.status, error.text)
        except ConnectionError:  # the client has left
            return _SENT[False]

    async def _dispatch(self, request: web.BaseRequest) -> web.StreamResponse:
        balancer = self._balancer
        deadline = monotonic() + balancer.hold
        tried: list[Replica] = []
        while len(tried) < rules.MAX_ATTEMPTS:
            replica = balancer.choose(tried)
            if not replica and tried:
                break
            replica = replica or await balancer.wait(deadline - monotonic())
            if not replica:
                return _refusal(503, "No replica is ready.", {"Retry-After": "1"})
            replica.in_flight += 1
            try:
                if response := await self._forward(replica, request, tried):
                    return response
            finally:
                replica.in_flight -= 1
        return _refusal(502, "No replica answered.")

    async def _forward(
        self, replica: Replica, request: web.BaseRequest, tried: list[Replica]
    ) -> web.StreamResponse | None:
        """Returns None if the request may be sent to another replica."""
        is_repeatable = request.method in rules.IDEMPOTENT_METHODS and not request.body_exists
        max_idle = ANY_CONNECTION if is_repeatable else FRESH_CONNECTION
        idle_timeout = self._balancer.idle_timeout
        while True:
            headers = request_headers(request, replica.authority, hides_token=bool(self._token))
            attempt = Attempt(replica.authority, headers, max_idle)
            exchange = Exchange(request, attempt, idle_timeout, request.keep_alive and not self.is_closing)
            try:
                await exchange.run(self._client, self._ticker)
            except ConnectError as error:
                replica.could_not_connect(error.cause)
                replica.count(has_failed=True)
                if replica.is_ready:  # otherwise the request may wait for this replica, as a new request would
                    tried.append(replica)
                return None
            except BadResponseError as error:
                may_retry = is_repeatable and isinstance(error, DisconnectedError)
                if may_retry and attempt.is_reused:  # the connection's keep-alive had ended, which is no failure
                    max_idle = NEW_CONNECTION
                    continue
                replica.count(has_failed=True)
                if may_retry:
                    tried.append(replica)
                    return None
                if exchange.status:
                    return _SENT[False]
                if isinstance(error, IdleTimeoutError):
                    return _refusal(504, f"The replica was silent for {idle_timeout:g} s.")
                return _refusal(502, "The replica gave no valid answer.")
            except (asyncio.CancelledError, ConnectionError):  # the client has left
                if exchange.status:
                    replica.count(exchange.status)
                raise
            replica.count(exchange.status)
            return _SENT[exchange.keep_alive]


def _digest(token: str) -> bytes:
    """Digests are compared, so that the time taken does not tell even the token's length."""
    return hashlib.sha256(token.strip().encode(errors="surrogateescape")).digest()


def _refusal(status: int, text: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(status=status, text=f"{text}\n", headers={"Server": "skyctl", **(headers or {})})
