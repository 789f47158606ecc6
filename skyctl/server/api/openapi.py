"""The API's OpenAPI description. A test keeps it in step with the routes, and checks real answers against it."""

from functools import cache
from typing import Any

from skyctl import __version__
from skyctl.server.api import requests
from skyctl.server.core.context import CSRF_HEADER

Json = dict[str, Any]
_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
_ORDERS = {
    "retry": "Try a failed or cancelled resource again",
    "cancel": "End a Job",
    "stop": "Stop a Cluster, and keep its disk",
    "start": "Start a stopped Cluster",
    "suspend": "Keep `watch` from changing a resource, or the workspace",
    "resume": "Undo suspend",
}
_LINES = (
    "A JSON object on each line, with blank lines between while nothing happens. The first has `address`. {} "
    'The last is `{{"end": true}}`, or an Error.'
)


def _object(**keys: Json) -> Json:
    return {"type": "object", "properties": keys, "required": list(keys)}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _maybe(kind: str) -> Json:
    return {"type": [kind, "null"]}


_UNIT = _object(id=_TEXT, infra=_TEXT, status=_TEXT, nodes=_list(_object(id=_TEXT, address=_TEXT)))
_RUN = _object(id=_TEXT, address=_TEXT, status=_TEXT, attempt=_NUMBER, exit_code=_maybe("integer"), message=_TEXT)
_RESOURCE = _object(
    address=_TEXT,
    status=_TEXT,
    message=_TEXT,
    since=_maybe("number"),
    suspended=_FLAG,
    endpoint=_maybe("string"),
    units=_list(_UNIT),
    runs=_list(_RUN),
)
_CHANGE = _object(
    address=_TEXT,
    action=_TEXT,
    reason=_TEXT,
    diff=_list(_object(path=_TEXT, before={}, after={})),
    hourly_cost=_object(before=_maybe("number"), after=_maybe("number")),
)
_SCHEMAS = {
    "Status": _object(
        format_version=_NUMBER,
        project=_TEXT,
        workspace=_TEXT,
        observed_at=_maybe("number"),
        driver=_maybe("string"),
        suspended=_FLAG,
        revision=_maybe("object"),
        sync=_maybe("object"),
        warnings=_list(_TEXT),
        resources=_list(_RESOURCE),
    ),
    "Plan": _object(format_version=_NUMBER, digest=_TEXT, warnings=_list(_TEXT), changes=_list(_CHANGE)),
    "Events": _object(
        format_version=_NUMBER,
        events=_list(_object(id=_NUMBER, time=_NUMBER, address=_TEXT, status=_TEXT, message=_TEXT)),
    ),
    "Ordered": _object(format_version=_NUMBER, address=_maybe("string"), notes=_list(_TEXT)),
    "Error": _object(
        error=_object(cause=_TEXT, fix=_TEXT, problems=_list(_object(file=_TEXT, line=_NUMBER, cause=_TEXT, fix=_TEXT)))
    ),
}


def _as_json(name: str) -> Json:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}


def _as_lines(between: str) -> Json:
    return {"application/x-ndjson": {"schema": _TEXT | {"description": _LINES.format(between)}}}


def _call(name: str, summary: str, content: Json, query: type[requests.Asked] = requests.Asked, *others: Json) -> Json:
    keys = query.model_json_schema()["properties"]
    keys["workspace"] = _TEXT | {"description": "By default, the one that this `watch` drives."}
    return {
        "operationId": name,
        "summary": summary,
        "parameters": [*others, *({"name": key, "in": "query", "schema": schema} for key, schema in keys.items())],
        "responses": {
            "200": {"description": "The answer", "content": content},
            "default": {"description": "What went wrong, and how to go on", "content": _as_json("Error")},
        },
    }


def _order(verb: str) -> Json:
    waited = "Then come `event`s, the closing report as `kind`, `text` and `fix`, and `succeeded`."
    header = {"name": CSRF_HEADER, "in": "header", "schema": _TEXT, "description": "Needed, except with a token."}
    body = {"required": True, "content": _as_json("Order")}
    content = _as_json("Ordered") | _as_lines(waited)
    return _call(verb, _ORDERS[verb], content, requests.Asked, header) | {"requestBody": body}


def _webhook() -> Json:
    call = _call("webhook", "Sync now, as GitHub or GitLab tells of a push", {"application/json": {"schema": {}}})
    return call | {"parameters": [], "security": [{"github": []}, {"gitlab": []}]}


@cache
def description() -> Json:
    address = {"name": "address", "in": "path", "required": True, "schema": _TEXT}
    log = {"text/plain": {"schema": _TEXT}} | _as_lines("Then come `data`, in base64, and skyctl's own `note`s.")
    looks = {
        "status": _call("status", "As `skyctl status -o json`", _as_json("Status"), requests.Status),
        "events": _call("events", "As `skyctl events -o json`", _as_json("Events"), requests.Events),
        "plan": _call(
            "plan", "As `skyctl plan -o json`, for the files that are followed", _as_json("Plan"), requests.Plan
        ),
        "logs/{address}": _call("logs", "A run's output, as a stream", log, requests.Logs, address),
        "openapi.json": _call("describe", "This description", {"application/json": {"schema": {}}}),
    }
    posts = {verb: _order(verb) for verb in _ORDERS} | {"webhook": _webhook()}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "skyctl",
            "version": __version__,
            "description": "Objects may gain keys, and never lose any.",
        },
        "security": [{"token": []}, {"password": []}],
        "paths": {
            f"/api/v1/{path}": {method: call}
            for method, calls in (("get", looks), ("post", posts))
            for path, call in calls.items()
        },
        "components": {
            "schemas": _SCHEMAS | {"Order": requests.Order.model_json_schema()},
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "password": {"type": "http", "scheme": "basic"},
                "github": {"type": "apiKey", "in": "header", "name": "X-Hub-Signature-256"},
                "gitlab": {"type": "apiKey", "in": "header", "name": "X-Gitlab-Token"},
            },
        },
    }
