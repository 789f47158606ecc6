"""`/history`: the plans that were accepted, with their differences."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from aiohttp import web

from skyctl.model.change import FieldDiff
from skyctl.reconcile.plan.diff import FILE
from skyctl.reconcile.plan.diff_text import is_script, mark_of, place_of, script_lines, value_text
from skyctl.reconcile.session import Session
from skyctl.responses.history import AcceptedChangeInfo
from skyctl.server.dashboard.paging import number_in, paged
from skyctl.server.dashboard.render import Values, View, respond
from skyctl.state.store import Acceptance

_SHOWN_PLANS, _CHANGES_IN_A_LIST, _CHANGES_ON_A_PAGE, _SHOWN_LINES = 10, 6, 50, 300


async def show(request: web.Request) -> web.Response:
    if "serial" not in request.match_info:
        return await respond(request, partial(_list, number_in(request.query.get("before"))))
    if not (serial := number_in(request.match_info["serial"])):
        raise web.HTTPNotFound
    return await respond(request, partial(_one, serial, number_in(request.query.get("page"))))


def _list(before: int, session: Session) -> View:
    plans = session.existing_store().history(before, last=_SHOWN_PLANS + 1)[::-1]
    entries = [_entry(plan, 1, _CHANGES_IN_A_LIST) for plan in plans[:_SHOWN_PLANS]]
    older = plans[_SHOWN_PLANS - 1].serial if len(plans) > _SHOWN_PLANS else 0
    return View("history", {"entries": entries, "serial": 0, "before": before, "older": older}, "/history")


def _one(serial: int, page: int, session: Session) -> View:
    plans = session.existing_store().history(serial + 1, last=1)
    entries = [_entry(plan, page, _CHANGES_ON_A_PAGE) for plan in plans if plan.serial == serial]
    values = {"entries": entries, "serial": serial, "before": 0, "older": 0}
    return View("history", values, "/history", 200 if entries else 404)


def _entry(plan: Acceptance, page: int, size: int) -> Values:
    counts = Counter(change["action"] for change in plan.changes)
    return {"plan": plan, "counts": counts, "page": paged(plan.changes, page, _change, size)}


def _change(change: AcceptedChangeInfo) -> Values:
    """What `state recover` and the like record has only an address and an action."""
    diffs = [FieldDiff(item["path"], item["before"], item["after"]) for item in change.get("diff", ())]
    diffs.sort(key=lambda diff: (diff.path.startswith(FILE), place_of(diff.path)))
    lines = [line for diff in diffs for line in _lines(diff)]
    if len(lines) > _SHOWN_LINES:
        lines[_SHOWN_LINES:] = [(" ", f"and {len(lines) - _SHOWN_LINES:,} more lines; see skyctl history -o json")]
    return {"reason": "", "disruption": "", **change, "lines": lines}


def _lines(diff: FieldDiff) -> Iterator[tuple[str, str]]:
    if diff.path.startswith(FILE):
        yield mark_of(diff), f"file {diff.path.removeprefix(FILE)}"
    elif is_script(diff):
        yield mark_of(diff), f"{diff.path}: |"
        yield from ((mark, f"  {text}") for mark, text in script_lines(diff))
    else:
        sides = (("-", diff.before), ("+", diff.after))
        yield from ((mark, f"{diff.path}: {value_text(value)}") for mark, value in sides if value is not None)
