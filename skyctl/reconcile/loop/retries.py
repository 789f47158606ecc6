"""Spaces out an effect that failed, or that has to be repeated."""

from dataclasses import dataclass

from skyctl.backoff import Backoff
from skyctl.reconcile.kinds.shared.step import Effect, Verb

_FIRST_DELAY, _LONGEST_DELAY, _LONGEST_DELAY_WHILE_BUSY = 0.25, 30, 2
_FAILURES_BEFORE_GIVING_UP = 4


@dataclass(slots=True)
class _Record:
    verb: Verb
    tries: int = 0
    failures: int = 0
    not_before: float = 0
    error: str = ""


class Retries:
    def __init__(self) -> None:
        self._last: dict[str, _Record] = {}

    def _matching(self, effect: Effect) -> _Record | None:
        record = self._last.get(effect.subject) or self._last.get(effect.unit.address)
        return record if record and record.verb is effect.verb else None

    def finished(self, effect: Effect, error: str, now: float, is_busy: bool = False) -> None:
        record = self._last[effect.subject] = self._matching(effect) or _Record(effect.verb)
        # A create that is declined is tried again with another unit, which inherits the count.
        self._last.pop(effect.unit.address, None)
        if error and effect.verb in (Verb.CREATE, Verb.MAKE_BUCKET):
            self._last[effect.unit.address] = record
        record.tries += 1
        record.failures = record.failures + 1 if error and not is_busy else 0
        record.error = error
        backoff = Backoff(_FIRST_DELAY, _LONGEST_DELAY_WHILE_BUSY if is_busy else _LONGEST_DELAY)
        record.not_before = now + backoff.delay(record.tries, effect.subject)

    def forget(self, subject: str) -> None:
        self._last.pop(subject, None)

    def delay(self, effect: Effect, now: float) -> float:
        """The seconds until the effect may be tried, or 0."""
        record = self._matching(effect)
        return max(record.not_before - now, 0) if record else 0

    def trouble(self, effect: Effect) -> tuple[str, bool]:
        """The last error, and whether it has lasted long enough to need a person. Trying goes on either way."""
        record = self._matching(effect)
        return (record.error, record.failures >= _FAILURES_BEFORE_GIVING_UP) if record else ("", False)
