"""The JSON API. Each call runs what the command of its name does."""

import base64
import json
import os
from collections.abc import Generator
from dataclasses import asdict, replace
from itertools import chain, islice
from typing import Any

from aiohttp import web
from pydantic_core import to_json

from skyctl.errors import SkyctlError
from skyctl.model.change import FORMAT_VERSION
from skyctl.reconcile.ops.access.logs import LogReader
from skyctl.reconcile.ops.actions import VERBS, give
from skyctl.reconcile.plan.planning import propose
from skyctl.reconcile.report.events import events_of
from skyctl.reconcile.report.status import status_of
from skyctl.reconcile.report.summary import Line
from skyctl.reconcile.request.request import Request
from skyctl.reconcile.session import Session
from skyctl.server.api import requests, waiting
from skyctl.server.api.openapi import description
from skyctl.server.api.streams import Pause, line, stream
from skyctl.server.core.context import visit_of
from skyctl.spec.loading.loader import Revision, load_revision
from skyctl.spec.loading.variables import AcceptedSpecs, Inputs

routes = web.RouteTableDef()


def _encoded(data: object) -> bytes:
    try:
        return to_json(data)  # a fifth of the time that `json` takes
    except ValueError:  # a file's name that is not UTF-8
        return json.dumps(data).encode()


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")


@routes.get("/api/v1/openapi.json", allow_head=False)
async def describe(_: web.Request) -> web.Response:
    return web.json_response(description())


@routes.get("/api/v1/status", allow_head=False)
async def status(request: web.Request) -> web.Response:
    query, visit = requests.in_query(request, requests.Status), visit_of(request)

    def read(session: Session) -> bytes:
        return _encoded(status_of(session, query.address, query.refresh))

    if query.refresh:
        return _json(await visit.costly(query, lambda: visit.read(read, seconds=300)))
    return _json(await visit.shared(query, read))


@routes.get("/api/v1/events", allow_head=False)
async def events(request: web.Request) -> web.Response:
    query = requests.in_query(request, requests.Events)

    def read(session: Session) -> bytes:
        return _encoded(events_of(session, query.address, query.last, query.after))

    return _json(await visit_of(request).shared(query, read))


@routes.get("/api/v1/plan", allow_head=False)
async def plan(request: web.Request) -> web.Response:
    query, visit = requests.in_query(request, requests.Plan), visit_of(request)
    site = visit.site
    inputs = site.terms.inputs if visit.is_to_own_workspace else Inputs()
    if query.destroy and query.replace:
        raise SkyctlError("`destroy` reads no manifests, so `replace` does not go with it")

    def make(session: Session) -> bytes:
        def load(accepted: AcceptedSpecs) -> Revision:
            return load_revision(session.project, replace(inputs, accepted=accepted, environment=os.environ))

        wanted = Request({}, query.target, query.replace, query.destroy, query.allow_empty)
        proposal = propose(session, wanted, load, query.refresh)
        view = {"view": site.plan_views[query.view](proposal, session.project)} if query.view else {}
        return _encoded(proposal.plan.to_json() | view)

    async def in_turn() -> bytes:
        async with site.planning:  # or plans could take every worker
            return await visit.read(make, seconds=600)

    return _json(await visit.costly(query, in_turn))


@routes.get("/api/v1/logs/{address:.+}", allow_head=False)
async def logs(request: web.Request) -> web.StreamResponse:
    query = requests.in_query(request, requests.Logs)
    if query.follow and query.attempt:
        raise SkyctlError("`follow` follows the latest attempt, so `attempt` does not go with it")
    is_json = query.format == "ndjson"

    def read(session: Session, pause: Pause) -> Generator[bytes]:
        reader = LogReader(session, request.match_info["address"], query.node, query.trial, pause)
        pieces = reader.pieces(query.follow, query.attempt)
        first = [] if query.follow else list(islice(pieces, 1))  # so that having no log is an HTTP error
        yield line({"address": reader.address}) if is_json else b""
        for piece in filter(None, chain(first, pieces)):
            if isinstance(piece, str):
                yield line({"note": piece}) if is_json else f"skyctl: {piece}\n".encode(errors="replace")
            else:
                yield line({"data": base64.b64encode(piece).decode()}) if is_json else piece

    return await stream(request, read, is_json)


async def order(request: web.Request) -> web.StreamResponse:
    requests.in_query(request, requests.Asked)
    verb, body = request.path.rpartition("/")[2], await requests.in_body(request, requests.Order)
    if body.timeout and not body.wait:
        raise SkyctlError("`timeout` goes only with `wait`")
    is_own = visit_of(request).is_to_own_workspace

    def at_once(session: Session) -> dict[str, Any]:
        given = give(session, verb, body.address, body.force, has_secrets=is_own)
        return {"format_version": FORMAT_VERSION, "address": given.address, "notes": given.notes}

    def to_the_end(session: Session, pause: Pause) -> Generator[bytes]:
        seen = max((event.id for event in session.writer().events(last=1)), default=0)
        given = give(session, verb, body.address, body.force, body.wait == "started", body.timeout, is_own)
        yield line({"address": given.address})
        yield from (line(asdict(Line("note", note))) for note in given.notes)
        rest = waiting.follow(session, given.goal, given.expected, seen, pause) if given.goal else [{"succeeded": True}]
        yield from map(line, rest)

    if body.wait:
        return await stream(request, to_the_end, is_json=True)
    return web.json_response(await visit_of(request).read(at_once))


for _verb in VERBS:
    routes.post(f"/api/v1/{_verb}")(order)
