"""Keeps a thread of `watch` going through a failure, and says that it has failed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from skyctl.diagnostics.tracebacks import report_unexpected
from skyctl.errors import SkyctlError
from skyctl.state.database import StateUnreachable
from skyctl.state.lease import LeaseLost
from skyctl.state.snapshots import Trimmed
from skyctl.state.writer import Conflict

PASSING = (StateUnreachable, LeaseLost, Conflict, Trimmed)  # the driver tells of these, or the next try mends them


class Guard:
    def __init__(self, work: str, warn: Callable[[str], None], over: threading.Event) -> None:
        self._work = work
        self._warn = warn
        self._over = over
        self._told = ""

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Around one pass of a loop. A failure that repeats is told once."""
        try:
            yield
        except PASSING:
            pass
        except Exception as error:
            why = error.in_full if isinstance(error, SkyctlError) else report_unexpected(error)
            if why != self._told and not self._over.is_set():  # by then its state may have been closed
                self._warn(f"{self._work} failed, and will be tried again: {why}")
            self._told = why
        else:
            self._told = ""
