"""Snapshots a shallow repository to go with a workdir's snapshot, so that git and DVC work on a node.

It has HEAD's commit and the index, and of file contents only those of the paths that the workdir's snapshot holds. The
other paths are marked as a sparse checkout marks them, so they do not look deleted. Objects are stored as `objects.py`
says, and share their blobs with the workdir's snapshot wherever a file is as git has it.
"""

import hashlib
import os
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from skyctl.errors import SkyctlError
from skyctl.model.tree import Entry, Tree
from skyctl.reconcile.files.git.command import read_git
from skyctl.reconcile.files.git.objects import object_path
from skyctl.reconcile.files.snapshot import LocalFiles, Snapshot
from skyctl.spec.loading.git_index import ask_git, checkout_of
from skyctl.templates import render

_SUBMODULE = "160000"


class _Version(NamedTuple):
    """Of one path, in a commit or in the index."""

    mode: str
    id: str


class Repositories:
    """Asks git about each checkout once."""

    def __init__(self, files: LocalFiles) -> None:
        self._files = files
        self._checkouts: dict[Path, Path | None] = {}  # by folder
        self._commits: dict[Path, str] = {}  # by checkout
        self._taken: dict[Path, str] = {}  # by folder

    def has(self, folder: Path, snapshot: Snapshot) -> bool:
        """Whether the folder is in a repository. One that git ignores as a whole is no part of that around it."""
        if folder not in self._checkouts:
            checkout = checkout_of(folder)
            may_be_apart = checkout not in (None, folder) and not snapshot.is_tracked
            self._checkouts[folder] = None if may_be_apart and ask_git(folder, "check-ignore", ".")[0] else checkout
        return self._checkouts[folder] is not None

    def commit_of(self, folder: Path, snapshot: Snapshot) -> str:
        """Empty if the folder is in no repository, or that has no commit."""
        if not (self.has(folder, snapshot) and (checkout := self._checkouts[folder])):
            return ""
        if checkout not in self._commits:
            self._commits[checkout] = _head_of(checkout)
        return self._commits[checkout]

    def take(self, folder: Path, snapshot: Snapshot) -> str:
        """The name of its repository's snapshot."""
        if folder not in self._taken:
            tree, commit = self._files.trees[snapshot.name], self.commit_of(folder, snapshot)
            held = {path: entry for path, entry in tree.items() if path not in snapshot.private}
            self._taken[folder] = self._files.add(_Repository(self._files, folder, "", commit, held).tree())
        return self._taken[folder]


def _head_of(checkout: Path) -> str:
    return ask_git(checkout, "rev-parse", "--quiet", "--verify", "HEAD^{commit}")[0].strip()


class _Repository:
    """That of the workdir, or of its submodule at `within`. `held` are the snapshot's files there."""

    def __init__(self, files: LocalFiles, workdir: Path, within: str, commit: str, held: Tree) -> None:
        self._files = files
        self._workdir = workdir
        self._within = within
        self._folder = workdir / within
        self._commit = commit
        self._held = held
        self._algorithm, self._prefix = self._text("rev-parse", "--show-object-format", "--show-prefix").split("\n", 1)
        self._prefix = self._prefix.removesuffix("\n")
        self._tree: Tree = {}
        self._wanted: set[str] = set()  # the objects to copy from the checkout

    def _text(self, *arguments: str) -> str:
        return os.fsdecode(read_git(self._folder, *arguments))

    def _paths(self, *arguments: str) -> list[str]:
        return self._text(*arguments, "-z").split("\0")[:-1]

    def _put(self, path: str, data: bytes | str) -> None:
        self._tree[f".git/{path}"] = self._files.add_blob(os.fsencode(data))

    def _id_of(self, kind: str, size: int, pieces: Iterable[bytes]) -> str:
        digest = hashlib.new(self._algorithm, f"{kind} {size}\0".encode())
        for piece in pieces:
            digest.update(piece)
        return digest.hexdigest()

    def tree(self) -> Tree:
        """By paths from the folder."""
        committed = self._add_commit() if self._commit else {}
        staged = self._staged(committed)
        left_out = self._add_contents(committed, staged)
        index = {path: each for path, each in staged.items() if path not in left_out}
        index |= {path: committed[path] for path in left_out & committed.keys()}
        self._put("index", self._index(index, left_out & index.keys()))
        self._add_refs()
        self._add_excludes(index)
        self._put("config", self._config(is_partial=bool(left_out)))
        self._copy_wanted()
        for path in (path for path, each in index.items() if each.mode == _SUBMODULE):
            self._add_submodule(path)
        return self._tree

    def _add_commit(self) -> dict[str, _Version]:
        """Adds the commit, the folder's trees and those above it. Gives the folder's files."""
        root = self._text("rev-parse", f"{self._commit}^{{tree}}").strip()
        own, committed = "", {}
        self._wanted |= {self._commit, root}
        self._put("shallow", f"{self._commit}\n")
        lines = self._text("ls-tree", "-r", "-t", "-z", "--full-name", self._commit).split("\0")[:-1]
        for facts, _, path in (line.partition("\t") for line in lines):
            mode, kind, name = facts.split()
            if kind == "tree":
                self._wanted.add(name)
                own = name if f"{path}/" == self._prefix else own
            else:
                committed[path.removeprefix(self._prefix)] = _Version(mode, name)
        if self._prefix:
            # On the node the folder is the top. With its tree in place of the root's, the commit keeps its id.
            own = own or self._id_of("tree", 0, ())
            self._put(f"refs/replace/{root}", f"{own}\n")
            self._wanted.add(own)
        return committed

    def _staged(self, committed: dict[str, _Version]) -> dict[str, _Version]:
        """A path with a merge conflict has its committed version, so the conflict shows as an edit."""
        staged = {}
        for facts, _, path in (line.partition("\t") for line in self._paths("ls-files", "--stage")):
            mode, name, stage = facts.split()
            if version := _Version(mode, name) if stage == "0" else committed.get(path):
                staged[path] = version
        return staged

    def _add_contents(self, committed: dict[str, _Version], staged: dict[str, _Version]) -> set[str]:
        """Adds each version of the files that the node may see. Gives the other paths."""
        edited = self._edited()
        absent = [path for path in committed.keys() | staged.keys() if path not in self._held]
        deleted = self._files.would_hold(self._workdir, (self._within + path for path in absent))
        left_out = set()
        for path in committed.keys() | staged.keys():
            versions = {each.id for each in (committed.get(path), staged.get(path)) if each and each.mode != _SUBMODULE}
            if entry := self._held.get(path):
                entry = self._files.add_blob(os.fsencode(entry.content)) if entry.kind == "link" else entry
                present = self._id_of("blob", entry.size, self._files.read(entry.content)) if versions else ""
                if present in versions:
                    self._tree[object_path("blob", present)] = Entry("file", entry.content, entry.size)
                elif path in staged and path not in edited:  # a filter, such as Git LFS, makes it what git has
                    left_out.add(path)
                self._wanted |= versions - {present}
            elif self._within + path in deleted and path in committed and not os.path.lexists(self._folder / path):
                self._wanted |= versions
            else:
                left_out.add(path)
        return left_out - {
            path for path, each in staged.items() if each.mode == _SUBMODULE and self._holds_folder(path)
        }

    def _edited(self) -> set[str]:
        """The files that git, with its filters, finds to differ from the index. `git diff` would write the index."""
        if self._files.is_in_clone(self._folder):
            return set()
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules")
        lines = self._text("status", *options, "--", ".").split("\0")[:-1]
        return {line[3:].removeprefix(self._prefix) for line in lines if line[1] != " "}

    def _holds_folder(self, path: str) -> bool:
        return any(each.startswith(f"{path}/") for each in self._held)

    def _index(self, versions: dict[str, _Version], skipped: Iterable[str]) -> bytes:
        """It is written in a repository of its own, where none of the user's settings apply."""
        with tempfile.TemporaryDirectory(prefix="skyctl-") as name:
            scratch, lines = Path(name), (f"{mode} {blob}\t{path}" for path, (mode, blob) in versions.items())
            read_git(scratch, "init", "--quiet", "--template=", f"--object-format={self._algorithm}", is_isolated=True)
            read_git(scratch, "read-tree", "--empty", is_isolated=True)
            for option, listed in (("--index-info", lines), ("--stdin", skipped)):
                given = os.fsencode("".join(f"{line}\0" for line in listed))
                flags = ["--skip-worktree"] * (option == "--stdin")
                read_git(scratch, "update-index", "-z", *flags, option, stdin=given, is_isolated=True)
            return (scratch / ".git/index").read_bytes()

    def _add_refs(self) -> None:
        """The branch, and the commit's tags. In a clone that skyctl made, a plain tag may be skyctl's own."""
        branch = ask_git(self._folder, "symbolic-ref", "--quiet", "HEAD")[0].strip()
        self._put("HEAD", f"ref: {branch}\n" if branch else f"{self._commit}\n")
        for folder in ("refs/heads", "objects/pack"):  # git needs them, and a snapshot has no empty folders
            self._put(f"{folder}/.keep", "")
        if not self._commit:
            return
        if branch:
            self._put(branch, f"{self._commit}\n")
        shape = "--format=%(objectname) %(refname:lstrip=2) %(tag)"
        for line in self._text("for-each-ref", f"--points-at={self._commit}", shape, "refs/tags").splitlines():
            target, name, annotated_name = line.split(" ", 2)
            if not self._files.is_in_clone(self._folder) or annotated_name:
                is_renamed = self._files.is_in_clone(self._folder)
                self._put(f"refs/tags/{annotated_name if is_renamed else name}", f"{target}\n")
                self._wanted.add(target)

    def _add_excludes(self, index: dict[str, _Version]) -> None:
        """Names the files that git ignores here by rules which the node does not get."""
        if others := self._held.keys() - index.keys():
            untracked = set(self._paths("ls-files", "--others", "--exclude-standard"))
            submodules = tuple(f"{path}/" for path, each in index.items() if each.mode == _SUBMODULE)
            ignored = sorted(
                path for path in others - untracked if not path.startswith(submodules) and "\n" not in path
            )
            self._put("info/exclude", "".join("/" + re.sub(r"([][*?\\ ])", r"\\\1", path) + "\n" for path in ignored))

    def _config(self, is_partial: bool) -> str:
        return render(
            "node/git_config",
            algorithm=self._algorithm,
            origin=public_url(ask_git(self._folder, "config", "remote.origin.url")[0].strip()),
            tracks_modes=ask_git(self._folder, "config", "--type=bool", "core.fileMode")[0].strip() != "false",
            is_partial=is_partial,
            is_subfolder=bool(self._prefix),
        )

    def _copy_wanted(self) -> None:
        reply = read_git(self._folder, "cat-file", "--batch", stdin="".join(f"{id}\n" for id in self._wanted).encode())
        for name, kind, data in _objects_in(reply):
            self._tree[object_path(kind, name)] = self._files.add_blob(data)

    def _add_submodule(self, path: str) -> None:
        held = {
            each.removeprefix(f"{path}/"): entry for each, entry in self._held.items() if each.startswith(f"{path}/")
        }
        if held and (self._folder / path / ".git").exists():
            inner = _Repository(
                self._files, self._workdir, f"{self._within}{path}/", _head_of(self._folder / path), held
            )
            self._tree |= {posixpath.join(path, name): entry for name, entry in inner.tree().items()}


def _objects_in(reply: bytes) -> Iterator[tuple[str, str, bytes]]:
    """The id, the type and the content of each object that `git cat-file --batch` has printed."""
    start = 0
    while start < len(reply):
        end = reply.index(b"\n", start)
        name, kind, *size = reply[start:end].decode().split()
        if not size:
            raise SkyctlError(f"its repository lacks the object {name}", "Run `git fsck`.")
        start = end + 1 + int(size[0]) + 1
        yield name, kind, reply[end + 1 : start - 1]


def public_url(url: str) -> str:
    """Without what may be a login. Nothing for a path, or for any form that could hide one."""
    if found := re.fullmatch(r"(https?|git|ssh)://(?:(.*)@)?([\w.:\[\]-]+/[\w.~/%+-]*)(?:[?#].*)?", url):
        scheme, login, place = found.groups()
        return f"{scheme}://{'git@' * (scheme == 'ssh' and login == 'git')}{place}"
    return url if re.fullmatch(r"([\w.-]+@)?[\w.-]+:[\w.~/+-]+", url) else ""
