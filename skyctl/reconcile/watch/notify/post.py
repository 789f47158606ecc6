"""One request to a webhook. What it says of a failure holds no part of the URL, the secret or the reply."""

import asyncio
import os
import time

import aiohttp

from skyctl import __version__
from skyctl.reconcile.secrets.values import Secrets
from skyctl.reconcile.watch.notify.body import signature_headers
from skyctl.spec.settings.notifications import Webhook, is_web_url

TIMEOUT_SECONDS = 10.0


def post(hook: Webhook, body: bytes, secrets: Secrets) -> str:
    """Why it failed, or nothing."""
    headers = {"Content-Type": "application/json", "User-Agent": f"skyctl/{__version__}"}
    try:
        url = hook.url if isinstance(hook.url, str) else secrets.value_at(hook.url).strip()
        secret = secrets.value_at(hook.secret) if hook.secret else None
    except LookupError as why:
        return str(why.args[0])
    if not is_web_url(url):
        return "its `url` is not an HTTP or HTTPS URL"
    if secret == "":
        return "its `secret` is empty"
    if secret:
        headers |= signature_headers(secret, body, time.time())
    try:
        status = asyncio.run(_status_of(url, body, headers))
    except TimeoutError:
        return f"it did not answer within {TIMEOUT_SECONDS:g} s"
    except aiohttp.ClientSSLError:
        return "its certificate is not trusted, or it does not speak TLS"
    except aiohttp.ClientConnectorDNSError:
        return "its host name is not known"
    except OSError as error:
        return os.strerror(error.errno) if error.errno else "it cannot be reached"
    if 300 <= status < 400:
        return f"it answered {status}, and redirects are not followed"
    return "" if 200 <= status < 300 else f"it answered {status}"


async def _status_of(url: str, body: bytes, headers: dict[str, str]) -> int:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS), trust_env=True) as client,
        client.post(url, data=body, headers=headers, allow_redirects=False) as reply,
    ):
        return reply.status
