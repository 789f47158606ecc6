"""`/resources/ADDRESS`: one resource, or one of its members."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from skyctl.model.capacity import dollars
from skyctl.model.kind import Lifecycle
from skyctl.model.resource import Resource
from skyctl.model.unit import Run
from skyctl.model.words import age_text
from skyctl.model.world import World
from skyctl.reconcile.report.status_members import members_json
from skyctl.reconcile.request.member import telling_member
from skyctl.reconcile.session import Session
from skyctl.server.core.context import context_of
from skyctl.server.dashboard.actions import for_resource
from skyctl.server.dashboard.manifest import manifest_lines
from skyctl.server.dashboard.members import members_in
from skyctl.server.dashboard.notices import notices_for
from skyctl.server.dashboard.paging import number_in
from skyctl.server.dashboard.refresh import Refresh, latest_refresh
from skyctl.server.dashboard.render import View, respond
from skyctl.server.dashboard.rollout import rollout_of
from skyctl.server.dashboard.rows import Row, row_of
from skyctl.server.dashboard.wording import iso

_SHOWN_EVENTS, _SHOWN_RUNS, _SHOWN_UNITS = 100, 20, 20


@dataclass(frozen=True)
class Log:
    address: str
    run: str  # the page starts its stream again when this changes
    node: int
    nodes: int
    is_live: bool


async def show(request: web.Request) -> web.Response:
    has_traffic = request.match_info["address"].startswith("service/")
    return await respond(
        request, partial(_view, request, await latest_refresh(request, patience=1 if has_traffic else 0))
    )


def _view(request: web.Request, refresh: Refresh | None, session: Session) -> View:
    address, store = request.match_info["address"], session.existing_store()
    world, events = store.world(), store.events(address, last=_SHOWN_EVENTS)[::-1]
    if (resource := world.resources.get(address)) is None:
        return View("missing", {"address": address, "events": events if "/" in address else []}, "/", 404)
    sync, units, steps = store.sync(), world.units_under(address), address.split("/")
    report = members_json(resource, world, refresh.views if refresh else {}, in_detail=True)
    logged = telling_member(world, resource)
    runs = [run for run in store.runs(logged.address) if run.address == logged.address]
    row = row_of(resource, world, sync)
    values = {
        "address": address,
        "row": row,
        "owners": ["/".join(steps[:depth]) for depth in range(2, len(steps))],
        "actions": for_resource(resource, world, session) if context_of(request).may_operate else [],
        "notices": list(notices_for(resource, world, sync, store.lease.holder() is not None, refresh)),
        "refresh": refresh,
        "rollout": rollout_of(resource, report) if "replicas" in report else None,
        "members": members_in(report, world, number_in(request.query.get("page"))),
        "log": _log(logged, runs, request.query.get("node", "")),
        "runs": runs[::-1][:_SHOWN_RUNS] if logged is resource else [],
        "units": units[:_SHOWN_UNITS],
        "unit_count": len(units),
        "manifest": manifest_lines(resource.accepted.content.spec),
        "facts": [(name, value) for name, value in _facts(resource, row, world) if value],
        "needs": resource.accepted.needs,
        "dependents": sorted(other.address for other in world.dependents_of(address)),
        "events": events,
    }
    return View("resource", values, "/")


def _log(resource: Resource, runs: list[Run], node: str) -> Log | None:
    if resource.traits.lifecycle is Lifecycle.NODELESS:
        return None
    if not runs:
        return Log(resource.address, "", 0, 1, False)
    run = runs[-1]
    rank = number_in(node) if node else run.failed_rank or 0
    return Log(resource.address, run.id, min(rank, len(run.ranks) - 1), len(run.ranks), run.is_live)


def _facts(resource: Resource, row: Row, world: World) -> Iterator[tuple[str, str]]:
    accepted = resource.accepted
    yield (
        "Kind",
        f"{(resource.role or resource.kind).capitalize()}"
        + (f" of a {resource.kind.capitalize()}" if resource.role else ""),
    )
    yield "Last change", f"{age_text(time.time() - row.since)} ago" if row.since else ""
    yield "Endpoint", next(iter(resource.replica_set.endpoints), "") if resource.replica_set else ""
    yield "Next run", iso(resource.calendar.next) if resource.calendar else ""
    yield "Nodes", row.nodes
    yield "Cost", "" if row.hourly is None else f"{dollars(row.hourly)} an hour"
    yield "Spec", "" if resource.role else f"Number {accepted.generation}"
    yield "Version", accepted.version
    yield from accepted.member.values.items() if accepted.member else ()
    yield "Task id", "" if world.has_members(resource.address) else accepted.task_id
