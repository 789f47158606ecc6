"""`/graph`: the dependencies among what has been accepted."""

import json
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from aiohttp import web

from skyctl.model.member import top_of
from skyctl.reconcile.session import Session
from skyctl.server.dashboard.layout import BOX, draw
from skyctl.server.dashboard.render import View, respond

_MOST_BOXES = 150


async def show(request: web.Request) -> web.Response:
    return await respond(request, partial(_view, top_of(request.query.get("focus", ""))))


def _view(focus: str, session: Session) -> View:
    world = session.world()
    tops = world.tops
    focus = focus if focus in tops else ""
    # One that is being deleted keeps its old needs, which could close a cycle with the new ones of others.
    needs = {
        key: [] if item.accepted.deleting else [need for need in item.accepted.needs if need in tops]
        for key, item in tops.items()
    }
    users: dict[str, list[str]] = {key: [] for key in tops}
    for key in sorted(tops):
        for need in needs[key]:
            users[need].append(key)
    linked = sorted(key for key in tops if needs[key] or users[key])
    if focus:
        parts = [_reached(focus, needs.__getitem__) | _reached(focus, users.__getitem__)]
    else:
        parts = _parts(linked, lambda key: needs[key] + users[key])
    shown, room = [], _MOST_BOXES
    for part in parts:
        if kept := list(part)[:room]:
            shown.append({key: [need for need in needs[key] if need in kept] for key in kept})
            room -= len(kept)
    drawing = draw(shown)
    values = {
        "focus": focus,
        "drawing": drawing,
        "box": BOX,
        "statuses": {key: tops[key].status for key in drawing.boxes},
        "hosts": {key: json.loads(tops[key].accepted.content.spec).get("runs_on") for key in drawing.boxes},
        "omitted": sum(map(len, parts)) - len(drawing.boxes),
        "alone": [] if focus else sorted(tops.keys() - linked),
    }
    return View("graph", values, "/graph")


def _reached(start: str, next_to: Callable[[str], Iterable[str]]) -> dict[str, None]:
    """The nearest first, so that a part which is cut short still hangs together."""
    found, pending = {start: None}, deque([start])
    while pending:
        for other in next_to(pending.popleft()):
            if other not in found:
                found[other] = None
                pending.append(other)
    return found


def _parts(addresses: list[str], next_to: Callable[[str], Iterable[str]]) -> list[dict[str, None]]:
    parts, seen = [], set[str]()
    for address in addresses:
        if address not in seen:
            parts.append(_reached(address, next_to))
            seen.update(parts[-1])
    return sorted(parts, key=len, reverse=True)
