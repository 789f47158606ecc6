"""Follows a folder, without taking a half-saved file or a checkout in progress for a revision."""

import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from watchfiles import Change, watch

from skyctl.diagnostics.tracebacks import report_unexpected
from skyctl.home import skyctl_home
from skyctl.model.words import listed
from skyctl.reconcile.files.git.commits import source_of
from skyctl.reconcile.files.own_files import has_state_name, output_files
from skyctl.reconcile.files.paths import repository_of
from skyctl.reconcile.files.snapshot import IGNORE_IT
from skyctl.reconcile.watch.follower import Checkout, Restless, Unsettled
from skyctl.reconcile.watch.restless import Streak, after_change
from skyctl.spec.loading.ignore import Ignored

_QUIET_MS, _LONGEST_BURST_MS = 80, 400
_GRAVE_QUIET_SECONDS = 3  # before a delete or an error is believed
_GIT_AT_WORK = ("index.lock", "rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_MANIFESTS = (".yaml", ".yml", ".j2")
_SQLITE_LOGS = ("-wal", "-shm")  # a state file may lie among the manifests, and each sync writes to it


class Folder:
    def __init__(self, root: Path, stop: threading.Event, warn: Callable[[str], None]) -> None:
        self.place = str(root)
        self._root = root
        self._home = f"{skyctl_home()}/"
        self._outputs = output_files()
        self._ignored = Ignored.in_project(root)
        self._planned: Collection[str] = ()  # the files that the last plan read
        self._folders: set[str] = set()  # of those files
        self._named: set[str] = set()  # of those that were read though git ignores them
        self._streaks: dict[str, Streak] = {}
        self._open_since: dict[str, float] = {}  # the file that was last found open for writing
        self._heard = threading.Event()
        self._changed: dict[str, float] = {}  # and when, since the last revision that was whole
        self._read: set[str] = set()  # by that revision
        self._doubted: tuple[set[str], float] | None = None  # a grave finding's missing files, and since when
        self._began = 0.0
        self._count = 0
        self._stamp: object = 0
        self._is_deaf = False
        listening = threading.Event()
        threading.Thread(target=self._listen, args=(stop, listening, warn), name="folder", daemon=True).start()
        listening.wait()

    def _listen(self, stop: threading.Event, listening: threading.Event, warn: Callable[[str], None]) -> None:
        def matters(_: Change, path: str) -> bool:
            listening.set()  # `watch` yields nothing for as long as changes that do not matter keep coming
            return self._matters(path)

        try:
            for changes in watch(
                self._root,
                watch_filter=matters,
                step=_QUIET_MS,
                debounce=_LONGEST_BURST_MS,
                stop_event=stop,
                rust_timeout=200,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                listening.set()
                if changes:
                    now = time.monotonic()
                    self._changed = self._changed | {path: now for _, path in changes}
                    streaks = {path: streak for path, streak in self._streaks.items() if not streak.is_over(now)}
                    self._streaks = streaks | {path: after_change(streaks.get(path), path, now) for _, path in changes}
                    self._count += 1
                    self._heard.set()
        except Exception as error:
            self._is_deaf = True
            why = error if isinstance(error, OSError) else report_unexpected(error)
            warn(f"changes to {self._root} cannot be heard, so it is read at each --interval: {why}")
        listening.set()

    def _matters(self, path: str) -> bool:
        if "/.git/" in path:
            return path.endswith(("/.git/logs/HEAD", "/.git/index", "/.git/info/exclude"))
        if path in self._planned:
            return True
        if path.startswith(self._home) or path.endswith(_SQLITE_LOGS) or "/__pycache__" in path:
            return False
        folder, name = os.path.split(path)
        if has_state_name(name) or (folder not in self._named and self._is_ignored(path)):
            return False
        with suppress(OSError):
            if ((found := os.stat(path)).st_dev, found.st_ino) in self._outputs:
                return False
        # One with no suffix may be a folder. Others, like logs, count only beside what a snapshot holds.
        return name.endswith((*_MANIFESTS, ".py", "ignore")) or "." not in name or folder in self._folders

    def _is_ignored(self, path: str) -> bool:
        inside = path[len(self.place) + 1 :]
        if not inside or f"{inside}/" in self._ignored.tracked:
            return False
        return inside in self._ignored or (os.path.isdir(path) and f"{inside}/" in self._ignored)

    def wait(self, seconds: float) -> bool:
        return self._heard.wait(seconds)

    def fetch(self) -> Checkout:
        self._heard.clear()
        self._began = time.time()
        stamp = time.monotonic() if self._is_deaf else self._count
        self._check_git()
        if stamp != self._stamp:  # the rules, or what git tracks, may have changed
            self._ignored, self._stamp = Ignored.in_project(self._root), stamp
        return Checkout(self._root, source_of(self._root), stamp)

    def confirm(self, checkout: Checkout, files: Collection[str], is_grave: bool) -> None:
        self._check_git()
        if files and files != self._planned:
            self._planned, self._folders = set(files), set(map(os.path.dirname, files))
            inside = (path for path in files if path.startswith(f"{self.place}/"))
            self._named = {os.path.dirname(path) for path in inside if path[len(self.place) + 1 :] in self._ignored}
        changed = {path: at for path, at in self._changed.items() if path in files or path.endswith(_MANIFESTS)}
        self._check_still(files, changed)
        # An editor may empty or remove a file just before it writes the new one.
        is_grave |= any(os.path.isfile(path) and not os.path.getsize(path) for path in changed)
        missing = {path for path in self._read.difference(files) if not os.path.lexists(path)}
        # The finding itself must last, as a file that goes with its folder is never heard of.
        if not (files and (is_grave or missing)):
            self._doubted = None
        elif not self._doubted or self._doubted[0] != missing:
            self._doubted = missing, time.monotonic()
        latest = max((*changed.values(), self._doubted[1] if self._doubted else 0))
        if (is_grave or missing) and (self._heard.is_set() or time.monotonic() - latest < _GRAVE_QUIET_SECONDS):
            raise Unsettled("its files are still changing")
        self._doubted = None
        self._changed = {path: at for path, at in self._changed.items() if changed.get(path, at) != at}
        self._read = set(files) or self._read

    def _check_still(self, files: Collection[str], changed: Collection[str]) -> None:
        now, held = time.monotonic(), _being_written({*files, *changed})
        self._open_since = {held: self._open_since.get(held, now)} if held else {}
        moving = {path: streak for path, streak in self._streaks.items() if path in files and streak.may_go_on(now)}
        restless = [path for path, streak in moving.items() if streak.is_restless]
        if held and now - self._open_since[held] >= _GRAVE_QUIET_SECONDS and not held.endswith(_MANIFESTS):
            restless.append(held)
        if restless:
            names = listed(sorted({os.path.relpath(path, self._root) for path in restless}))
            raise Restless(f"{names} is still being written, so no snapshot of it would last", IGNORE_IT)
        if busy := held or min(moving, default="") or self._touched_since_fetch(files):
            raise Unsettled(f"{os.path.relpath(busy, self._root)} is being written", IGNORE_IT)

    def _touched_since_fetch(self, files: Collection[str]) -> str:
        for path in files:
            try:
                if self._began <= os.stat(path).st_ctime <= time.time():
                    return path
            except FileNotFoundError:
                return path
        return ""

    def keep(self, checkout: Checkout, also: Path) -> None:
        """The folder is the user's."""

    def _check_git(self) -> None:
        folder = repository_of(self._root) / ".git"
        with suppress(OSError):  # in a worktree it is a file that names the folder
            folder = folder.parent / folder.read_text().removeprefix("gitdir:").strip()
        if sign := next((name for name in _GIT_AT_WORK if os.path.lexists(folder / name)), None):
            raise Unsettled(f"git is in the middle of something, as {folder / sign} shows", "Finish or abort that.")


def _being_written(paths: Collection[str]) -> str:
    """One that some process has open for writing. Only Linux tells."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError), os.scandir(process / "fd") as handles:
            for handle in handles:
                with suppress(OSError):
                    # A link's own mode says how its file was opened.
                    if (path := os.readlink(handle)) in paths and handle.stat(follow_symlinks=False).st_mode & 0o200:
                        return path
    return ""
