"""GitHub Actions: errors and warnings as annotations, and no workflow command from anyone else's text."""

import io
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

# The runner obeys a line that starts with `::` after any white space, and `##[` anywhere, on stdout and stderr alike.
_BLANK = rb"[\x00-\x09\x0b\x0c\x0e-\x20\x80-\xff]*"
_BEFORE_LAST_BYTE_OF_COMMAND = re.compile(rb"[\r\n]" + _BLANK + rb":(?=:)|##(?=\[)")
_OPEN_LINE = re.compile(rb"[\r\n]" + _BLANK + rb"(:?)\Z")
_PLACE = re.compile(r"(?P<file>.+?)(?P<rendered> \(rendered\))?(?::(?P<line>\d+))?", re.DOTALL)
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})

_project_root = Path()


def is_on() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def set_project_root(root: Path) -> None:
    global _project_root
    _project_root = root


class Defuser:
    """Puts a backslash into whatever would start a workflow command, however the stream is cut into pieces."""

    def __init__(self) -> None:
        self._context = b"\n"

    def __call__(self, piece: bytes) -> bytes:
        text = _BEFORE_LAST_BYTE_OF_COMMAND.sub(rb"\g<0>\\", self._context + piece)
        defused = text[len(self._context) :]
        line = _OPEN_LINE.match(text, max(text.rfind(b"\n"), text.rfind(b"\r"), 0))
        self._context = b"\n" + line[1] if line else text[-2:]
        return defused


class _Guarded(io.FileIO):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._defuse = Defuser()

    def write(self, data: Any) -> int:
        _write(self.fileno(), self._defuse(bytes(data)))
        return len(data)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def guard_streams() -> None:
    """Defuses stdout and stderr. `::stop-commands::` would corrupt data on stdout, and may come late on stderr."""
    for name in ("stdout", "stderr") if is_on() else ():
        stream = getattr(sys, name)
        if stream and not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            buffer = io.BufferedWriter(_Guarded(stream.fileno()))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True))


def annotate(level: str, text: str) -> None:
    """Places `text` on a line if it starts as a Problem does. It goes to stderr, past the guard."""
    if is_on():
        properties, message = _placed(text)
        listed = ",".join(f"{key}={value.translate(_IN_PROPERTY)}" for key, value in properties.items())
        command = f"::{level} {listed}::{message.translate(_IN_MESSAGE)}\n"
        _write(sys.stderr.fileno(), command.encode(errors="backslashreplace"))


def _placed(text: str) -> tuple[dict[str, str], str]:
    for colon in re.finditer(": ", text[:4096]):  # a file's name may hold a colon too
        if (place := _PLACE.fullmatch(text[: colon.start()])) and (file := _in_repository(place["file"])):
            if place["rendered"] or not place["line"]:  # a template's lines are not those of its output
                return {"title": "skyctl", "file": file}, text
            return {"title": "skyctl", "file": file, "line": place["line"]}, text[colon.end() :]
    return {"title": "skyctl"}, text


def _in_repository(name: str) -> str | None:
    # A file on the command line keeps the name that it was given by.
    start = Path() if Path(name) in map(Path, sys.argv[1:]) else _project_root
    with suppress(OSError, ValueError, RuntimeError):
        if (file := (start / name).resolve()).is_file():
            checkouts = (folder for folder in file.parents if (folder / ".git").exists())
            top = next(checkouts, None) or Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
            return file.relative_to(top).as_posix()
    return None
