"""Git repositories for tests of how files come in."""

import shutil

from tests.e2e.watching import git
from tests.harness import require


def commit(folder, *forced):
    """Makes the repository if there is none. `forced` are added though they are ignored."""
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    if forced:
        git(folder, "add", "--force", *forced)
    git(folder, "commit", "--allow-empty", "-m", "Files")
    return git(folder, "rev-parse", "HEAD")


def lay(root, files):
    for path, data in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data if isinstance(data, bytes) else data.encode())
    return root


def add_submodule(folder, source, path):
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", source, path)


def lfs_remote(folder, files):
    """Commits `files` in `folder`, with `*.bin` in Git LFS, and gives the bare remote that they are pushed to."""
    require(shutil.which("git-lfs"), "git-lfs is not installed")
    remote = folder.with_suffix(".git")
    git(folder.parent, "init", "--bare", "--initial-branch=main", remote)
    git(lay(folder, files), "init", "--initial-branch=main")
    git(folder, "lfs", "install", "--local")
    git(folder, "lfs", "track", "*.bin")
    git(folder, "remote", "add", "origin", remote.as_uri())
    commit(folder)
    git(folder, "push", "origin", "main")
    return remote


def lfs_pointer(digest, size):
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {size}\n"
