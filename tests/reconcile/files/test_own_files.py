"""A snapshot leaves out what skyctl itself writes, and nothing else of the user's."""

import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.e2e.support import await_lines, declare, job
from tests.e2e.watching import git
from tests.harness import SKYCTL, wait_until
from tests.repositories import commit, lay

LIST = "find . -type f | sort >@OUT@/seen; echo ran >>@OUT@/runs"


def shell(project, script):
    script = script.replace("skyctl ", f"{shlex.join(SKYCTL)} ")
    subprocess.run(["bash", "-o", "pipefail", "-ec", script], cwd=project.root, env=project.env, check=True)


def test_a_package_named_state_arrives_and_no_copy_of_state_does(project):
    (project.root / "skyctl.yaml").unlink()
    project.run("init")
    project.apply()
    project.run("state", "backup")
    lay(project.root, {"state/__init__.py": "", "inner/skyctl.yaml": "project: inner", "inner/state/a.py": ""})
    commit(project.root)
    assert git(project.root, "ls-files", "state") == "state/__init__.py"
    with closing(sqlite3.connect(project.root / "mine.db")) as db:
        db.execute("CREATE TABLE identity (name)")
    project.run("state", "backup", "before-upgrade")
    project.run("plan", "--out", "saved")
    project.apply(env={"SKYCTL_STATE": "other.sqlite", "SKYCTL_HOME": str(project.base / "other-home")})
    project.write("other.sqlite-wal", "log")
    declare(project, job("a", LIST, workdir="."))
    project.apply()
    seen = [path for path in project.lines("seen") if not path.startswith("./.")]
    assert seen == ["./inner/state/a.py", "./mine.db", "./state/__init__.py"]


@pytest.mark.parametrize(
    "script",
    [
        "skyctl apply -y | tee apply.log",
        "skyctl apply -y 2>&1 | cat | tee -a notes.txt | cat >copy.txt",
        "skyctl apply -y >out.txt 2>err.txt",
        "skyctl plan -o json >plan.json; skyctl plan -o markdown >plan.md; skyctl apply -y",
    ],
)
def test_output_in_a_workdir_neither_blocks_a_job_nor_runs_it_again(project, script):
    project.write("a.py", "")
    declare(project, job("a", LIST, workdir="."))
    shell(project, script)
    assert (project.lines("seen"), project.changes()) == (["./a.py"], {})


def test_a_log_that_was_committed_runs_nothing_again(project):
    declare(project, job("a", LIST, workdir="."))
    for _ in range(2):
        shell(project, "skyctl apply -y | tee apply.log")
        commit(project.root)
        project.apply()
    assert project.lines("runs") == ["ran"]


def test_an_empty_log_runs_nothing_again(project):
    declare(project, job("a", LIST, workdir="."))
    project.apply()
    project.write("plan.err", "")
    project.apply()
    assert (project.lines("runs"), project.changes()) == (["ran"], {})


@pytest.mark.parametrize(("name", "style"), [("watch.log", "text"), ("nohup.out", "json")])
def test_a_watch_may_log_to_its_workdir(project, name, style):
    declare(project, job("a", LIST, workdir="."))
    with (project.root / name).open("w") as log:
        watch = project.spawn("watch", "-o", style, stdout=log, stderr=log)
    await_lines(project, "runs")
    wait_until(lambda: "SUCCEEDED" in (project.root / name).read_text())
    assert (project.lines("seen"), project.changes()) == ([], {})
    watch.terminate()
    assert watch.wait(60) == 0
