"""`/`: how the workspace stands, and its resources."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from skyctl.model.resource import Resource
from skyctl.model.sync import Sync
from skyctl.reconcile.observe import warnings
from skyctl.reconcile.session import Session
from skyctl.server.core.context import context_of
from skyctl.server.core.spend import spend_of
from skyctl.server.dashboard.actions import for_workspace
from skyctl.server.dashboard.paging import number_in, paged
from skyctl.server.dashboard.refresh import REFRESH_CACHE, Refresh
from skyctl.server.dashboard.render import View, respond
from skyctl.server.dashboard.rows import GROUPS, group_of, row_of


@dataclass(frozen=True)
class Filter:
    words: str
    kind: str
    state: str
    page: int

    def among(self, resources: list[Resource]) -> list[Resource]:
        """By kind and words. The state comes after, so that each can be counted."""
        found = [item for item in resources if item.kind == self.kind] if self.kind else resources
        for word in self.words.lower().split():
            found = [item for item in found if word in f"{item.address} {item.status} {item.message}".lower()]
        return found


async def show(request: web.Request) -> web.Response:
    words, kind, state = (request.query.get(name, "") for name in ("q", "kind", "state"))
    wanted = Filter(words[:200], kind, state if state in GROUPS else "", number_in(request.query.get("page")))
    cache, context = request.app[REFRESH_CACHE], context_of(request)
    response = await respond(request, partial(_view, wanted, cache.known(context)))
    cache.start_if_stale(context)  # only now, so that the refresh does not compete with a large page
    return response


def _view(wanted: Filter, refresh: Refresh | None, session: Session) -> View:
    store = session.existing_store()
    world, sync, holder = store.world(), store.sync(), store.lease.holder()
    tops = list(world.tops.values())
    found = [(group_of(item), item.address) for item in wanted.among(tops)]
    counts = Counter(group for group, _ in found)
    shown = [wanted.state] if wanted.state else GROUPS
    listed = [key for each in shown for key in sorted(address for group, address in found if group == each)]
    is_live, held = bool(holder and holder.syncs), sync.still_held(world) if sync else []
    losses = sync.losses_held(world) if sync else []
    state, tone = _sync_state(sync, is_live, bool(world.suspended_at), bool(held or losses))
    values = {
        "total": len(tops),
        "serial": world.serial,
        "observed_at": store.observed_at(),
        "revision": (sync and is_live and sync.in_force) or store.latest_source(),
        "sync": sync,
        "sync_state": state,
        "sync_tone": tone,
        "held_deletes": held,
        "held_losses": losses,
        "is_suspended": bool(world.suspended_at),
        "is_driven": holder is not None,
        "action": for_workspace(world),
        "refresh": refresh,
        "spend": spend_of(world, session.project.budget),
        "warnings": list(warnings.of_abandoned(world)),
        "wanted": wanted,
        "kinds": sorted({item.kind for item in tops} | {wanted.kind} - {""}),
        "groups": [("", "All", len(found)), *((key, name, counts[key]) for key, (name, _) in GROUPS.items())],
        "page": paged(listed, wanted.page, lambda key: row_of(world.resources[key], world, sync)),
    }
    return View("overview", values, "/")


def _sync_state(sync: Sync | None, is_live: bool, is_suspended: bool, awaits_approval: bool) -> tuple[str, str]:
    if is_suspended:
        return "Suspended", "warn"
    if not (sync and is_live):
        return ("Stopped", "warn") if sync else ("Off", "idle")
    if sync.error:
        return "Refused" if sync.refused else "Failing", "bad"
    return ("Partly held", "warn") if awaits_approval or sync.held_changes else ("In sync", "good")
