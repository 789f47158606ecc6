"""What `apply` shows while it drives: a live table on a terminal, and a line for each event in a pipe."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from skyctl.cli.render import output
from skyctl.diagnostics import debug_log
from skyctl.model.kind import Kind, kind_of
from skyctl.model.member import top_of
from skyctl.model.resource import Wait
from skyctl.model.words import age_text
from skyctl.model.world import WHOLE, Event, World
from skyctl.state.store import Store

if TYPE_CHECKING:
    from rich.live import Live

_REFRESH_SECONDS = 0.1
_LIVE_ROWS = 15
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_AT_REST = (
    "SUCCEEDED",
    "FAILED",
    "CANCELLED",
    "UP",
    "READY",
    "STOPPED",
    "DELETED",
    "RECOVERING",
    "UNKNOWN",
    "DEGRADED",
)
_TRIAL_NEWS = ("SUCCEEDED", "FAILED", "RECOVERING", "UNKNOWN")


class Lines:
    def __init__(self, store: Store, covers: Callable[[str], bool] = lambda _: True) -> None:
        self._store = store
        self._covers = covers
        self._seen = max((event.id for event in store.events(last=1)), default=0)
        self._shown_at = 0.0
        self._holder = ""
        self._width = 0
        self._world: World | None = None

    def update(self, world: World) -> None:
        if time.monotonic() - self._shown_at >= _REFRESH_SECONDS:
            self._shown_at = time.monotonic()
            if world is not self._world:  # a scan of every address is too slow for each refresh
                self._world = world
                self._widen(world.resources)
            self.catch_up()
            self._draw(world)

    def catch_up(self) -> None:
        events = self._store.events(after=self._seen)
        self._widen(event.address for event in events)
        for event in events:
            self._seen = event.id
            # A sweep has too many trials to show each step of each.
            is_detail = event.address.count("/") > 1 and kind_of(event.address) is Kind.JOB
            is_own = event.address == WHOLE or self._covers(top_of(event.address))
            if is_own and (not is_detail or event.status.startswith(_TRIAL_NEWS)):
                self._show(event)

    def following(self, holder: str) -> None:
        if holder != self._holder:
            self._holder = holder
            self._say(f"Another skyctl is driving ({holder}). Following it, and taking over if it stops.")

    def note(self, text: str) -> None:
        self._say(text)

    def _widen(self, addresses: Iterable[str]) -> None:
        """The column never narrows, as a deleted resource leaves the world before its last event is shown."""
        self._width = min(max([self._width, *map(len, addresses)]), 40)

    def _show(self, event: Event) -> None:
        self._say(output.event_line(event.time, event.address, self._width, event.status, event.message), event.status)

    def _say(self, text: str, status: str = "") -> None:
        output.note(text)

    def _draw(self, world: World) -> None:
        """A pipe gets the events alone."""


class _Table(Lines):
    def __init__(self, store: Store, covers: Callable[[str], bool], live: "Live") -> None:
        super().__init__(store, covers)
        self._live = live

    def _show(self, event: Event) -> None:
        if event.status.startswith(_AT_REST):
            super()._show(event)

    def _say(self, text: str, status: str = "") -> None:
        from rich.text import Text

        line = Text(output.inert(text))
        line.highlight_words([status] if status else [], output.status_colour(status) or "")
        self._live.console.print(line)

    def _draw(self, world: World) -> None:
        from rich.table import Table
        from rich.text import Text

        now = time.time()
        busy = [item for key, item in world.tops.items() if item.wait is not Wait.NOTHING and self._covers(key)]
        busy.sort(key=lambda item: (item.wait is Wait.DEPENDENCY, item.address))
        table = Table.grid(padding=(0, 2))
        for item in busy[:_LIVE_ROWS]:
            spinner = _SPINNER[int(now * 10) % len(_SPINNER)] if item.wait in (Wait.DRIVER, Wait.NODES) else " "
            age = age_text(now - item.progress.changed_at) if item.is_current else ""
            status = Text(item.status, output.status_colour(item.status) or "")
            message = Text(output.inert(item.progress.message), "dim", no_wrap=True, overflow="ellipsis")
            table.add_row(spinner, item.address, status, age, message)
        if len(busy) > _LIVE_ROWS:
            table.add_row("", f"and {len(busy) - _LIVE_ROWS:,} more")
        self._live.update(table, refresh=True)


@contextmanager
def showing_progress(store: Store, covers: Callable[[str], bool]) -> Iterator[Lines]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb" or debug_log.is_enabled():
        yield (lines := Lines(store, covers))
        lines.catch_up()
        return
    from rich.console import Console
    from rich.live import Live

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield (table := _Table(store, covers, live))
        table.catch_up()
