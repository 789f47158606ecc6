"""Downloads Git LFS files into a checkout that skyctl made. Only those that are needed, as the rest may be vast."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from skyctl.errors import SkyctlError
from skyctl.model.words import listed
from skyctl.reconcile.files.git.command import git
from skyctl.reconcile.files.paths import repository_of

_FILES_PER_CALL = 200
# git-lfs writes files only where its filter is set, and would add its hooks to the user's own folder of them.
_SETTINGS = (
    "filter.lfs.process=git-lfs filter-process",
    "filter.lfs.smudge=git-lfs smudge -- %f",
    "filter.lfs.clean=git-lfs clean -- %f",
    f"core.hooksPath={os.devnull}",
)


def download(files: Iterable[Path]) -> None:
    names = defaultdict(list)
    for file in sorted(files):
        repository = repository_of(file.parent)  # a submodule has a server of its own
        names[repository].append(str(file.relative_to(repository)))
    for repository, paths in names.items():
        if not shutil.which("git-lfs"):
            cause = f"Git LFS holds {listed(paths)}, and git-lfs is not installed"
            raise SkyctlError(cause, "Install git-lfs on this machine.")
        settings = [part for setting in _SETTINGS for part in ("-c", setting)]
        for start in range(0, len(paths), _FILES_PER_CALL):
            some = paths[start : start + _FILES_PER_CALL]
            patterns = ",".join("/" + re.sub(r"[][,*\\ ]", "?", path) for path in some)
            try:
                git("-C", str(repository), *settings, "lfs", "pull", f"--include={patterns}", "--exclude=", "origin")
            except SkyctlError as error:
                fix = "Run `git lfs push --all origin`. A private server needs $GIT_TOKEN or $GIT_SSH_KEY_PATH."
                raise SkyctlError(f"Git LFS could not download {listed(some)}: {error.cause}", fix) from None
