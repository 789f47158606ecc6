"""Turns errors into answers: JSON for programs, and plain text for the rest."""

import sys
import traceback
from dataclasses import asdict
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from skyctl.errors import Rejected, SkyctlError
from skyctl.model.provider import ProviderError
from skyctl.server.core.context import VISIT
from skyctl.server.core.refusal import Refusal
from skyctl.state.database import StateError


@web.middleware
async def explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPSuccessful, web.HTTPRedirection, ConnectionError):
        raise
    except Exception as error:
        refusal = as_refusal(request, error)
        if request.path.startswith("/api/"):
            return web.json_response(error_json(refusal, error), status=refusal.status, headers=refusal.headers)
        text = "\n".join(filter(None, (refusal.cause, refusal.fix))) + "\n"
        return web.Response(text=text, status=refusal.status, headers=refusal.headers)


def as_refusal(request: web.Request, error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case StateError():
            # Where state is, is nobody's business before they have signed in.
            cause = error.cause if VISIT in request else "state cannot be read"
            return Refusal(503, cause, "Workloads keep running. Try again shortly.", {"Retry-After": "5"})
        case ProviderError():
            return Refusal(502, error.cause, error.fix)
        case SkyctlError():
            return Refusal(404 if error.cause.startswith("there is no ") else 400, error.cause, error.fix)
        case web.HTTPException():
            allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
            return Refusal(error.status, error.reason.lower(), headers=allowed)
    # Without the message, which could quote a credential.
    frames = "".join(traceback.format_tb(error.__traceback__))
    print(f"Traceback of a request that failed:\n{frames}{type(error).__name__}", file=sys.stderr, flush=True)
    return Refusal(500, "skyctl failed to answer this", "The log of its `watch` says where.")


def error_json(refusal: Refusal, error: Exception) -> dict[str, Any]:
    problems = [asdict(problem) for problem in error.problems] if isinstance(error, Rejected) else []
    return {"error": {"cause": refusal.cause, "fix": refusal.fix, "problems": problems}}
