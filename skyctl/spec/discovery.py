"""Finds the files of a project that may hold manifests."""

import os
from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from skyctl.errors import Problem, Rejected
from skyctl.spec.project import PROJECT_FILE

_NOT_SOURCES = frozenset({"node_modules", "__pycache__"})


def discover(root: Path, include: Sequence[str], exclude: Sequence[str] = ()) -> list[str]:
    """Sorted paths from `root`. A folder that cannot be listed is an error, or its manifests would look removed."""
    wanted = GitIgnoreSpec.from_lines("/" + pattern.removeprefix("./").lstrip("/") for pattern in include)
    unwanted = GitIgnoreSpec.from_lines(
        pattern.removeprefix(".") if pattern[:2] == "./" else pattern for pattern in exclude
    )
    found: list[str] = []
    pending = [""]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(root / folder))
        except OSError as error:
            fix = f"Fix its permissions, or list it under `exclude` in {PROJECT_FILE}."
            raise Rejected([Problem(folder or ".", 0, f"cannot be listed: {error.strerror}", fix)]) from None
        if folder and any(entry.name in (PROJECT_FILE, "pyvenv.cfg", "conda-meta") for entry in entries):
            continue
        for entry in entries:
            path = folder + entry.name
            if entry.name.startswith(".") or entry.name in _NOT_SOURCES or path in ("state", PROJECT_FILE):
                continue
            if entry.is_dir(follow_symlinks=False):
                if not unwanted.match_file(path + "/"):
                    pending.append(path + "/")
            elif (entry.is_file() or not os.path.exists(entry)) and wanted.match_file(path):
                found += [] if unwanted.match_file(path) else [path]
    return sorted(found)
