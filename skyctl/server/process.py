"""The server's process. It is handed a listening socket, and lasts as long as the `watch` writes to its input."""

import asyncio
import gc
import logging
import os
import pickle
import socket
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from skyctl import scratch
from skyctl.diagnostics import debug_log
from skyctl.diagnostics.masking import hide
from skyctl.server.app import make_app
from skyctl.server.core.failures import report_crash
from skyctl.server.core.local_token import TokenFiles
from skyctl.server.core.site import PlanViews, Site

_NICENESS = 3  # where cores are short the driver comes first, but local tasks must not starve this


def run(plan_views: PlanViews) -> None:
    with suppress(OSError):
        os.nice(_NICENESS)
    gc.set_threshold(50_000, 20, 50)  # as for a plan: most objects live long
    # aiohttp would quote a request that it cannot parse, credentials and all.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)
    if "--debug" in sys.argv:
        debug_log.enable()
    sys.excepthook = lambda _kind, error, _traceback: report_crash(error)
    threading.excepthook = _report_thread_crash
    listening = socket.socket(fileno=int(sys.argv[1]))
    token_files = TokenFiles(listening.getsockname())
    with suppress(EOFError):
        site = Site(pickle.load(sys.stdin.buffer), plan_views)
        hide(site.config.token)
        threading.Thread(target=_read_heartbeats, args=(site, token_files), name="heartbeat", daemon=True).start()
        asyncio.run(_serve(site, listening))
    token_files.remove()


def _read_heartbeats(site: Site, token_files: TokenFiles) -> None:
    try:
        while True:
            site.receive(pickle.load(sys.stdin.buffer))
    except EOFError:  # the `watch` has ended, or was killed
        token_files.remove()
    except Exception as error:
        report_crash(error)
    finally:
        scratch.remove()
        os._exit(0)


def _report_thread_crash(crash: threading.ExceptHookArgs) -> None:
    if crash.exc_value:
        report_crash(crash.exc_value)


def _report_task_crash(_: asyncio.AbstractEventLoop, details: Mapping[str, object]) -> None:
    if isinstance(error := details.get("exception"), Exception):
        report_crash(error)


async def _serve(site: Site, listening: socket.socket) -> None:
    asyncio.get_running_loop().set_exception_handler(_report_task_crash)
    runner = web.AppRunner(
        make_app(site), handler_cancellation=True, access_log=None, auto_decompress=False, keepalive_timeout=75
    )
    await runner.setup()
    await web.SockSite(runner, listening, backlog=512).start()
    await asyncio.Event().wait()
