"""Asks git what it tracks in a folder. Nothing here writes to a repository or reaches a remote."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

_SUBMODULE_MODE = "160000"


@dataclass
class Index:
    """What git tracks in a folder, as paths relative to it."""

    tracked: set[str] = field(default_factory=set)  # files, and the folders above them with a final `/`
    sparse: list[str] = field(default_factory=list)  # files that a sparse checkout has left out
    empty_submodules: list[str] = field(default_factory=list)
    error: str = ""  # why git could not read the checkout


def checkout_of(folder: Path) -> Path | None:
    """The top of the git checkout that holds the folder."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def git_environment() -> dict[str, str]:
    """The environment, without the variables that point at the user's own checkout inside a git hook."""
    return {
        key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }


def ask_git(folder: Path, *arguments: str) -> tuple[str, str]:
    """git's output, and its error if it failed."""
    command = ["git", "-C", str(folder), "--no-optional-locks", *arguments]
    try:
        reply = subprocess.run(
            command, env=git_environment(), stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except FileNotFoundError:
        return "", "git is not installed"
    return os.fsdecode(reply.stdout), " ".join(os.fsdecode(reply.stderr).split()) if reply.returncode else ""


def read_index(folder: Path) -> Index:
    index = Index()
    if checkout_of(folder):
        _add(index, folder, "")
    return index


def _add(index: Index, top: Path, prefix: str) -> None:
    listing, error = ask_git(top / prefix, "ls-files", "-z", "-t", "--stage")
    index.error = index.error or error
    for line in listing.split("\0")[:-1]:
        facts, _, name = line.partition("\t")
        tag, mode, _ = facts.split(" ", 2)
        path = prefix + name
        if tag == "S" and not os.path.lexists(top / path):
            index.sparse.append(path)
        elif mode == _SUBMODULE_MODE and name.startswith(("./", "../")):  # the folder is in a submodule
            index.empty_submodules += [] if os.listdir(top) else [""]
        elif mode == _SUBMODULE_MODE and os.path.exists(top / path / ".git"):
            _add(index, top, f"{path}/")
        elif mode == _SUBMODULE_MODE and os.path.isdir(top / path) and not os.listdir(top / path):
            index.empty_submodules.append(f"{path}/")
        while path and path not in index.tracked:
            index.tracked.add(path)
            path = path[: path.rfind("/", 0, -1) + 1]


def committed_blobs(folder: Path) -> dict[str, str]:
    """The id of each file that HEAD has directly in the folder, by name."""
    listing = ask_git(folder, "ls-tree", "-z", "HEAD")[0] if checkout_of(folder) else ""
    entries = (line.partition("\t") for line in listing.split("\0")[:-1])
    return {name: facts.split()[2] for facts, _, name in entries}


def exclude_files(checkout: Path) -> list[Path]:
    """The user's own list of what git ignores, and then the clone's."""
    chosen = ask_git(checkout, "config", "--path", "core.excludesFile")[0]
    default = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")
    own = ".git/info/exclude"
    if not (checkout / ".git").is_dir():  # a worktree or a submodule
        own = ask_git(checkout, "rev-parse", "--git-path", "info/exclude")[0].removesuffix("\n")
    return [checkout / chosen.removesuffix("\n") if chosen else default, checkout / own]
