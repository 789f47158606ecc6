"""Starts the effects that steps ask for: one at a time for each unit or run, and no sooner than its backoff allows."""

import logging
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from skyctl.model.resource import Accepted
from skyctl.reconcile.effects.act import Result, carry_out
from skyctl.reconcile.kinds.shared.step import Effect
from skyctl.reconcile.loop.executor import Executor, Lane, lane_of
from skyctl.reconcile.loop.retries import Retries
from skyctl.reconcile.session import Session
from skyctl.state.writer import Writer

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _InFlight:
    lane: Lane
    future: Future[Result]
    waiting: set[str] = field(default_factory=set)  # the addresses to wake when it ends; a rename adds a second


class Dispatcher:
    def __init__(self, session: Session, store: Writer, executor: Executor) -> None:
        self._session = session
        self._store = store
        self._executor = executor
        self._in_flight: dict[str, _InFlight] = {}  # by subject, which is the id of a unit or a run
        self.retries = Retries()

    @property
    def is_idle(self) -> bool:
        return not self._in_flight

    def is_in_flight(self, subject: str) -> bool:
        return subject in self._in_flight

    def start(self, accepted: Accepted | None, effect: Effect) -> float:
        """Returns the seconds that are left of its backoff, or 0 if an effect on its subject is now in flight."""
        if effect.subject in self._in_flight:
            return 0
        if delay := self.retries.delay(effect, time.monotonic()):
            return delay
        _log.debug("%s: starting %s on %s", effect.unit.address, effect.verb.name, effect.subject)
        lane, call = lane_of(effect), partial(carry_out, self._session, self._store, accepted, effect)
        self._in_flight[effect.subject] = _InFlight(lane, self._executor.act(lane, call))
        return 0

    def wake_after(self, subject: str, address: str) -> None:
        self._in_flight[subject].waiting.add(address)

    def will_wake(self, subject: str, address: str) -> bool:
        return subject in self._in_flight and address in self._in_flight[subject].waiting

    def withdraw(self, subject: str) -> bool:
        """Takes back an effect that would start something, if it still waits for a thread. Whether it did.

        To its resource that is like a crash just before the effect, which every step is built to handle.
        """
        effect = self._in_flight[subject]
        if is_withdrawn := effect.lane is Lane.START and effect.future.cancel():
            del self._in_flight[subject]
        return is_withdrawn

    def finish(self, result: Result) -> set[str]:
        """Returns the addresses that waited for it."""
        self.retries.finished(result.effect, result.error, time.monotonic(), result.is_busy)
        return self._in_flight.pop(result.effect.subject).waiting
