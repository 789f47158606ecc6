"""Authorizes every request. Unless a handler is marked `public`, reading takes a viewer and all else an operator."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import ip_address
from typing import TypeVar
from urllib.parse import urlsplit

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from skyctl.server.auth.sign_in import Authenticator
from skyctl.server.core.context import CONTEXT, CSRF_HEADER, RequestContext
from skyctl.server.core.heartbeat import ServerConfig
from skyctl.server.core.http_error import HttpError
from skyctl.server.core.site import SITE
from skyctl.spec.settings.server import OPERATOR

H = TypeVar("H", bound=Callable[[web.Request], Awaitable[web.StreamResponse]])
AUTHENTICATOR = web.AppKey("authenticator", Authenticator)
_READ_METHODS = (hdrs.METH_GET, hdrs.METH_HEAD)
_PUBLIC: set[object] = set()


def public(handler: H) -> H:
    """Marks a handler that needs no sign-in, and so gets no request context."""
    _PUBLIC.add(handler)
    return handler


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    _check_host(request, request.app[SITE].config)
    if request.match_info.handler not in _PUBLIC:
        _check_origin(request)
        if (signed_in := request.app[AUTHENTICATOR].follow_link(request)) is not None:
            return signed_in
        request[CONTEXT] = await admit(request)
    return await handler(request)


async def admit(request: web.Request) -> RequestContext:
    """Checks the user's role. A stream calls this repeatedly, so that it ends when that role is taken away."""
    site, identity = request.app[SITE], await request.app[AUTHENTICATOR].identify(request)
    workspace = request.query.get("workspace") or site.config.project.workspace
    is_page = request.method in _READ_METHODS and not is_for_programs(request)
    if is_page and not request.query.get("workspace") and workspace not in identity.roles:
        workspace = min(identity.roles, default=workspace)  # so that `/` and its assets work for all who have a role
    if workspace not in identity.roles:
        fix = f"Choose from: {', '.join(sorted(identity.roles))}." if identity.roles else "Ask for one."
        raise HttpError(403, f"{identity.name} has no role in that workspace", fix)
    may_operate = identity.roles[workspace] == OPERATOR
    if request.method not in _READ_METHODS:
        if not may_operate:
            raise HttpError(403, f"{identity.name} may view the workspace {workspace}, but not operate it")
        # A browser adds a password or a cookie by itself, but never a token.
        if not identity.is_token and CSRF_HEADER not in request.headers:
            raise HttpError(403, "this could be from another site's page", f"Send `{CSRF_HEADER}: 1`.")
    return RequestContext(site, identity.name, workspace, may_operate, sorted(identity.roles))


def is_for_programs(request: web.Request) -> bool:
    return request.path.startswith("/api/") or request.path == "/metrics"


def _check_host(request: web.Request, config: ServerConfig) -> None:
    """Another site can point its own name at this address. It cannot do that with an address, or with our names."""
    name = ""
    with suppress(ValueError):
        name = urlsplit(f"//{request.headers.get(hdrs.HOST, '')}").hostname or ""
        ip_address(name)
        return
    if name not in ("localhost", config.host, *(config.project.server.hosts if config.needs_sign_in else ())):
        fix = "Add it to `server.hosts` in skyctl.yaml, which takes `server.sign_in`."
        raise HttpError(421, "this server does not go by that name", fix)


def _check_origin(request: web.Request) -> None:
    if site := request.headers.get("Sec-Fetch-Site"):
        is_own = site in ("same-origin", "none")
    else:  # browsers send that only over HTTPS and to loopback
        origin = request.headers.get(hdrs.ORIGIN)
        is_own = origin is None or origin.partition("://")[2] == request.headers.get(hdrs.HOST)
    is_link = request.method in _READ_METHODS and request.headers.get("Sec-Fetch-Dest") == "document"
    if not (is_own or (is_link and not is_for_programs(request))):
        raise HttpError(403, "this is from another site's page")
