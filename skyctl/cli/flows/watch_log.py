"""What `watch` prints: a line for each event, as text on stderr or as JSON on stdout."""

import sys
import time

from skyctl.cli.flows.options import Format
from skyctl.cli.render import output
from skyctl.cli.render.progress import Lines
from skyctl.model.world import Event, World
from skyctl.responses.automation import WatchLine
from skyctl.state.store import Store

_SOON_SECONDS, _POLL_SECONDS = 0.1, 1  # how soon events are read: after its own write, and otherwise
_TROUBLE = ("FAILED", "DEGRADED", "UNKNOWN", "DRIFT", "HELD", "SYNC_FAILED", "TICK_FAILED", "OVER_BUDGET")


class WatchLog:
    def __init__(self, style: Format) -> None:
        self._style = style

    @property
    def is_terminal(self) -> bool:
        return (sys.stdout if self._style is Format.JSON else sys.stderr).isatty()

    def note(self, text: str) -> None:
        self.write(time.time(), "info", text)

    def warn(self, text: str) -> None:
        self.write(time.time(), "warning", text)

    def write(self, moment: float, level: str, message: str, address: str = "", status: str = "") -> None:
        if self._style is Format.JSON:
            line = WatchLine(time=moment, level=level, address=address or None, status=status or None, message=message)
            print(output.json_text(line) + "\n", end="", flush=True)
        else:
            label = status or ("warning:" if level == "warning" else "")
            output.note(
                "  ".join(filter(None, (output.clock(moment), address, label, message))).replace("\n", "\n    ")
            )

    def onlooker(self, store: Store) -> Lines:
        return _Events(store, self)


class _Events(Lines):
    def __init__(self, store: Store, log: WatchLog) -> None:
        super().__init__(store)
        self._log = log
        self._commits = 0

    def update(self, world: World) -> None:
        commits, now = self._store.database.commits, time.monotonic()
        if now - self._shown_at >= (_SOON_SECONDS if commits != self._commits else _POLL_SECONDS):
            self._commits, self._shown_at = commits, now
            self.catch_up()

    def _show(self, event: Event) -> None:
        level = "warning" if event.status.startswith(_TROUBLE) else "info"
        self._log.write(event.time, level, event.message, event.address, event.status)

    def _say(self, text: str, status: str = "") -> None:
        self._log.note(text)
