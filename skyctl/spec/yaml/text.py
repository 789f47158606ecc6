"""Reads a file as UTF-8 text, with or without a byte-order mark and with any line ends."""

import re
from pathlib import Path

from skyctl.errors import Problem, Rejected
from skyctl.spec import limits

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
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(error.object, error.start, label) from None
    if "\0" in text:  # no text file holds one, but UTF-16 without a mark is full of them and may still decode
        raise _not_utf8(data, data.index(0), label)
    return text


def _not_utf8(data: bytes, offset: int, label: str) -> Rejected:
    cause = f"is not UTF-8 text (byte 0x{data[offset]:02x}), so it was saved in another encoding"
    return Rejected([Problem(label, data.count(b"\n", 0, offset) + 1, cause, "Save it as UTF-8.")])
