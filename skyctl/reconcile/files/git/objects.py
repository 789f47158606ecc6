"""Git objects in a repository's snapshot.

A snapshot has an object's bare content, at `.git/objects/TYPE/ID`, so that a committed file is not stored twice. It
becomes a loose object only on its way to a node, uncompressed, so that its size is known before it is read.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from itertools import chain

from skyctl.model.tree import Blobs, Entry, Tree

_OBJECT = re.compile(r"((?:.*/)?\.git/objects)/(blob|tree|commit|tag)/(\w\w)(\w+)", re.DOTALL)
_BLOCK_BYTES = 0xFFFF  # the most that a stored block of a zlib stream holds
_START, _EMPTY_LAST_BLOCK = b"\x78\x01", b"\x01\x00\x00\xff\xff"
_BLOCK_HEADER, _CHECKSUM = struct.Struct("<BHH"), struct.Struct(">I")


def object_path(kind: str, name: str) -> str:
    return f".git/objects/{kind}/{name}"


class LooseObjects:
    """A repository's snapshot as git reads it: a `tree`, and its blobs."""

    def __init__(self, stored: Tree, blobs: Blobs) -> None:
        self._blobs = blobs
        self._objects: dict[str, tuple[bytes, str]] = {}  # the header of each, and the blob that follows it
        self.tree: Tree = {}
        for path, entry in stored.items():
            if found := _OBJECT.fullmatch(path):
                folder, kind, first, rest = found.groups()
                header, name = f"{kind} {entry.size}\0".encode(), f"{kind}-{entry.content}"
                self._objects[name] = header, entry.content
                self.tree[f"{folder}/{first}/{rest}"] = Entry("file", name, _stream_size(len(header) + entry.size))
            else:
                self.tree[path] = entry

    def read(self, digest: str) -> Iterator[bytes]:
        if digest not in self._objects:
            return self._blobs.read(digest)
        header, content = self._objects[digest]
        return _stream(chain([header], self._blobs.read(content)))


def _stream_size(size: int) -> int:
    blocks = -(-size // _BLOCK_BYTES)
    return len(_START) + blocks * _BLOCK_HEADER.size + size + len(_EMPTY_LAST_BLOCK) + _CHECKSUM.size


def _stream(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """zlib's own stored blocks have no promised size."""
    checksum, held = zlib.adler32(b""), b""
    yield _START
    for piece in pieces:
        checksum, held = zlib.adler32(piece, checksum), held + piece
        whole = len(held) - len(held) % _BLOCK_BYTES
        yield from (_block(held[start : start + _BLOCK_BYTES]) for start in range(0, whole, _BLOCK_BYTES))
        held = held[whole:]
    yield (_block(held) if held else b"") + _EMPTY_LAST_BLOCK + _CHECKSUM.pack(checksum)


def _block(data: bytes) -> bytes:
    return _BLOCK_HEADER.pack(0, len(data), len(data) ^ 0xFFFF) + data
