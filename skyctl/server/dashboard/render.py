"""Turns a view's values into a page. Everything is escaped."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from skyctl.reconcile.session import Session
from skyctl.server.core.context import context_of
from skyctl.server.dashboard import assets
from skyctl.server.dashboard.wording import FILTERS

Values = dict[str, Any]


@dataclass(frozen=True)
class View:
    template: str
    values: Values
    section: str  # the path of its tab
    status: int = 200


@cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("skyctl", "templates/dashboard"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters.update(FILTERS)
    made.globals["asset"] = assets.url_of
    return made


async def respond(request: web.Request, make: Callable[[Session], View]) -> web.Response:
    """Reads and renders on a worker thread."""
    context = context_of(request)
    kept = {"workspace": context.workspace} if request.query.get("workspace") else {}

    def link(path: str, /, **query: object) -> str:
        return quote(path, safe="/=,") + (f"?{urlencode(kept | query)}" if kept or query else "")

    def here(**query: object) -> str:
        return link(request.path, **(dict(request.query) | query))

    def page(session: Session) -> tuple[bytes, int]:
        view = make(session)
        frame = {"context": context, "project": session.project.name, "section": view.section, "now": time.time()}
        links = {"link": link, "here": here, "kept": kept}
        text = environment().get_template(f"{view.template}.html.j2").render(frame | links | view.values)
        return text.encode(errors="replace"), view.status  # a message may quote bytes that were not UTF-8

    body, status = await context.read(page)
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")
