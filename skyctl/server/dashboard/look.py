"""One look at a workspace's providers, which every page and visitor shares for a few seconds."""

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
from skyctl.server.core.context import Visit, visit_of

_FRESH_SECONDS = 5
_SLOW_SECONDS = 20
_REST = 4  # times as long as a look took, so that open pages cannot keep a slow provider busy
_ALL = "providers"


@dataclass(frozen=True)
class Look:
    time: float
    failures: Mapping[str, str]  # why, by place
    drift: Mapping[str, str] = field(default_factory=dict)  # why, by address
    views: Mapping[str, View] = field(default_factory=dict)  # by unit
    capacity: FreeCapacity = field(default_factory=lambda: FreeCapacity([], ()))


def take_look(session: Session) -> Look:
    before = session.world()
    observations = observe_all(session, before)
    views, capacity = all_views(observations), free_capacity(session, observations.values(), before)
    holding = (
        item
        for key, item in before.tops.items()
        if before.has_members(key) or before.runs_of(key) or before.units_of(key)
    )
    drift = {item.address: why for item in holding if (why := drift_of(item, before, views))}
    if drift:  # what the driver ended or replaced during the look is no drift
        after = session.world()
        drift = {
            k: why
            for k, why in drift.items()
            if k in after.resources and why == drift_of(after.resources[k], after, views)
        }
    return Look(time.time(), capacity.errors, drift, views, capacity)


@dataclass
class _Looks:
    last: Look | None = None
    good_until: float = 0
    going: "asyncio.Task[None] | None" = None
    began: float = 0


class Lookout:
    """At most one look is under way for a workspace, so a provider that hangs holds only one thread."""

    def __init__(self) -> None:
        self._by_workspace: dict[str, _Looks] = defaultdict(_Looks)

    async def latest(self, visit: Visit, patience: float) -> Look | None:
        """If there is no recent one, it waits until the new one is `patience` seconds old."""
        self.freshen(visit)
        looks = self._by_workspace[visit.workspace]
        if looks.going and not self.known(visit) and (left := looks.began + patience - time.monotonic()) > 0:
            await asyncio.wait([looks.going], timeout=left)
        return self.known(visit)

    def known(self, visit: Visit) -> Look | None:
        """None while there is no recent one."""
        looks, now = self._by_workspace[visit.workspace], time.monotonic()
        if looks.going and (waited := now - looks.began) > _SLOW_SECONDS:
            return Look(time.time() - waited, {_ALL: f"have not all answered in {waited:.0f} seconds"})
        return looks.last if now < looks.good_until + _SLOW_SECONDS else None

    def freshen(self, visit: Visit) -> None:
        looks, now = self._by_workspace[visit.workspace], time.monotonic()
        if looks.going is None and now >= looks.good_until:
            looks.began, looks.going = now, asyncio.create_task(self._renew(visit, looks))

    async def _renew(self, visit: Visit, looks: _Looks) -> None:
        try:
            looks.last = await visit.read(take_look, None)
        except Exception as error:  # whatever it was, the pages must say that they could not look (P4)
            why = error.cause if isinstance(error, SkyctlError) else type(error).__name__
            looks.last = Look(time.time(), {_ALL: f"could not be asked: {why}"})
        finally:
            now = time.monotonic()
            looks.going, looks.good_until = None, now + min(max(_FRESH_SECONDS, _REST * (now - looks.began)), 60)


LOOKOUT = web.AppKey("lookout", Lookout)


async def look_for(request: web.Request, patience: float) -> Look | None:
    return await request.app[LOOKOUT].latest(visit_of(request), patience)
