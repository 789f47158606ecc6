"""What git ignores is no part of a revision, and what it tracks always is."""

import pytest

from skyctl.reconcile.files.git.commits import source_of
from tests.e2e.support import declare, job
from tests.e2e.watching import git
from tests.repositories import commit, lay


def manifest(name):
    return f"kind: Job\nname: {name}\nrun: echo\n"


def addresses(project, **options):
    return sorted(project.json("validate", **options)["addresses"])


def test_only_what_git_would_add_is_read(project):
    ignored = ("scratch/x", "a.local", "deep/tmp/x", "by-clone", "by-user", "sub/by-folder")
    lay(project.root, {f"{path}.yaml": manifest("ignored") for path in ignored})
    lay(project.root, {f"{path}.yaml": manifest(path.rpartition("/")[2]) for path in ("scratch/tracked", "keep.local")})
    rules = "scratch/\n*.local.yaml\n!keep.local.yaml\ntmp\n!scratch/x.yaml\nby-user.yaml\nby-clone.yaml\n"
    lay(project.root, {".gitignore": rules, "sub/.gitignore": "/by-*\n", "scratch/metrics.yaml": "loss: [1, 2"})
    commit(project.root, "scratch/tracked.yaml")
    lay(project.root, {".gitignore": rules.partition("by-user")[0], ".git/info/exclude": "by-clone.yaml\n"})
    lay(project.base, {"config/git/ignore": "by-user.yaml\n", "project/new.yaml": manifest("new")})
    env = {"XDG_CONFIG_HOME": str(project.base / "config"), "GIT_CONFIG_GLOBAL": "/dev/null"}
    assert addresses(project, env=env) == ["job/keep.local", "job/new", "job/tracked"]


def test_rules_above_the_project_count_in_a_worktree_too(project):
    lay(project.base / "main", {".gitignore": "scratch/\n", "p/skyctl.yaml": "project: p\n", "p/a.yaml": manifest("a")})
    commit(project.base / "main")
    git(project.base / "main", "worktree", "add", "../tree")
    lay(project.base, {"main/.git/info/exclude": "b.yaml\n", "tree/p/b.yaml": "[", "tree/p/scratch/c.yaml": "["})
    assert addresses(project, cwd=project.base / "tree/p") == ["job/a"]


@pytest.mark.parametrize("rule", [None, "project/", "project/**", "*"])
def test_a_project_outside_git_or_in_an_ignored_folder_keeps_its_own_rules_and_has_no_commit(project, rule):
    if rule:
        commit(lay(project.base, {".gitignore": rule}))
    lay(project.root, {"a.yaml": manifest("a"), ".gitignore": "scratch/\n", "scratch/b.yaml": "["})
    assert addresses(project) == ["job/a"]
    assert source_of(project.root).commit == ""


def test_an_ignored_file_that_is_named_is_read(project):
    lay(project.root, {".gitignore": "scratch/\n", "scratch/task.yaml": "run: echo\n"})
    project.write("scratch/try.yaml", "kind: Job\nname: try\nrun: echo ran >@OUT@/runs\n")
    project.write("scratch/hook.py", "import sys\ndef check(resource): print('asked', file=sys.stderr)\n")
    project.write("skyctl.yaml", "project: test\npolicy: {hook: 'scratch/hook.py:check'}\n")
    project.write("a.yaml", "kind: Job\nname: a\ntask: scratch/task.yaml\n")
    commit(project.root)
    said = project.run("plan").stderr
    assert "the policy hook says: asked" in said
    assert all(f"scratch/{name}: is read though git ignores it" in said for name in ("task.yaml", "hook.py"))
    project.run("run", "scratch/try.yaml", "--yes")
    assert project.lines("runs") == ["ran"]


def test_a_manifest_that_is_moved_to_an_ignored_folder_is_gone(project):
    project.write(".gitignore", "scratch/\n")
    declare(project, job("a"), job("b"))
    project.apply()
    declare(project, job("a"))
    project.write("scratch/b.yaml", manifest("b"))
    assert project.changes() == {"job/b": "delete"}


@pytest.mark.parametrize("path", ["new.yaml", "state/new.yaml"])
def test_an_untracked_manifest_is_an_edit_and_what_skyctl_writes_is_none(project, path):
    declare(project, job("a"))
    head = commit(project.root)
    git(project.root, "config", "status.showUntrackedFiles", "no")
    project.write("apply.log", project.apply().stdout)
    project.run("state", "backup", "copy")
    assert (source_of(project.root).commit, source_of(project.root).is_edited) == (head, False)
    project.write(path, manifest("new"))
    assert source_of(project.root).is_edited
