"""Probes. They say only yes or no, so they need no sign-in."""

import time

from aiohttp import web

from skyctl.server.auth.guard import public
from skyctl.server.core.http_error import HttpError
from skyctl.server.core.local_token import CHALLENGE_HEADER, PROOF_HEADER, proof
from skyctl.server.core.site import SITE

_SILENCE_SECONDS = 120

routes = web.RouteTableDef()


@routes.get("/healthz")
@public
async def is_alive(request: web.Request) -> web.Response:
    """Does not check state, since a restart would not end an outage of it."""
    if time.monotonic() - request.app[SITE].heartbeat_at > _SILENCE_SECONDS:
        raise HttpError(503, "the `watch` has gone silent")
    response, token = web.Response(text="ok\n"), request.app[SITE].config.token
    if token and request.transport and (challenge := request.headers.get(CHALLENGE_HEADER)):
        ends = map(request.transport.get_extra_info, ("peername", "sockname"))
        response.headers[PROOF_HEADER] = proof(token, challenge, *ends)
    return response


@routes.get("/readyz")
@public
async def is_ready(request: web.Request) -> web.StreamResponse:
    """A standby `watch` is ready too, as every response comes from state."""
    site = request.app[SITE]
    await site.check(lambda: site.store().revision())
    return await is_alive(request)
