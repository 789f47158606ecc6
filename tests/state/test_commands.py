"""Commands, and the driver, on state in PostgreSQL."""

import random
import signal
import threading
import zipfile
from unittest.mock import Mock

import psycopg
import pytest

from skyctl.reconcile.loop import outage
from skyctl.reconcile.loop.drive import drive
from skyctl.reconcile.loop.goal import Goal, Until
from skyctl.reconcile.plan.accept import accept
from skyctl.reconcile.plan.planning import propose
from skyctl.reconcile.request.request import Request
from skyctl.reconcile.session import Session
from skyctl.spec.loading.loader import load_revision
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.settings.project import load_project
from tests.e2e.support import await_lines, await_text, declare, files_holding, finish, hold, job, note, release
from tests.postgres import run_sql


def test_apply_rides_out_a_crash_of_the_server_and_a_paused_one_is_relieved(project, postgres, postgres_url):
    project.env |= {"SKYCTL_STATE": postgres_url}
    declare(
        project,
        job("a", note("ran", "a") + hold("a")),
        job("b", note("ran", "b") + hold("b"), depends_on=["job/a"]),
        job("c", note("ran", "c"), depends_on=["job/b"]),
    )
    first = project.spawn("apply", "--yes", env={"SKYCTL_LEASE_SECONDS": "4"})
    await_lines(project, "ran")
    postgres.do("crash")
    release(project, "a")
    said = await_text(first.stderr, "Waiting for state")
    postgres.do("start")
    said += await_text(first.stderr, "State is back")
    await_lines(project, "ran", 2)
    first.send_signal(signal.SIGSTOP)
    release(project, "b")
    project.apply()
    first.send_signal(signal.SIGCONT)
    assert postgres.password not in said + finish(first)
    assert project.lines("ran") == ["a", "b", "c"]
    assert project.units() == []


def test_no_attempt_starts_twice_whichever_commits_are_lost(project, postgres_url, monkeypatch):
    def unreliable(link):
        is_drivers = threading.current_thread().name != "lease" and chance.random() < 0.15
        if not is_drivers or chance.random() < 0.5:
            commit(link)
        if is_drivers:
            link.close()
            raise psycopg.OperationalError("the connection is lost")

    chance, commit = random.Random(0), psycopg.Connection.commit
    monkeypatch.setenv("SKYCTL_STATE", postgres_url)
    monkeypatch.setenv("SKYCTL_HOME", str(project.home))
    monkeypatch.setattr(outage, "_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr("skyctl.reconcile.loop.retries._FAILURES_BEFORE_GIVING_UP", 100)
    monkeypatch.setattr("skyctl.reconcile.loop.retries._LONGEST_DELAY", 0.1)
    project.write("src/file", "so that delivering reads state")
    declare(project, *(job(name, note("ran", f"{name} $SKYCTL_ATTEMPT"), workdir="src") for name in "abc"))
    with Session(load_project(project.root)) as session:
        accept(session, propose(session, Request(), lambda _: load_revision(session.project, Inputs()), False))
        with monkeypatch.context() as patch:
            patch.setattr(psycopg.Connection, "commit", unreliable)
            assert drive(session, Goal(Until.SETTLED), onlooker := Mock(), lambda: False).succeeded
        assert {item.status for item in session.world().resources.values()} == {"SUCCEEDED"}
    assert onlooker.note.called
    assert sorted(project.lines("ran")) == ["a 1", "b 1", "c 1"]
    assert project.units() == []


@pytest.fixture
def reader_url(postgres, postgres_url):
    """With no password in it."""
    run_sql(postgres_url, f"CREATE ROLE reader LOGIN PASSWORD '{postgres.password}'")
    run_sql(postgres_url, "ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader")
    run_sql(postgres_url, "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader")
    return postgres_url.replace(f"tester:{postgres.password}", "reader")


def test_state_moves_to_a_server_where_select_is_enough_to_plan(project, postgres, postgres_url, reader_url):
    declare(project, job("a", "env", workdir="."))
    project.write("skyctl.yaml", f"project: test\nstate: {postgres_url}")
    planned = project.run("plan", "--out", saved := project.base / "plan")
    assert "skyctl.yaml:2: `state` has a password" in planned.stderr
    with zipfile.ZipFile(saved) as archive:
        assert not any(postgres.password.encode() in archive.read(name) for name in archive.namelist())
    assert run_sql(postgres_url, "SELECT 1 FROM pg_namespace WHERE nspname = 'skyctl'") == []

    on_file = project.apply(env={"SKYCTL_STATE": str(project.state), "PYTHONPROFILEIMPORTTIME": "1"})
    assert " sqlalchemy\n" in on_file.stderr and " psycopg\n" not in on_file.stderr
    restored = project.run("state", "restore", project.state)
    assert postgres.password not in planned.stdout + planned.stderr + restored.stderr

    (passwords := project.base / "pgpass").write_text(f"*:*:*:reader:{postgres.password}\n")
    passwords.chmod(0o600)
    assert project.changes(env={"SKYCTL_STATE": reader_url, "PGPASSFILE": str(passwords)}) == {}
    reader = {"SKYCTL_STATE": reader_url, "PGPASSWORD": postgres.password}
    assert project.status("job/a", env=reader)["status"] == "SUCCEEDED"
    assert project.json("state", "backup", env=reader)["path"].startswith(f"{project.state}.")
    assert files_holding(postgres.password, project.state.parent, project.home) == []
