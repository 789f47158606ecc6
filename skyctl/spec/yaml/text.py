"""Turns a file into text, however an editor saved it."""

import codecs
import re
from pathlib import Path

from skyctl.errors import Problem, Rejected
from skyctl.spec import limits

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONFLICT = re.compile(r"^(?:<{7}|>{7})(?: |$)", re.MULTILINE)


def read_text(path: str | Path, label: str) -> str:
    """The file's text with Unix line ends. `label` names it in errors."""
    try:
        data = _read_bytes(path)
    except OSError as error:
        raise Rejected([Problem(label, 0, f"cannot be read: {error.strerror}", "Check the path.")]) from None
    if len(data) > limits.FILE_BYTES:
        cause = f"is larger than the limit of {limits.FILE_BYTES // limits.MIB} MiB for one file"
        raise Rejected([Problem(label, 0, cause, "Split it, or list it under `exclude` in skyctl.yaml.")])
    text = _decode(data, label).replace("\r\n", "\n").replace("\r", "\n")
    if ("<<<<<<<" in text or ">>>>>>>" in text) and (marker := _CONFLICT.search(text)):
        line = text.count("\n", 0, marker.start()) + 1
        raise Rejected([Problem(label, line, "has a merge-conflict marker", "Finish resolving the merge.")])
    # A script at the end of the file must not depend on whether the editor adds a last line end.
    return text if text.endswith("\n") else text + "\n"


def _read_bytes(path: str | Path) -> bytes:
    """Stops soon after the limit, since a pipe or a device has no size to ask for."""
    data = bytearray()
    with open(path, "rb", buffering=0) as file:
        while len(data) <= limits.FILE_BYTES and (piece := file.read(16 * 1024)):
            data += piece
    return bytes(data)


def _decode(data: bytes, label: str) -> str:
    encoding = _encoding(data)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        cause = f"is not {encoding.upper()} text (byte 0x{data[error.start]:02x}), so it was saved in another encoding"
        raise Rejected([Problem(label, line, cause, "Save it as UTF-8.")]) from None


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # YAML starts with an ASCII character, so a zero byte beside it gives away UTF-16 with no mark.
    if data[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if data[1:2] == b"\0" else "utf-8"
