"""Saves the traceback of an unexpected exception, in a file that only this user can read.

A file is named after the exception's type and the lines that it passed through. A fault that repeats therefore keeps
one file and one message, and cannot push the others out.
"""

import hashlib
import logging
import os
import platform
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

from skyctl import __version__
from skyctl.diagnostics.masking import masked
from skyctl.home import skyctl_home

MOST_FILES = 50
MOST_CHARACTERS = 64_000
_LONGEST_SUMMARY = 500

_log = logging.getLogger(__name__)


def report_unexpected(error: BaseException, *, with_message: bool = True) -> str:
    """Saves and logs the traceback, and returns a phrase for the user that names its file.

    Pass `with_message=False` if the exception may quote a credential that `masking` has not been told of.
    """
    what = type(error).__name__
    if with_message:
        what = masked("".join(traceback.format_exception_only(error))).strip().partition("\n")[0][:_LONGEST_SUMMARY]
    return f"unexpected {what} ({save_traceback(error, with_message=with_message)})"


def save_traceback(error: BaseException, *, with_message: bool = True) -> str:
    """As `report_unexpected`, but the phrase says only where the traceback is."""
    text = masked("".join(traceback.format_exception(error)) if with_message else _without_messages(error))
    _log.debug("unexpected exception\n%s", text.rstrip())
    try:
        return f"traceback in {_save(_file_name(error), text)}"
    except OSError as failure:
        return f"its traceback could not be saved: {failure.strerror}; --debug prints it"


def _without_messages(error: BaseException) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{type(error).__name__}\n"


def _file_name(error: BaseException) -> str:
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return f"{type(error).__name__}-{hashlib.sha256(ascii(lines).encode()).hexdigest()[:10]}.txt"


def _save(name: str, text: str) -> Path:
    folder = skyctl_home() / "tracebacks"
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS // 2]}\n[shortened]\n{text[-MOST_CHARACTERS // 2 :]}"
    versions = f"skyctl {__version__}, Python {platform.python_version()}, {platform.system()}"
    descriptor, temporary = tempfile.mkstemp(dir=folder)  # with mode 0600
    try:
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S %z')}, {versions}\n\n{text}")
        os.replace(temporary, folder / name)
    finally:
        Path(temporary).unlink(missing_ok=True)
    with suppress(FileNotFoundError):  # another process is removing old files too
        others = sorted(set(folder.iterdir()) - {folder / name}, key=lambda path: path.stat().st_mtime, reverse=True)
        for old in others[MOST_FILES - 1 :]:
            old.unlink()
    return folder / name
