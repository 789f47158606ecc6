"""Where a project's paths lead on this machine."""

import os
from pathlib import Path

from skyctl.spec.loading.git_index import checkout_of


def local_path(root: Path, path: str) -> Path:
    return Path(os.path.realpath(root / os.path.expanduser(path)))


def repository_of(root: Path) -> Path:
    """The top of the git checkout that holds the project, or else the project itself."""
    return checkout_of(root) or root
