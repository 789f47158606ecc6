"""Follows an action to its end, as the command would, but leaves the driving to whoever has the lease."""

import time
from collections.abc import Iterator

from skyctl.errors import SkyctlError
from skyctl.model.member import top_of
from skyctl.reconcile.loop.goal import End, Goal, failures_in, is_between_writes, report_on
from skyctl.reconcile.report.events import event_info
from skyctl.reconcile.report.summary import summary_lines
from skyctl.reconcile.session import Session
from skyctl.responses.streams import ActionLine, EventLine, ResultLine, SummaryLine
from skyctl.server.api.streams import Pause

_HANDOVER_SECONDS = 10


def follow(session: Session, goal: Goal, expected: str, seen: int, pause: Pause) -> Iterator[ActionLine]:
    """The events after `seen`, then the summary, then whether all went well."""
    store, world = session.writer(), session.world()
    old_failures = failures_in(world)
    began = driven_at = time.monotonic()
    end, agreeing = None, 0
    while end is None:
        pause()
        world = store.world()
        width = min(max(map(len, world.resources), default=0), 40)
        for event in store.events(after=seen):
            seen = event.id
            if event.status != "ORDERED" and (goal.covers(event.address) or goal.covers(top_of(event.address))):
                yield EventLine(event=event_info(event), width=width)
        # The driver may be between two of its writes, so one reading is not enough.
        agreeing = agreeing + 1 if goal.is_reached(world) and not is_between_writes(world) else 0
        now = time.monotonic()
        driven_at = now if store.lease.holder() else driven_at
        if agreeing > 2:
            end = End.REACHED
        elif goal.timeout and now - began > goal.timeout:
            end = End.TIMED_OUT
        elif now - driven_at > _HANDOVER_SECONDS:
            cause = f"the action is recorded, but no `apply` or `watch` is running in the workspace {store.workspace}"
            raise SkyctlError(cause, f"Start `skyctl -w {store.workspace} watch`.")
    report = report_on(end, world, goal, old_failures)
    for line in summary_lines(session, goal, report, expected):
        yield SummaryLine(kind=line.kind, text=line.text, fix=line.fix)
    yield ResultLine(succeeded=report.succeeded)
