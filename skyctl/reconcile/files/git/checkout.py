"""Checks a commit out, with its submodules, in a clone that skyctl made."""

import os
from pathlib import Path

from skyctl.reconcile.files.git.command import git

# LFS files stay pointers until something needs them, whether or not this machine has git-lfs and its hooks.
_SETTINGS = (
    "filter.lfs.process=",
    "filter.lfs.smudge=",
    "filter.lfs.clean=",
    "filter.lfs.required=false",
    f"core.hooksPath={os.devnull}",
)


def check_out(clone: Path, url: str, commit: str) -> None:
    """Submodules and Git LFS find their servers from `url`."""
    options = ["-C", str(clone), *(part for setting in _SETTINGS for part in ("-c", setting))]
    git(*options, "config", "--", "remote.origin.url", url)
    git(*options, "checkout", "--quiet", "--detach", commit)
    if (clone / ".gitmodules").exists():
        git(*options, "submodule", "--quiet", "update", "--init", "--recursive")
