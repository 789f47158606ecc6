"""Drives from the command line: signals, progress, and the summary."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from skyctl.cli.render import output
from skyctl.cli.render.progress import showing_progress
from skyctl.providers.signals import on_signals
from skyctl.reconcile.loop.drive import drive
from skyctl.reconcile.loop.goal import Goal
from skyctl.reconcile.report.summary import summary_lines
from skyctl.reconcile.session import Session


@contextmanager
def catching_signals(caught: threading.Event | None = None) -> Iterator[threading.Event]:
    """Lets a signal stop the driver between two passes, so that it releases the lease."""
    caught = caught or threading.Event()
    numbers = [
        number
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT
    ]
    with on_signals(numbers, caught.set):
        yield caught


def drive_and_report(session: Session, goal: Goal, expected: str = "", old_failures: set[str] | None = None) -> bool:
    """Drives to the goal, and returns whether all went well. The failure of the address `expected` is no error."""
    with catching_signals() as interrupted, showing_progress(session.writer(), goal.covers) as progress:
        report = drive(session, goal, progress, interrupted.is_set, old_failures)
    if report.changed != goal.changed:  # a one-off was renamed meanwhile
        goal = replace(goal, scope=report.changed, changed=report.changed)
    for line in summary_lines(session, goal, report, expected):
        output.say(line.kind, line.text, line.fix)
    return report.succeeded
