"""What a sync needs of the place that it follows."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from skyctl.errors import SkyctlError
from skyctl.model.sync import Source


class Unsettled(SkyctlError):
    """The files may be half written. They are read again shortly."""


class Restless(Unsettled):
    """A file keeps changing, so waiting will not help."""


class Untrusted(SkyctlError):
    def __init__(self, source: Source, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.source = source


@dataclass(frozen=True)
class Checkout:
    root: Path
    source: Source
    stamp: object  # equal while the files are


class Follower(Protocol):
    place: str

    def wait(self, seconds: float) -> bool:
        """Returns early, with True, when it hears of a change."""

    def fetch(self) -> Checkout: ...

    def confirm(self, checkout: Checkout, files: Collection[str], is_grave: bool) -> None:
        """Raises Unsettled unless these files, which were read from it, were whole. A grave finding takes longer."""

    def keep(self, checkout: Checkout, also: Path) -> None:
        """Marks `checkout` as the last good one. Any folder but its own and `also` may now be removed."""
