"""Reads which commit a folder holds."""

import os
from pathlib import Path

from skyctl.errors import SkyctlError
from skyctl.home import skyctl_home
from skyctl.model.sync import Source
from skyctl.reconcile.files.git.command import git
from skyctl.reconcile.files.own_files import has_state_name, head_of, is_empty_log, is_saved_output, is_state_or_plan
from skyctl.spec.loading.git_index import ask_git, checkout_of, read_index
from skyctl.spec.settings.project import PROJECT_FILE


def source_of(root: Path) -> Source:
    if not (checkout := checkout_of(root)):
        return Source(str(root))
    # The options override settings that would hide an untracked manifest.
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
    listing, error = ask_git(root, "status", *options, "--", ".")
    # A commit says nothing about a project that lies wholly in an ignored folder.
    if error or (ask_git(root, "check-ignore", PROJECT_FILE)[0] and not read_index(root).tracked):
        return Source(str(root))
    edits = (line for line in listing.split("\0")[:-1] if line[:2] != "??" or not _is_own(checkout / line[3:]))
    try:
        return commit_in(root, "HEAD", str(root), is_edited=any(edits))
    except SkyctlError:  # it has no commit yet
        return Source(str(root))


def _is_own(path: Path) -> bool:
    file = str(path)
    # Closing a handle to a database that this process has open would drop its locks.
    is_open_database = file.endswith(("-wal", "-shm")) or os.path.exists(f"{file}-shm")
    if is_open_database or has_state_name(path.name) or path.is_relative_to(skyctl_home()):
        return True
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    head = head_of(file)
    return is_state_or_plan(file, head) or is_saved_output(head) or is_empty_log(file, len(head))


def commit_in(repository: Path, name: str, place: str, is_edited: bool = False) -> Source:
    shown = git("-C", str(repository), "log", "-1", "--no-show-signature", "--format=%H%x00%an <%ae>%x00%s", name, "--")
    commit, author, subject = shown.rstrip("\n").split("\0")
    return Source(place, commit, author[:200], subject[:200], is_edited)
