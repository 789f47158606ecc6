"""Who drives when several commands run at once (P16), and what a wrong clock does to that."""

import json
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tests.e2e.watching import Watch
from tests.harness import free_port, wait_until
from tests.reconcile.secrets.test_sealed import lose_node, query, started_watch

HELD = "echo $KEY >> @OUT@/ran; until [ -e @OUT@/go ]; do sleep 0.1; done"


def driving(project):
    return json.loads(query(project, "SELECT lease_holder FROM workspace")[0][0] or "{}").get("pid")


def finish(process):
    _, stderr = process.communicate(timeout=120)
    assert process.returncode == 0, stderr
    return stderr


@pytest.fixture(autouse=True)
def one_off(project):
    project.write("skyctl.yaml", "project: test\nexclude: [exp.yaml]\n")
    project.write("exp.yaml", f"secrets: {{KEY: null}}\nrun: {HELD}\n")


def test_a_watch_goes_on_replacing_replicas_beside_a_one_off_with_a_secret(project):
    project.write(
        "api.yaml",
        f"""
        kind: Service
        name: api
        secrets: {{API_KEY: null}}
        service: {{replicas: 1, readiness_probe: /, gateway: {{port: {free_port()}}}}}
        run: echo $API_KEY >> @OUT@/served; exec python3 -m http.server $SKYCTL_PORT --bind 127.0.0.1
        """,
    )
    watch = Watch(project, env={"API_KEY": "the-watchs"})
    watch.await_line("READY", "service/api")
    run = project.spawn("run", "exp.yaml", "--yes", env={"KEY": "mine", "API_KEY": "other"})
    wait_until(lambda: project.lines("ran") == ["mine"], 90)
    next(process for process in project.processes() if "http.server" in process.cmdline()).kill()
    wait_until(lambda: project.lines("served") == ["the-watchs"] * 2, 90)
    (project.out / "go").touch()
    assert "service/api" not in finish(run)
    assert query(project, "SELECT lease_token FROM workspace") == [(1,)]


@pytest.mark.parametrize("command", [("run", "exp.yaml"), ("apply",)])
def test_a_watch_takes_over_from_a_command_and_gets_its_secrets(project, command):
    project.write("a.yaml", f"kind: Job\nname: a\nsecrets: {{KEY: null}}\nrun: {HELD}\n")
    first = project.spawn(*command, "--yes", env={"KEY": "mine"})
    wait_until(lambda: project.lines("ran"), 90)
    assert driving(project) == first.pid
    started_watch(project, {"SKYCTL_KEY": "w" * 32}, "--no-sync")
    keys = "SELECT count(*) FROM note, json_each(note.value, '$.keys') WHERE name LIKE 'sealed:%'"
    wait_until(lambda: query(project, keys) == [(2,)])
    first.send_signal(signal.SIGINT)
    assert first.wait(60) == 1
    lose_node(project)
    wait_until(lambda: project.lines("ran") == ["mine"] * 2, 90)


def test_commands_with_different_secrets_share_one_driver(project):
    project.write("a.yaml", "kind: Job\nname: a\nsecrets: {KEY: null}\nrun: echo $KEY >> @OUT@/ran\n")
    first = project.spawn("run", "exp.yaml", "--yes", env={"KEY": "first"})
    wait_until(lambda: project.lines("ran"), 90)
    project.apply(env={"KEY": "applied", "SKYCTL_KEY": "a" * 32})
    project.run("run", "exp.yaml", "--yes", "--detach", env={"KEY": "second", "SKYCTL_KEY": "b" * 32})
    wait_until(lambda: project.lines("ran") == ["first", "applied", "second"], 90)
    assert query(project, "SELECT lease_token FROM workspace") == [(1,)]
    (project.out / "go").touch()
    finish(first)


def test_a_watch_syncs_beside_one_that_does_not_and_leaves_it_the_lease(project):
    first = started_watch(project, {}, "--no-sync")
    project.write("a.yaml", "kind: Job\nname: a\nsecrets: {KEY: null}\nrun: echo $KEY >> @OUT@/ran\n")
    Watch(project, env={"KEY": "synced", "SKYCTL_KEY": "s" * 32})
    first.await_line("SUCCEEDED", "job/a")
    assert (project.lines("ran"), driving(project)) == (["synced"], first.process.pid)


def test_a_live_watch_takes_the_lease_back_after_an_unlock(project):
    watch = started_watch(project, {}, "--no-sync")
    project.spawn("run", "exp.yaml", "--yes", env={"KEY": "mine"})
    wait_until(lambda: project.lines("ran"), 90)
    project.run("state", "unlock", "--yes")
    wait_until(lambda: driving(project) == watch.process.pid)


def test_an_expiry_from_a_clock_that_was_ahead_does_not_stall_the_lease(project):
    project.write("a.yaml", "kind: Job\nname: a\nrun: echo a >> @OUT@/ran\n")
    project.apply()
    gone = json.dumps({"actor": "a@far", "pid": 1, "process_table": "far", "started": 0, "is_watch": True})
    query(project, "UPDATE workspace SET lease_holder = ?, lease_expires = ?", gone, time.time() + 30 * 86400)
    assert project.json("status")["driver"] is None
    project.apply("--replace", "job/a", env={"SKYCTL_LEASE_SECONDS": "3"})
    assert project.lines("ran") == ["a", "a"]


@pytest.mark.parametrize("error", [-7200, 7200])
def test_a_watch_whose_clock_is_wrong_keeps_the_lease_while_it_renews(project, error):
    watch = started_watch(project, {}, "--no-sync")
    with closing(sqlite3.connect(project.state, timeout=30)) as db:
        db.executescript(f"""
            CREATE TRIGGER skew AFTER UPDATE OF lease_expires ON workspace
            BEGIN UPDATE workspace SET lease_expires = NEW.lease_expires + {error}; END;
            UPDATE workspace SET lease_expires = lease_expires;
        """)
    (project.out / "go").touch()
    project.run("run", "exp.yaml", "--yes", env={"KEY": "mine"})
    assert query(project, "SELECT lease_token FROM workspace") == [(1,)]
    assert (project.lines("ran"), driving(project)) == (["mine"], watch.process.pid)
