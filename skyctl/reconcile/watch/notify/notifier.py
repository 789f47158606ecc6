"""Tells webhooks what has happened. Each has its own cursor in state, so each gets every notice at least once."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from skyctl.backoff import Backoff
from skyctl.diagnostics.tracebacks import report_unexpected
from skyctl.reconcile.secrets.values import salted_digest
from skyctl.reconcile.session import Session
from skyctl.reconcile.watch.notify.body import body_of
from skyctl.reconcile.watch.notify.news import Cursor, cursor_at, news_in
from skyctl.spec.settings.notifications import Webhook
from skyctl.state.writer import Writer

_NOTE = "notified"
_PAUSE = 5  # between two requests to one webhook, which gathers a burst into the second
_RETRY = Backoff(_PAUSE, 300)
_GIVE_UP_AFTER = 24 * 3600  # or a body that it will never take would hold back all that follow
_RECENT = 10  # a new webhook hears of what came since the last call, as its own revision may have caused that
_BRIEF_WAIT = 0.5  # most answers come in this time, and are recorded at once


@dataclass(frozen=True, slots=True)
class _Cursors:
    by_hook: dict[str, Cursor] = field(default_factory=dict)


@dataclass
class _Batch:
    start: Cursor
    end: Cursor
    size: int
    body: bytes
    made_at: float
    failures: int = 0
    error: str = ""
    request: threading.Thread | None = None


class Notifier:
    def __init__(
        self, session: Session, log: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._session = session
        self._log = log
        self._clock = clock
        self._batches: dict[str, _Batch] = {}
        self._not_before: dict[str, float] = {}
        self._had_hooks = False
        self._called_at = time.time()

    @property
    def has_work(self) -> bool:
        return bool(self._session.project.notifications or self._had_hooks)

    def deliver(self) -> None:
        """Call this about once a second. It never waits long for a webhook. Raises LeaseLost in a displaced watch."""
        configured = self._session.project.notifications
        since, self._called_at = max(self._called_at, time.time() - _RECENT), time.time()
        if not self.has_work:
            return
        store = self._session.writer()
        hooks = {_key(hook, store.salt): (f"notifications[{index}]", hook) for index, hook in enumerate(configured)}
        saved = (store.value(_NOTE, _Cursors) or _Cursors()).by_hook
        # An edit may be what mends a webhook, so it takes over from the one that it replaces, with what is unsent.
        heirs = zip(
            [key for key in hooks if key not in saved], [key for key in saved if key not in hooks], strict=False
        )
        known = saved | {new: saved[old] for new, old in heirs}
        cursors = {key: known.get(key) or _first_cursor(store, since) for key in hooks}
        # A batch is void once its webhook is gone, or another watch has moved the cursor.
        self._batches = {key: batch for key, batch in self._batches.items() if cursors.get(key) == batch.start}
        due = [key for key in hooks if self._prepare(store, key, hooks[key][1], cursors)]
        if due or cursors != saved:
            store.put_value(_NOTE, _Cursors(cursors))  # before any request, so that a displaced watch makes none
        self._had_hooks = bool(hooks)
        requests = [self._send(hooks[key][1], self._batches[key]) for key in due]
        deadline = time.monotonic() + _BRIEF_WAIT
        for request in requests:
            request.join(max(deadline - time.monotonic(), 0))
        if done := {key: batch.end for key, batch in self._batches.items() if self._is_done(key, hooks[key][0])}:
            store.put_value(_NOTE, _Cursors(cursors | done))
            self._batches = {key: batch for key, batch in self._batches.items() if key not in done}

    def _prepare(self, store: Writer, key: str, hook: Webhook, cursors: dict[str, Cursor]) -> bool:
        """Whether a request is due. Moves the cursor past events that are not news."""
        if self._clock() < self._not_before.get(key, float("-inf")):
            return False
        if key not in self._batches:
            notices, end = news_in(store.events(after=cursors[key].after), cursors[key], hook.on)
            if not notices:
                cursors[key] = end
                return False
            body = body_of(hook.format, store.project, store.workspace, notices)
            self._batches[key] = _Batch(cursors[key], end, len(notices), body, self._clock())
        return self._batches[key].request is None

    def _send(self, hook: Webhook, batch: _Batch) -> threading.Thread:
        def send() -> None:
            try:
                from skyctl.reconcile.watch.notify.post import post  # slow to import, and most days need none of it

                batch.error = post(hook, batch.body, self._session.secrets)
            except Exception as error:  # its text may hold the URL
                batch.error = f"the request failed: {report_unexpected(error, with_message=False)}"

        batch.request = threading.Thread(target=send, name="notify", daemon=True)
        batch.request.start()
        return batch.request

    def _is_done(self, key: str, name: str) -> bool:
        batch, now = self._batches[key], self._clock()
        if batch.request is None or batch.request.is_alive():
            return False
        batch.request = None
        pause = round(_RETRY.delay(batch.failures + 1, key)) if batch.error else _PAUSE
        self._not_before[key] = now + pause
        if not batch.error:
            if batch.failures:
                self._log(f"{name} works again")
            return True
        batch.failures += 1
        if now - batch.made_at >= _GIVE_UP_AFTER:
            self._log(f"{name} was not told: {batch.error}. After a day of trying, notices dropped: {batch.size}")
            return True
        self._log(f"{name} was not told: {batch.error}. Trying again in {pause} s")
        return False


def _key(hook: Webhook, salt: str) -> str:
    return salted_digest(salt, hook.model_dump_json(include={"url", "format", "on"}, exclude_none=True))


def _first_cursor(store: Writer, since: float) -> Cursor:
    world, events = store.world(), store.events(last=1000)
    recent = [event for event in events if event.time >= since]
    after = recent[0].id - 1 if recent else max((event.id for event in events), default=0)
    moved = {event.address for event in recent}
    return cursor_at(after, (item for address, item in world.tops.items() if address not in moved))
