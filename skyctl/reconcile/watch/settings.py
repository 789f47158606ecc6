"""Takes a changed skyctl.yaml into a `watch` that is running.

`suspend` does not hold this back: a lower budget or a role taken away must count at once, and an `apply` by hand may
need a provider that it has added. What `vars` and `defaults` do to a resource is held, as any change to it is.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from skyctl.errors import SkyctlError
from skyctl.reconcile.session import Session
from skyctl.reconcile.watch.guard import Guard
from skyctl.spec.settings.project import PROJECT_FILE, Project, load_project


def read_again(old: Project, root: Path) -> Project:
    new = replace(load_project(root, old.workspace), state_base=old.state_base)
    if (new.name, new.state_location) != (old.name, old.state_location):
        fix = "If that is meant, move the state there and restart `watch`."
        raise SkyctlError(f"{PROJECT_FILE} now names another project or state", fix)
    return new


class SettingsReader:
    """With no sync, what others apply may still need the providers that they have added."""

    def __init__(self, session: Session, warn: Callable[[str], None]) -> None:
        self._session = session
        self._warn = warn
        self.successor: Project | None = None

    def run(self, stop: threading.Event) -> None:
        old, seen = self._session.project, None
        guard = Guard(f"reading {PROJECT_FILE}", self._warn, stop)
        while not (stop.wait(0.5) or self.successor):
            with guard.attempt():  # the last good settings stay
                if seen == (seen := (old.root / PROJECT_FILE).stat().st_mtime_ns):
                    continue
                new = read_again(old, old.root)
                if new.connects_like(old):
                    self._session.project = new
                else:
                    _ = Session(new).providers
                    self.successor = new
