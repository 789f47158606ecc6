"""`watch --prune` on a git remote, where each bad commit also lacks a manifest that the good one had."""

import threading

import pytest

from skyctl.model.sync import Sync
from skyctl.reconcile.session import Session
from skyctl.reconcile.watch.remote import Remote
from skyctl.reconcile.watch.syncer import Options, Syncer
from skyctl.spec.settings.project import load_project
from skyctl.state.store import SYNC
from tests.e2e.support import cluster, declare
from tests.e2e.watching import git, publish, push


def hide_the_remote(project, remote):
    push(project, "Drop b")
    remote.rename(project.base / "away")


def add_a_submodule_that_is_not_there(project, _):
    (project.root / "lib").mkdir()
    project.write(".gitmodules", f'[submodule "lib"]\npath = lib\nurl = {project.base}/nowhere\n')
    git(project.root, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    push(project, "Drop b")


def break_a_file(project, _):
    project.write("b.yaml", "kind: Cluster\nname: [b\n")
    push(project, "Drop b")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(hide_the_remote, "git said"), (add_a_submodule_that_is_not_there, "nowhere"), (break_a_file, "b.yaml:")],
    ids=["fetch", "checkout", "parse"],
)
def test_a_commit_that_cannot_be_read_prunes_nothing(project, monkeypatch, spoil, cause):
    def sync():
        """What stays, the commit in force, and the error."""
        syncer._sync()
        note = session.writer().value(SYNC, Sync)
        kept = sorted(key for key, item in session.world().tops.items() if not item.accepted.deleting)
        return kept, note.in_force.commit, note.error

    monkeypatch.setenv("SKYCTL_HOME", str(project.home))
    monkeypatch.setenv("SKYCTL_STATE", str(project.state))
    monkeypatch.setenv("SKYCTL_LEASE_SECONDS", "3600")
    remote = publish(project)
    declare(project, cluster("a"), cluster("b"))
    good = push(project, "Both")
    with Session(load_project(project.root)) as session:
        session.writer().enter()
        assert session.writer().lease.acquire()
        follower = Remote(str(remote), "HEAD", ".", None, threading.Event())
        syncer = Syncer(session, follower, Options(30, prune=True, allow_empty=True), print)
        assert sync() == (["cluster/a", "cluster/b"], good, "")

        declare(project, cluster("a"))
        spoil(project, remote)
        for _ in range(2):  # the second meets whatever the first left half made
            kept, commit, error = sync()
            assert (kept, commit) == (["cluster/a", "cluster/b"], good)
            assert cause in error

        if not remote.exists():
            (project.base / "away").rename(remote)
        git(project.root, "rm", "--ignore-unmatch", "-rf", "lib", ".gitmodules", "b.yaml")
        mended = push(project, "Mend it")
        assert sync() == (["cluster/a"], mended, "")
