"""Which headers are passed on: all, byte for byte, except those that describe a single connection."""

from aiohttp import ClientResponse
from aiohttp.web import BaseRequest
from multidict import CIMultiDict, CIMultiDictProxy

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer upgrade".split()
)
_NOT_FOR_REPLICAS = _HOP_BY_HOP | {b"expect", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto"}
_NOT_FOR_CLIENTS = _HOP_BY_HOP | {b"transfer-encoding"}
# If `Connection` could have these headers dropped, a body could be read as a second request.
_FRAMING = frozenset({b"content-length", b"transfer-encoding", b"host"})


def wants_websocket(request: BaseRequest) -> bool:
    return request.headers.get("Upgrade", "").lower() == "websocket" and not request.body_exists


def request_headers(request: BaseRequest, authority: str, hides_token: bool) -> CIMultiDict[str]:
    """The headers for the replica at `authority`."""
    dropped = _with_connection_options(_NOT_FOR_REPLICAS, request.headers)
    if hides_token:
        dropped |= {b"authorization"}
    headers = CIMultiDict(
        [
            (name.decode(), value.decode(errors="surrogateescape"))
            for name, value in request.raw_headers
            if name.lower() not in dropped
        ]
    )
    clients = [*request.headers.getall("X-Forwarded-For", ()), request.remote or "unknown"]
    headers["X-Forwarded-For"], headers["X-Forwarded-Proto"] = ", ".join(clients), request.scheme
    if "Host" in headers:
        headers["X-Forwarded-Host"] = headers["Host"]
    else:
        headers["Host"] = authority
    if wants_websocket(request):
        headers.extend(Connection="Upgrade", Upgrade="websocket")
    return headers


def response_head(response: ClientResponse) -> bytes:
    """The status line and headers for the client, still without those of its own connection and the empty line."""
    dropped = _with_connection_options(_NOT_FOR_CLIENTS, response.headers)
    if "Transfer-Encoding" in response.headers:
        dropped |= {b"content-length"}
    lines = [b"%b: %b\r\n" % header for header in response.raw_headers if header[0].lower() not in dropped]
    reason = (response.reason or "").encode(errors="surrogateescape")
    return b"HTTP/1.1 %d %b\r\n%b" % (response.status, reason, b"".join(lines))


def _with_connection_options(names: frozenset[bytes], headers: CIMultiDictProxy[str]) -> frozenset[bytes]:
    for value in headers.getall("Connection", ()):
        names |= {word.strip() for word in value.lower().encode(errors="replace").split(b",")} - _FRAMING
    return names
