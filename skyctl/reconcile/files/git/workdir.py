"""A git `workdir`: pinned to a commit and snapshotted when planned, so that nodes need neither git nor a token."""

import os
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from skyctl.errors import SkyctlError
from skyctl.reconcile.files.git.checkout import check_out
from skyctl.reconcile.files.git.command import git
from skyctl.reconcile.files.paths import repository_of
from skyctl.reconcile.files.snapshot import LocalFiles, Snapshot
from skyctl.spec.models.mounts import GitSource
from skyctl.spec.settings.project import PROJECT_FILE

_FETCHED = "refs/fetched"  # a fetch into a ref brings the commit's tags along


class Pinned(NamedTuple):
    commit: str
    snapshot: Snapshot
    clone: Path


class GitSources:
    def __init__(self, files: LocalFiles, cleanup: ExitStack) -> None:
        self._files = files
        self._cleanup = cleanup
        self._commits: dict[tuple[str, str], str | None] = {}
        self._fetched: dict[tuple[str, str], Pinned] = {}

    def pin(self, source: GitSource, root: Path, known: str) -> Pinned | None:
        """The commit that `ref` names now, and its snapshot. None if that is `known`, which is not fetched again."""
        key = self._looked_up(source, root)
        return None if known and known.startswith(self._commits[key] or key[1].lower()) else self.fetch(source, root)

    def fetch(self, source: GitSource, root: Path) -> Pinned:
        if (key := self._looked_up(source, root)) not in self._fetched:
            self._fetched[key] = self._fetch(*key, root, is_named=self._commits[key] is not None)
        return self._fetched[key]

    def _looked_up(self, source: GitSource, root: Path) -> tuple[str, str]:
        """Its URL and its ref."""
        url = str(root / os.path.expanduser(source.url)) if ":" not in source.url else source.url
        if (key := (url, source.ref or "HEAD")) not in self._commits:
            self._commits[key] = _look_up(*key)
        return key

    def _fetch(self, url: str, ref: str, root: Path, is_named: bool) -> Pinned:
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="skyctl-"))).resolve()
        git("init", "--quiet", str(folder))
        # Not every server hands out a commit by its id, so that takes the whole history.
        what = (
            ("--depth=1", "--", url, f"{ref}:{_FETCHED}")
            if is_named
            else ("--tags", "--", url, "+refs/heads/*:refs/remotes/o/*")
        )
        git("-C", str(folder), "fetch", "--quiet", *what)
        check_out(folder, url, _FETCHED if is_named else ref)
        self._files.add_clone(folder)
        repository = repository_of(root)
        if (folder / root.relative_to(repository) / PROJECT_FILE).exists():  # it is this project's own repository
            self._files.leave_out_of_copy(repository, folder)
        if not os.path.lexists(rules := folder / ".skyignore"):
            rules.write_text("/.skyignore\n")  # sets .gitignore aside: a committed file belongs, even if it matches
        return Pinned(git("-C", str(folder), "rev-parse", "HEAD").strip(), self._files.take_to_store(folder), folder)


def _look_up(url: str, ref: str) -> str | None:
    """The commit of a branch or a tag. None if `ref` is itself a commit."""
    if re.fullmatch(r"[0-9a-fA-F]{40}", ref):
        return None
    lines = git("ls-remote", "--", url, ref, f"{ref}^{{}}").splitlines()
    found = {name: commit for commit, name in (line.split("\t") for line in lines)}
    for name in (f"{ref}^{{}}", ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if name in found:
            return found[name]
    if re.fullmatch(r"[0-9a-fA-F]{7,39}", ref):
        return None
    raise SkyctlError(f"{url} has no branch or tag `{ref}`", "Check `ref`.")
