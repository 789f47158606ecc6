"""Recognizes, by their first bytes, the placeholders that a git filter leaves in place of real files."""

import re
from dataclasses import dataclass

LONGEST = 1024  # the most bytes that an LFS pointer may have
_LFS = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n"
    rb"(?:ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize (\d+)\s*"
)


@dataclass(frozen=True)
class Pointer:
    what: str
    fix: str


LFS = Pointer("a Git LFS pointer", "Install git-lfs, and run `git lfs install` and `git lfs pull`.")
ANNEX = Pointer("a git-annex link to content that is not here", "Run `git annex get`.")
_CRYPT = Pointer("still encrypted by git-crypt", "Run `git-crypt unlock`.")


def pointer_in(head: bytes) -> Pointer | None:
    if lfs_size(head) is not None:
        return LFS
    if re.fullmatch(rb"/annex/objects/\S+--\S+\s*", head):
        return ANNEX
    return _CRYPT if head.startswith(b"\0GITCRYPT\0") else None


def lfs_size(head: bytes) -> int | None:
    """The size of the file that an LFS pointer stands for."""
    pointer = _LFS.fullmatch(head)
    return int(pointer[1]) if pointer else None
