"""Waits out a time in which state cannot be reached."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from skyctl.backoff import Backoff
from skyctl.state.database import StateUnreachable

PATIENCE_SECONDS = 300
_PAUSE_SECONDS = 1  # the longest; a signal is not heard during a pause


class Outage:
    def __init__(self, say: Callable[[str], None], is_patient: bool) -> None:
        self._say = say
        self._is_patient = is_patient
        self._since: float | None = None
        self._failures = 0  # in this outage

    @property
    def is_on(self) -> bool:
        return self._since is not None

    @contextmanager
    def ridden_out(self) -> Iterator[None]:
        """Around one pass of a loop. Only a whole pass ends an outage, as a server may answer and still not write."""
        failures = self._failures
        try:
            yield
        except StateUnreachable as error:
            self._failures += 1
            if self._since is None:
                self._since = time.monotonic()
                how_long = "until it is back" if self._is_patient else f"for up to {PATIENCE_SECONDS // 60} minutes"
                self._say(f"Waiting for state {how_long}, while workloads keep running: {error.cause}")
            if not self._is_patient and time.monotonic() - self._since > PATIENCE_SECONDS:
                raise
            time.sleep(Backoff(_PAUSE_SECONDS / 4, _PAUSE_SECONDS).delay(self._failures, str(self._since)))
        else:
            if self.is_on and failures == self._failures:  # else an inner loop left with the outage still on
                self._since, self._failures = None, 0
                self._say("State is back.")
