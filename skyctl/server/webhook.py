"""Receives the webhook of a push from GitHub or GitLab. It only starts a sync: nothing in the body is used."""

import asyncio
import hmac
import os

from aiohttp import web

from skyctl.responses.actions import WebhookResponse
from skyctl.server.auth.attempts import Attempts
from skyctl.server.auth.guard import public
from skyctl.server.auth.sign_in import secret_at
from skyctl.server.core.http_error import HttpError
from skyctl.server.core.site import SITE

_LARGEST_BODY = 25 * 1024 * 1024  # GitHub sends no more
_READ_SECONDS = 30
_PUSHES = ("push", "Push Hook", "Tag Push Hook")
_failures = Attempts(20)

routes = web.RouteTableDef()


@routes.post("/api/v1/webhook")
@public
async def pushed(request: web.Request) -> web.Response:
    site, peer = request.app[SITE], request.remote
    project = site.config.project
    source = project.server.webhook_secret
    secret = os.fsencode(secret_at(project, source)) if source else b""
    _failures.check(peer)
    forge = "GitHub" if "X-Hub-Signature-256" in request.headers else "GitLab"
    given = request.headers.get("X-Hub-Signature-256") or request.headers.get("X-Gitlab-Token", "")
    wanted = await _signature(request, secret) if forge == "GitHub" and secret else secret
    _failures.check(peer)  # others may have failed while the body was read
    if not (secret and hmac.compare_digest(given.encode(errors="surrogateescape"), wanted)):
        _failures.fail(peer)
        raise HttpError(401, "this does not match `server.webhook_secret`, or that is not set")
    if is_push := request.headers.get(f"X-{forge}-Event") in _PUSHES:
        # Through state, as the `watch` in charge may be another.
        await site.check(lambda: site.store().acting_for(f"a push to {forge}").ask_for_sync())
    return web.json_response(WebhookResponse(syncing=is_push))


async def _signature(request: web.Request, secret: bytes) -> bytes:
    """Piece by piece, so that a stranger's body takes no memory."""
    digest, size = hmac.new(secret, digestmod="sha256"), 0
    try:
        async with asyncio.timeout(_READ_SECONDS):
            while max(size, request.content_length or 0) <= _LARGEST_BODY:
                if not (piece := await request.content.readany()):
                    return f"sha256={digest.hexdigest()}".encode()
                digest.update(piece)
                size += len(piece)
    except TimeoutError:
        raise HttpError(408, "the body took too long to arrive") from None
    raise HttpError(413, "the body is too large")
