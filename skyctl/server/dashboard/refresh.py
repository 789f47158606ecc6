"""The dashboard's cache of what the providers show.

Statuses come from state, but drift, free GPUs and traffic have to be read from the providers. One refresh of a
workspace serves every page and client for a few seconds, and none is made while no page is open.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from aiohttp import web

from skyctl.errors import SkyctlError
from skyctl.model.observed import View
from skyctl.placement.requests import FreeCapacity
from skyctl.reconcile.observe.capacity import free_capacity
from skyctl.reconcile.observe.observe import all_views, observe_all
from skyctl.reconcile.plan.drift import drift_of
from skyctl.reconcile.session import Session
from skyctl.server.core.context import RequestContext, context_of
from skyctl.server.core.failures import report_crash

_FRESH_SECONDS = 5
_SLOW_SECONDS = 20
_REST_FACTOR = 4  # the pause lasts this many times the refresh, so that open pages cannot keep a slow provider busy
_ALL = "providers"


@dataclass(frozen=True)
class Refresh:
    time: float
    failures: Mapping[str, str]  # the error, by place
    drift: Mapping[str, str] = field(default_factory=dict)  # what has drifted, by address
    views: Mapping[str, View] = field(default_factory=dict)  # by unit
    capacity: FreeCapacity = field(default_factory=lambda: FreeCapacity([], ()))


def refresh_now(session: Session) -> Refresh:
    before = session.world()
    observations = observe_all(session, before)
    views, capacity = all_views(observations), free_capacity(session, observations.values(), before)
    holding = (
        item
        for key, item in before.tops.items()
        if before.has_members(key) or before.runs_of(key) or before.units_of(key)
    )
    drift = {item.address: why for item in holding if (why := drift_of(item, before, views))}
    if drift:  # what the driver ended or replaced during the refresh is no drift
        after = session.world()
        drift = {
            k: why
            for k, why in drift.items()
            if k in after.resources and why == drift_of(after.resources[k], after, views)
        }
    return Refresh(time.time(), capacity.errors, drift, views, capacity)


@dataclass
class _Entry:
    last: Refresh | None = None
    good_until: float = 0
    task: "asyncio.Task[None] | None" = None
    began: float = 0


class RefreshCache:
    """At most one refresh is under way for a workspace, so a provider that hangs holds only one thread."""

    def __init__(self) -> None:
        self._by_workspace: dict[str, _Entry] = defaultdict(_Entry)

    async def latest(self, context: RequestContext, patience: float) -> Refresh | None:
        """Without a recent refresh, waits until the new one has run for `patience` seconds."""
        self.start_if_stale(context)
        entry = self._by_workspace[context.workspace]
        if entry.task and not self.known(context) and (left := entry.began + patience - time.monotonic()) > 0:
            await asyncio.wait([entry.task], timeout=left)
        return self.known(context)

    def known(self, context: RequestContext) -> Refresh | None:
        """The last refresh, if it is recent."""
        entry, now = self._by_workspace[context.workspace], time.monotonic()
        if entry.task and (waited := now - entry.began) > _SLOW_SECONDS:
            return Refresh(time.time() - waited, {_ALL: f"have not all answered in {waited:.0f} seconds"})
        return entry.last if now < entry.good_until + _SLOW_SECONDS else None

    def start_if_stale(self, context: RequestContext) -> None:
        entry, now = self._by_workspace[context.workspace], time.monotonic()
        if entry.task is None and now >= entry.good_until:
            entry.began, entry.task = now, asyncio.create_task(self._renew(context, entry))

    async def _renew(self, context: RequestContext, entry: _Entry) -> None:
        try:
            entry.last = await context.read(refresh_now, None)
        except Exception as error:  # whatever failed, the pages must say that they could not observe (P4)
            if not isinstance(error, SkyctlError):
                report_crash(error)
            why = error.cause if isinstance(error, SkyctlError) else type(error).__name__
            entry.last = Refresh(time.time(), {_ALL: f"could not be observed: {why}"})
        finally:
            now = time.monotonic()
            entry.task, entry.good_until = None, now + min(max(_FRESH_SECONDS, _REST_FACTOR * (now - entry.began)), 60)


REFRESH_CACHE = web.AppKey("refresh_cache", RefreshCache)


async def latest_refresh(request: web.Request, patience: float) -> Refresh | None:
    return await request.app[REFRESH_CACHE].latest(context_of(request), patience)
