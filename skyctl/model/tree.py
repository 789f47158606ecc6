"""A snapshot's list of files. It and the files are blobs, named by their SHA-256."""

import hashlib
import json
from collections.abc import Iterator
from typing import Literal, NamedTuple, Protocol


class Entry(NamedTuple):
    kind: Literal["file", "executable", "link"]
    content: str  # a blob's name, or a link's target
    size: int


# By path. A snapshot of one file has one entry, whose path is empty.
Tree = dict[str, Entry]


class Blobs(Protocol):
    def read(self, digest: str) -> Iterator[bytes]:
        """The blob in pieces. Raises SkyctlError, at the latest after the last piece, if they do not match its name."""


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def encode_tree(tree: Tree) -> bytes:
    return json.dumps(tree, sort_keys=True, separators=(",", ":")).encode()


def read_tree(blobs: Blobs, digest: str) -> Tree:
    return {path: Entry(*entry) for path, entry in json.loads(b"".join(blobs.read(digest))).items()}


def blobs_in(tree: Tree) -> set[str]:
    return {entry.content for entry in tree.values() if entry.kind != "link"}
