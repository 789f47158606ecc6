"""A task that uses git finds a shallow repository in its workdir, and every task finds the commit."""

import shutil
import subprocess

import pytest

from skyctl.reconcile.files.git.objects import LooseObjects
from skyctl.reconcile.files.git.repository import Repositories, public_url
from skyctl.reconcile.files.snapshot import LocalFiles
from tests.e2e.support import await_lines, declare, hold, homes, job, kill_node, note
from tests.e2e.watching import Watch, git, publish, push
from tests.repositories import add_submodule, commit, lay, lfs_remote

QUESTIONS = (
    ("rev-parse", "HEAD"),
    ("rev-parse", "--abbrev-ref", "HEAD"),
    ("describe", "--always", "--dirty"),
    ("log", "-1", "--format=fuller"),
    ("status", "--short", "--", "."),
    ("diff", "--relative"),
    ("diff", "--relative", "--cached"),
)


def deliver(folder, node):
    """Writes the folder's snapshot and its repository's, as a node would unpack them."""
    files = LocalFiles()
    snapshot = files.take_to_store(folder)
    objects = LooseObjects(files.trees[Repositories(files).take(folder, snapshot)], files)
    for tree, blobs in ((files.trees[snapshot.name], files), (objects.tree, objects)):
        for path, entry in tree.items():
            (node / path).parent.mkdir(parents=True, exist_ok=True)
            if entry.kind == "link":
                (node / path).symlink_to(entry.content)
                continue
            assert (node / path).write_bytes(b"".join(blobs.read(entry.content))) == entry.size
            (node / path).chmod(0o755 if entry.kind == "executable" else 0o644)
    return node


def everything_in(node):
    objects = ["git", "-C", node, "cat-file", "--batch-all-objects", "--batch"]
    files = (file.read_bytes() for file in (node / ".git").rglob("*") if file.is_file())
    return subprocess.run(objects, capture_output=True, check=True).stdout + b"".join(files)


def edit(folder):
    lay(folder, {"staged.py": "staged\n", "train.py": "staged\n"})
    git(folder, "add", "staged.py", "train.py")
    lay(folder, {"train.py": "edited\n", "new file.py": ""})
    (folder / "gone.py").unlink()
    (folder / "lib/run.sh").chmod(0o755)


@pytest.mark.parametrize("shape", ["top", "subfolder", "worktree", "shallow", "sha256"])
def test_git_says_on_a_node_what_it_says_at_home(tmp_path, shape):
    home = lay(tmp_path / "home", {"README": ""})
    git(home, "init", "--initial-branch=main", f"--object-format={'sha256' if shape == 'sha256' else 'sha1'}")
    within = "ml/app" if shape == "subfolder" else "."
    files = {"train.py": "first\n", "gone.py": "gone\n", "lib/run.sh": "true\n", "big": bytes(range(256)) * 1000}
    commit(lay(home / within, files) and home)
    (lay(home / within, {"train.py": "second\n"}) / "link").symlink_to("train.py")
    commit(home)
    git(home, "tag", "--annotate", "v1", "--message=One")
    if shape == "worktree":
        git(home, "worktree", "add", "-b", "work/x", home := tmp_path / "other")
    elif shape == "shallow":
        git(tmp_path, "clone", "--depth=1", home.as_uri(), home := tmp_path / "other")
    for node in ("clean", "edited"):
        on_node = deliver(home / within, tmp_path / node)
        assert [git(on_node, *each) for each in QUESTIONS] == [git(home / within, *each) for each in QUESTIONS]
        if node == "clean":
            edit(home / within)
    assert git(on_node, "rev-list", "--count", "HEAD") == "1"


def test_it_has_no_history_no_login_no_hook_and_nothing_that_the_snapshot_leaves_out(tmp_path):
    home = lay(tmp_path / "home", {"app/train.py": "SECRET of the past", "beside": "SECRET beside"})
    commit(home)
    left_out = {"app/data/rows": "SECRET row", "app/data/deleted": "SECRET gone", "app/skyctl.yaml": "SECRET setting"}
    lay(home, left_out | {"app/train.py": "", "app/.skyignore": "data\n", "app/.env": "SECRET=1", ".gitignore": "*.pt"})
    head = commit(home)
    git(home, "remote", "add", "origin", "https://me:SECRET@example.test/ml.git")
    git(home, "config", "http.extraHeader", "Authorization: SECRET")
    lay(home, {".git/hooks/pre-commit": "SECRET", "app/.env": "SECRET=2", "app/model.pt": ""})
    (home / "app/data/deleted").unlink()

    node = deliver(home / "app", tmp_path / "node")
    assert b"SECRET" not in everything_in(node)
    assert git(node, "status", "--short") == ""
    assert git(node, "remote", "get-url", "origin") == "https://example.test/ml.git"
    git(lay(node, {"train.py": "more"}), "commit", "--all", "--message=More")
    assert git(node, "rev-parse", "HEAD~") == head


def test_a_repository_with_no_commit_arrives_as_one(tmp_path):
    home = lay(tmp_path / "home", {"staged": "a", "untracked": "b"})
    git(home, "init", "--initial-branch=trunk")
    git(home, "add", "staged")
    assert git(deliver(home, tmp_path / "node"), "status", "--short", "--branch") == git(home, "status", "-sb")


def test_a_new_subfolder_is_untracked_and_an_ignored_one_is_in_no_repository(tmp_path):
    head = commit(home := lay(tmp_path / "home", {".gitignore": "scratch\n"}))
    lay(home, {"new/a.py": "", "scratch/a.py": ""})
    node, files = deliver(home / "new", tmp_path / "node"), LocalFiles()
    assert (git(node, "rev-parse", "HEAD"), git(node, "status", "--short")) == (head, "?? a.py")
    assert not Repositories(files).has(home / "scratch", files.take_to_store(home / "scratch"))


def test_lfs_files_and_submodules_do_not_look_edited(tmp_path):
    inner = commit(lay(tmp_path / "library", {"lib.py": ""}))
    lfs_remote(home := tmp_path / "home", {"weights.bin": "weights"})
    add_submodule(home, tmp_path / "library", "vendor/library")
    commit(home)
    node = deliver(home, tmp_path / "node")
    git(node, "submodule", "update", "--init")
    assert (git(node, "status", "--short"), git(node / "vendor/library", "rev-parse", "HEAD")) == ("", inner)


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("git@example.test:ml/app.git", "git@example.test:ml/app.git"),
        ("ssh://git@example.test:22/app", "ssh://git@example.test:22/app"),
        ("https://TOKEN@example.test/app?private_token=TOKEN", "https://example.test/app"),
        ("https://me:a/b@c@example.test/app", "https://example.test/app"),
        ("ext::helper TOKEN", ""),
        ("/home/me/app", ""),
    ],
)
def test_a_remote_loses_its_login(url, public):
    assert public_url(url) == public


def test_a_task_gets_the_commit_that_was_planned_and_a_new_commit_alone_changes_nothing(project):
    project.write("ask.sh", note("asked", "$GIT_COMMIT_HASH $(git rev-parse HEAD) [$(git status --short)]"))
    plain = job("plain", note("plain", "$GIT_COMMIT_HASH $(ls -A)"), workdir="src")
    remote = job("remote", note("remote", "$(git describe) [$(git status -s)]"), workdir={"url": ".", "ref": "v1"})
    declare(project, job("train", "bash ask.sh", workdir="."), plain, remote)
    project.write("src/a.py", "")
    planned = commit(project.root)
    git(project.root, "tag", "--annotate", "v1", "--message=One")
    project.write("src/a.py", "edited")
    project.run("plan", "--out", project.base / "plan")
    git(project.root, "commit", "--all", "--message=Later")
    project.run("apply", project.base / "plan")
    assert project.lines("asked") == [f"{planned} {planned} [ M src/a.py]"]
    assert (project.lines("plain"), project.lines("remote")) == ([f"{planned} a.py"], ["v1 []"])
    assert project.changes() == {}
    project.apply("--replace", "job/train")
    assert project.lines("asked")[1] == "{0} {0} []".format(git(project.root, "rev-parse", "HEAD"))


def test_a_watch_gives_the_commit_that_it_fetched_and_a_cluster_follows_it(project):
    setup = note("asked", "$GIT_COMMIT_HASH $(git describe --always --tags --abbrev=40) [$(git status --short)]")
    declare(project, {"kind": "Cluster", "name": "dev", "workdir": ".", "setup": setup})
    project.write("a.py", "1")
    remote = publish(project)
    first = push(project, "First")
    watch = Watch(project, "--git", remote, "--interval", "1s")
    await_lines(project, "asked")
    project.write("a.py", "2")
    second = push(project, "Second")
    assert await_lines(project, "asked", 2) == [f"{first} {first} []", f"{second} {second} []"]
    watch.stop()
    assert not (homes(project, "dev")[0] / "sky_edits").exists()


def test_a_job_that_is_recovered_into_a_new_state_after_a_commit_still_gets_a_repository(project):
    run = note("asked", "$GIT_COMMIT_HASH $(git rev-parse HEAD)") + f"((SKYCTL_ATTEMPT > 1)) || {hold()}"
    declare(project, job("train", run, workdir="."))
    project.write(".gitignore", "state/\n")
    first = commit(project.root)
    project.apply("--detach")
    await_lines(project, "asked")
    second = commit(project.root)
    shutil.rmtree(project.state.parent)
    project.run("state", "recover")
    kill_node(project, homes(project, "train")[0])
    project.apply()
    assert project.lines("asked") == [f"{first} {first}", f"{second} {second}"]
