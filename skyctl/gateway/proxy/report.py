"""Writes the traffic report that the driver reads. An idle proxy runs no timer for it."""

import asyncio
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import monotonic

from . import rules
from .balancer import Balancer
from .files import replace


class Report:
    def __init__(self, path: Path, balancer: Balancer) -> None:
        self._path, self._balancer = path, balancer
        self._arrivals: deque[tuple[float, int]] = deque()  # when, and how many requests since the last entry
        self._new = self._recent = 0
        self._written = ""
        self._timer: asyncio.TimerHandle | None = None

    def were_ready(self) -> set[str]:
        """The backends that were ready when the last proxy crashed. They stay ready across the restart."""
        with suppress(OSError):
            rows = [line.split() for line in self._path.read_text().splitlines()]
            return {row[1] for row in rows if row[:1] == ["backend"] and row[2:3] == ["1"]}
        return set()

    def count(self) -> None:
        self._new += 1
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(0.01, self.write)

    def write(self) -> None:
        balancer = self._balancer
        balancer.forget_drained()
        self._slide()
        text = f"traffic {balancer.serial} {self._recent} {balancer.held}\n" + "".join(
            f"backend {name} {each.is_ready:d} {each.in_flight} {each.requests} {each.errors} {each.note}\n"
            for name, each in balancer.replicas.items()
        )
        if text != self._written:
            with suppress(OSError):  # a full disk must not stop the traffic. The next report tries again
                replace(self._path, text, 0o644)
                self._written = text
        if self._timer:
            self._timer.cancel()
        is_moving = self._recent or balancer.in_flight or text != self._written
        self._timer = asyncio.get_running_loop().call_later(rules.REPORT_SECONDS, self.write) if is_moving else None

    def _slide(self) -> None:
        now = monotonic()
        if self._new:
            self._arrivals.append((now, self._new))
            self._recent, self._new = self._recent + self._new, 0
        while self._arrivals and self._arrivals[0][0] <= now - rules.RECENT_WINDOW_SECONDS:
            self._recent -= self._arrivals.popleft()[1]
