"""Follows a branch or a tag. Each commit gets a checkout of its own, so no plan sees two at once."""

import hashlib
import os
import shutil
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from skyctl.errors import SkyctlError
from skyctl.reconcile.files.git import lfs
from skyctl.reconcile.files.git.checkout import check_out
from skyctl.reconcile.files.git.command import git
from skyctl.reconcile.files.git.commits import commit_in
from skyctl.reconcile.files.own_files import head_of
from skyctl.reconcile.watch.cache import UNUSED_SECONDS, claim_folder, mark_used
from skyctl.reconcile.watch.follower import Checkout, Untrusted
from skyctl.spec.loading.git_index import ask_git
from skyctl.spec.loading.pointers import LFS, pointer_in
from skyctl.spec.settings.project import PROJECT_FILE

_FETCHED, _GOOD = "refs/tags/fetched", "refs/tags/good"
_POLL_TIMEOUT = 60
_ANCESTORS = 20
_MOST_PACKS = 50  # each fetch makes one


class Remote:
    def __init__(self, url: str, ref: str, path: str, signers: str | None, stop: threading.Event) -> None:
        """`signers` is a file of allowed SSH keys, or `gpg` for the keys of this user's keyring."""
        self._url = checked_url(url)
        self._ref = ref
        self._path = path
        self._signers = signers
        self._stop = stop
        name = "" if ref == "HEAD" else f" ({ref.split('/', 2)[2]})"
        self.place = self._url + name
        self._folder = claim_folder(hashlib.sha256(f"{self._url} {ref} {path}".encode()).hexdigest()[:12])
        self._repository = self._folder / "repository"
        self._lfs = self._repository / "lfs"
        for old in self._folder.iterdir():
            if old.is_dir() and old != self._repository:
                shutil.rmtree(old)
        for lock in self._repository.glob("refs/**/*.lock"):  # left by a git that was killed
            lock.unlink()
        git("init", "--quiet", "--bare", str(self._repository))
        self._listed = ""

    def _git(self, *arguments: str) -> str:
        return git("-C", str(self._repository), "-c", "gc.auto=0", "-c", "fetch.unpackLimit=1", *arguments)

    def _collect(self) -> None:
        """In the foreground, so that nothing else writes meanwhile, and with no lock file that a kill could leave."""
        settings = ["auto=6700", f"autoPackLimit={_MOST_PACKS}", "autoDetach=false", "pruneExpire=now"]
        settings += ["packRefs=false", "writeCommitGraph=false"]
        with suppress(SkyctlError):  # which is no fault of the revision
            self._git(*(part for setting in settings for part in ("-c", f"gc.{setting}")), "gc", "--auto", "--quiet")

    def wait(self, seconds: float) -> bool:
        self._stop.wait(seconds)
        return False

    def fetch(self) -> Checkout:
        mark_used(self._folder)
        listed = git("ls-remote", "--", self._url, self._ref, timeout=_POLL_TIMEOUT)
        if not listed:
            raise SkyctlError(f"there is no {self.place}", "Check --branch or --tag.")
        if listed != self._listed:
            self._git("fetch", "--quiet", "--no-tags", "--", self._url, f"+{self._ref}:{_FETCHED}")
            self._listed = listed
        return self._check_out(_FETCHED)

    def earlier(self) -> Iterator[Checkout]:
        """Where to find settings when the latest commit has none that work: the last good one, then the ones before."""
        for name in (_GOOD, _FETCHED, *(f"{_FETCHED}~{back}" for back in range(1, _ANCESTORS))):
            with suppress(SkyctlError):
                yield self._check_out(name)

    def _check_out(self, name: str) -> Checkout:
        source = commit_in(self._repository, name, self.place)
        top = self._folder / source.commit
        if not top.exists():
            if not self._is_signed(name):
                raise Untrusted(source, "it has no good signature by a key that is allowed", "Push a signed commit.")
            self._clone(source.commit, top)
        root = (top / self._path).resolve()
        if not (root.is_relative_to(top) and (root / PROJECT_FILE).is_file()):
            raise Untrusted(source, f"it has no {Path(self._path, PROJECT_FILE)}", "Check --path.")
        return Checkout(root, source, source.commit)

    def _is_signed(self, name: str) -> bool:
        if self._signers is None:
            return True
        settings = [f"gpg.ssh.allowedSignersFile={os.devnull}", "gpg.x509.program=false"]
        if self._signers != "gpg":
            settings += [f"gpg.ssh.allowedSignersFile={self._signers}", "gpg.openpgp.program=false"]
            settings.append("gpg.minTrustLevel=fully")
        for check in (("verify-commit", f"{name}^{{commit}}"), ("verify-tag", name)):
            with suppress(SkyctlError):
                self._git(*(part for setting in settings for part in ("-c", setting)), *check)
                return True
        return False

    def _clone(self, commit: str, top: Path) -> None:
        draft = self._folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        git("clone", "--quiet", "--shared", "--no-checkout", "--", str(self._repository), str(draft))
        git("-C", str(draft), "config", "lfs.storage", str(self._lfs))  # so that each commit downloads only what is new
        check_out(draft, self._url, commit)
        lfs.download(_pointers_to_load(draft / self._path))
        draft.rename(top)

    def confirm(self, checkout: Checkout, files: Collection[str], is_grave: bool) -> None:
        """A commit is always whole."""

    def keep(self, checkout: Checkout, also: Path) -> None:
        self._git("update-ref", _GOOD, _FETCHED)  # not its commit, as the signature may be a tag's
        for folder in self._folder.iterdir():
            is_used = folder == self._repository or any(root.is_relative_to(folder) for root in (checkout.root, also))
            if folder.is_dir() and not is_used:
                shutil.rmtree(folder, ignore_errors=True)
        for file in self._lfs.glob("objects/*/*/*"):
            if time.time() - file.stat().st_mtime > UNUSED_SECONDS:
                file.unlink()
        self._collect()


def _pointers_to_load(root: Path) -> list[Path]:
    """The LFS files that loading a revision may read. A snapshot downloads its own."""
    names = ask_git(root, "ls-files", "-z", "--recurse-submodules", "*.yaml", "*.yml", "*.j2")[0].split("\0")[:-1]
    files = (root / name for name in names if (root / name).is_file())
    return [file for file in files if pointer_in(head_of(str(file))) is LFS]


def checked_url(url: str) -> str:
    if url.startswith(("http://", "https://")) and "@" in url.split("/")[2]:
        raise SkyctlError("--git holds a login, which every process here could read", "Set $GIT_TOKEN instead.")
    with suppress(ValueError):
        if urlsplit(url).password:
            raise SkyctlError("--git holds a password", "Set $GIT_SSH_KEY_PATH or $GIT_TOKEN instead.")
    return url if ":" in url else os.path.abspath(url)
