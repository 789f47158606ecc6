"""What every view of a field's difference shares: its order, its mark and the spelling of its values."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from skyctl.model.change import FieldDiff

SCRIPTS = ("setup", "run")
_FIRST = ("depends_on", "runs_on", "num_nodes", "resources", "workdir", "file_mounts", "envs", "secrets", "matrix")
_PLACES = {section: place for place, section in enumerate((*_FIRST, "", *SCRIPTS))}
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def place_of(path: str) -> int:
    """In the order that a manifest is read."""
    return _PLACES.get(path.partition(".")[0], _PLACES[""])


def mark_of(diff: FieldDiff) -> str:
    return "+" if diff.before is None else "-" if diff.after is None else "~"


def is_script(diff: FieldDiff) -> bool:
    sides = (diff.before or "", diff.after or "")
    return all(isinstance(side, str) for side in sides) and any("\n" in side.rstrip("\n") for side in sides)


def value_text(value: Any) -> str:
    return value if isinstance(value, str) and value.startswith("(secret") else _to_json(value)


def script_lines(diff: FieldDiff) -> Iterator[tuple[str, str]]:
    """Each with its mark."""
    sides: tuple[str | None, ...] = diff.before, diff.after
    old, new = (text.removesuffix("\n").split("\n") if text else [] for text in sides)
    if old == new:
        yield " ", "(only its last line end differs)"
    # Its first two lines name the files, and the third starts the first hunk.
    for line in list(difflib.unified_diff(old, new, n=2, lineterm=""))[3:]:
        yield (" ", "...") if line.startswith("@@") else (line[0], line[1:])
