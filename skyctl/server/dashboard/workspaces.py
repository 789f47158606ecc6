"""`/workspaces`: those that the client may view, side by side."""

from collections import Counter
from dataclasses import replace

from aiohttp import web

from skyctl.reconcile.session import Session
from skyctl.server.core.context import context_of
from skyctl.server.core.spend import spend_of
from skyctl.server.dashboard.render import Values, View, respond
from skyctl.server.dashboard.rows import GROUPS, group_of


async def show(request: web.Request) -> web.Response:
    context = context_of(request)
    spaces = [await replace(context, workspace=name).shared("summary", _summary) for name in context.workspaces]
    return await respond(request, lambda _: View("workspaces", {"spaces": spaces}, "/workspaces"))


def _summary(session: Session) -> Values:
    project, store, world = session.project, session.existing_store(), session.world()
    counts = Counter(map(group_of, world.tops.values()))
    return {
        "name": project.workspace,
        "providers": list(project.providers),
        "serial": world.serial,
        "revision": store.latest_source(),
        "is_suspended": bool(world.suspended_at),
        "is_driven": store.lease.holder() is not None,
        "spend": spend_of(world, project.budget),
        "tally": [
            (tone, f"{name}: {counts[key]:,}", counts[key]) for key, (name, tone) in GROUPS.items() if counts[key]
        ],
    }
