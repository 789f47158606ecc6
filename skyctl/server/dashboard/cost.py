"""`/cost`: what has been spent, over time and by whom."""

import time
from functools import partial

from aiohttp import web

from skyctl.model.change import HOURS_IN_A_MONTH
from skyctl.model.spend import summed
from skyctl.reconcile.session import Session
from skyctl.server.core.spend import spend_of
from skyctl.server.dashboard.chart import DAY, HOUR, Period, chart_of
from skyctl.server.dashboard.render import View, respond

_PERIODS = {
    "24h": Period("24 hours", HOUR, 24),
    "7d": Period("7 days", DAY, 7),
    "30d": Period("30 days", DAY, 30),
    "90d": Period("90 days", DAY, 90),
}
_SHOWN_ROWS = 25


async def show(request: web.Request) -> web.Response:
    return await respond(request, partial(_view, _PERIODS.get(request.query.get("since", ""), _PERIODS["30d"])))


def _view(period: Period, session: Session) -> View:
    now = time.time()
    spans = session.existing_store().spans(period.start(now))
    sums, spend = summed(spans, period.start(now), now), spend_of(session.world(), session.project.budget)
    ranked = {
        by: sorted(sums[by].items(), key=lambda row: (-(row[1].cost or 0), row[0])) for by in ("resource", "label")
    }
    values = {
        "periods": _PERIODS,
        "period": period,
        "total": sums["total"][""],
        "spend": spend,
        "monthly": spend.hourly * HOURS_IN_A_MONTH,
        "chart": chart_of(spans, [address for address, each in ranked["resource"] if each.cost], period, now),
        "tables": {by: (rows[:_SHOWN_ROWS], len(rows)) for by, rows in ranked.items()},
    }
    return View("cost", values, "/cost")
