"""A one-off's secrets and outside mounts are its submitter's, and reach any driver only sealed (P16)."""

import base64
import json
import os
import sqlite3
import zlib
from contextlib import closing, suppress
from urllib.request import Request, urlopen

import psutil
import pytest

from tests.e2e.watching import Watch
from tests.harness import wait_until

TASK = """
secrets: {TOKEN: null, FROM_FILE: {file: ~/token}, INLINE: inline-marker, GIVEN: null}
file_mounts: {~/.login: ~/.login}
run: |
  echo $TOKEN $FROM_FILE $INLINE $GIVEN $(cat ~/.login) $SKYPILOT_USER >> @OUT@/ran
  until [ -e @OUT@/go ]; do sleep 0.1; done
"""
ALICES = "alice-env-marker alice-file-marker inline-marker given-marker alice-login-marker alice"
RUN = ("run", "exp.yaml", "--yes", "--env", "GIVEN=given-marker")


def person(project, name, **more):
    """Their environment. They share this machine's nodes, but have a home and a key of their own."""
    home = project.base / name
    home.mkdir(exist_ok=True)
    (home / ".login").write_text(f"{name}-login-marker")
    (home / "token").write_text(f"{name}-file-marker\n")
    own = {"HOME": str(home), "LOGNAME": name, "TOKEN": f"{name}-env-marker", "SKYCTL_KEY": name.ljust(32, "-")}
    return own | {"GIVEN": name} | more


def query(project, statement, *values):
    with closing(sqlite3.connect(project.state, timeout=30)) as db, db:
        return db.execute(statement, values).fetchall()


def sealed(project):
    return {
        name: json.loads(value) for name, value in query(project, "SELECT name, value FROM note") if "sealed" in name
    }


def everything_stored(project):
    blobs = (zlib.decompress(data) for (data,) in query(project, "SELECT data FROM blob"))
    values = (base64.b64decode(record["values"]) for record in sealed(project).values())
    on_disk = (file.read_bytes() for file in (*project.state.parent.iterdir(), *project.home.rglob("receipt*")))
    return b"".join((*blobs, *values, *on_disk))


def started_watch(project, env, *args):
    watch = Watch(project, *args, env=env)
    wait_until(lambda: f"pid {watch.process.pid}," in str(project.json("status")["driver"]))
    return watch


def lose_node(project):
    for process in project.processes():
        with suppress(psutil.NoSuchProcess):
            process.kill()


def await_runs(project, count):
    wait_until(lambda: len(project.lines("ran")) == count, 90)


def fail_and_retry(project, env):
    project.run("cancel", "exp", env=env)
    return project.run("retry", "exp", "--detach", env=env, code=None)


@pytest.fixture(autouse=True)
def task(project):
    project.write("skyctl.yaml", "project: test\nexclude: [exp.yaml]\n")
    project.write("exp.yaml", TASK)


def test_a_one_off_gets_its_submitters_values_also_when_recovered_by_a_restarted_watch(project):
    daemon = person(project, "daemon", SKYCTL_KEY="")
    watch = started_watch(project, daemon)
    project.run(*RUN, "--detach", env=person(project, "alice"))
    await_runs(project, 1)
    assert (project.home / "sealing.key").stat().st_mode & 0o777 == 0o600
    assert b"marker" not in everything_stored(project)

    watch.stop()
    watch = started_watch(project, daemon)
    lose_node(project)
    await_runs(project, 2)
    assert project.lines("ran") == [ALICES] * 2

    (project.out / "go").touch()
    watch.await_line("SUCCEEDED", "job/exp")
    wait_until(lambda: not sealed(project))
    assert query(project, "SELECT digest FROM blob") == []


def test_a_watch_that_stands_by_later_is_given_the_key(project):
    first = started_watch(project, person(project, "first"), "--no-sync")
    project.run(*RUN, "--detach", env=person(project, "alice"))
    await_runs(project, 1)
    Watch(project, "--no-sync", env=person(project, "second"))
    wait_until(lambda: len(sealed(project)["sealed:job/exp"]["keys"]) == 3)
    first.stop()
    assert "keeps the secrets and files that alice@" in fail_and_retry(project, person(project, "bob")).stderr
    await_runs(project, 2)
    assert project.lines("ran") == [ALICES] * 2


def test_a_driver_that_cannot_open_it_waits_for_the_submitter(project):
    alice = person(project, "alice")
    project.run(*RUN, "--detach", env=alice)
    await_runs(project, 1)
    started_watch(project, person(project, "late"), "--no-sync")
    refused = fail_and_retry(project, person(project, "bob"))
    assert refused.returncode == 1 and "not sealed for this driver; alice@" in refused.stderr
    assert project.lines("ran") == [ALICES]

    project.run("retry", "exp", "--detach", env=alice | {"TOKEN": "corrected", "GIVEN": "given-marker"})
    await_runs(project, 2)
    assert project.lines("ran")[1] == ALICES.replace("alice-env-marker", "corrected")
    project.run("down", "exp", "--yes", env=alice)
    assert sealed(project) == {} and query(project, "SELECT digest FROM blob") == []


def test_what_the_submitter_lacks_is_refused_though_the_watch_has_it(project):
    started_watch(project, person(project, "daemon"))
    alice = person(project, "alice")
    refusal = project.run(*RUN, env={k: v for k, v in alice.items() if k != "TOKEN"}, code=1).stderr
    assert "job/exp needs the secret TOKEN ($TOKEN is not set)" in refusal
    (project.base / "alice/.login").unlink()
    assert "job/exp needs the mount ~/.login" in project.run(*RUN, env=alice, code=1).stderr
    assert project.json("status")["resources"] == []


def test_each_trial_of_a_sweep_gets_a_large_folder_as_it_was_when_submitted(project):
    watch = started_watch(project, person(project, "daemon"))
    alice, data = person(project, "alice"), os.urandom(9 << 20)
    (folder := project.base / "alice/data/deep").mkdir(parents=True)
    (folder / "big").write_bytes(data)
    (folder / "empty").touch()
    project.write(
        "exp.yaml",
        """
        kind: Job
        name: exp
        matrix: {N: [1, 2]}
        max_parallel: 1
        secrets: {TOKEN: null}
        file_mounts: {~/data: ~/data}
        run: |
          until [ -e @OUT@/go ]; do sleep 0.1; done
          cat ~/data/deep/{big,empty} > @OUT@/$N && echo $TOKEN $SKYPILOT_USER >> @OUT@/ran
        """,
    )
    project.run("run", "exp.yaml", "--yes", "--detach", env=alice)
    (folder / "big").unlink()
    (project.out / "go").touch()
    watch.await_line("SUCCEEDED", "job/exp")
    assert project.lines("ran") == ["alice-env-marker alice"] * 2
    assert (project.out / "1").read_bytes() == (project.out / "2").read_bytes() == data


def test_apply_and_retry_hand_a_watch_the_secret_that_it_lacks(project):
    watch = started_watch(project, {}, "--no-sync")
    run = "echo $TOKEN >> @OUT@/ran; [ $TOKEN = right ]"
    project.write("a.yaml", f"kind: Job\nname: a\nsecrets: {{TOKEN: null}}\nrun: {run}\n")
    assert "Another skyctl is driving" in project.apply(env=person(project, "alice"), code=1).stderr
    assert b"marker" not in everything_stored(project)
    project.run("retry", "a", env=person(project, "bob", TOKEN="right"))
    assert project.lines("ran") == ["alice-env-marker", "right"]
    assert query(project, "SELECT lease_token FROM workspace") == [(1,)]
    watch.stop()


def test_apply_hands_over_a_secret_of_what_a_watch_has_synced_without_it(project):
    project.write("a.yaml", "kind: Job\nname: a\nsecrets: {TOKEN: null}\nrun: echo $TOKEN >> @OUT@/ran\n")
    started_watch(project, {}).await_line(address="job/a", text="$TOKEN is not set")
    project.apply(env=person(project, "alice"))
    assert project.lines("ran") == ["alice-env-marker"]
    assert query(project, "SELECT lease_token FROM workspace") == [(1,)]


def test_a_one_off_from_before_sealing_gets_only_values_that_are_known_to_be_its_submitters(project):
    project.write("exp.yaml", TASK.replace(", INLINE: inline-marker, GIVEN: null", "").replace("$SKYPILOT_USER", ""))
    alice = person(project, "alice")
    project.run("run", "exp.yaml", "--yes", "--detach", env=alice)
    await_runs(project, 1)
    query(project, "DELETE FROM note")
    query(project, "UPDATE resource SET accepted = json_remove(accepted, '$.submitter')")
    refused = fail_and_retry(project, person(project, "bob"))
    assert refused.returncode == 1 and "alice@" in refused.stderr

    started_watch(project, alice, "--no-sync")
    await_runs(project, 2)
    assert project.lines("ran") == ["alice-env-marker alice-file-marker alice-login-marker"] * 2


def test_a_key_that_could_be_guessed_is_refused(project):
    assert "$SKYCTL_KEY has fewer" in project.run(*RUN, env=person(project, "alice", SKYCTL_KEY="x"), code=1).stderr


def test_a_one_off_that_drives_gives_its_own_files_to_nobody_elses_work(project):
    first = "kind: Job\nname: a\nrun: until [ -e @OUT@/a ]; do sleep 0.1; done\n"
    second = "kind: Job\nname: b\ndepends_on: job/a\nfile_mounts: {~/.login: ~/.login}\nrun: cat ~/.login > @OUT@/b\n"
    project.write("a.yaml", f"{first}---\n{second}")
    project.apply("--detach", env=person(project, "alice"))
    project.spawn(*RUN, env=person(project, "bob"))
    await_runs(project, 1)
    (project.out / "a").touch()
    wait_until(lambda: "another person's command" in project.status("b")["message"], 90)
    project.apply(env=person(project, "alice"))
    assert project.lines("b") == ["alice-login-marker"]


@pytest.mark.parametrize("command", [("run", "a.yaml"), ("apply",)])
def test_an_uncommitted_env_file_comes_from_the_checkout_that_submitted_it(project, command):
    (other := project.base / "other/src").mkdir(parents=True)
    (other.parent / "skyctl.yaml").write_text(f"project: test\nstate: {project.state}\n")
    (other / ".env").write_text("A=daemon-marker\n")
    watch = Watch(project, "--no-sync", env=person(project, "daemon"), cwd=other.parent)
    wait_until(lambda: f"pid {watch.process.pid}," in str(project.json("status")["driver"]))
    project.write("src/.env", "A=alice-marker\n")
    project.write("a.yaml", "kind: Job\nname: a\nworkdir: src\nrun: cat .env >> @OUT@/ran; false\n")
    project.run(*command, "--yes", env=person(project, "alice"), code=1)
    assert project.lines("ran") == ["A=alice-marker"]
    assert b"marker" not in everything_stored(project)


def test_a_service_that_is_run_twice_serves_twice_with_each_submitters_secrets(project):
    started_watch(project, person(project, "daemon"))
    project.write(
        "exp.yaml",
        """
        secrets: {TOKEN: null}
        service:
          replicas: 1
          readiness_probe: {path: /, headers: {X-Token: $TOKEN}}
          gateway: {auth: {env: TOKEN}}
        run: echo $SKYPILOT_USER > who; exec python3 -m http.server $SKYCTL_PORT --bind 127.0.0.1
        """,
    )
    people = {"exp": "alice", "exp-2": "bob"}
    for name in people.values():
        project.run("run", "exp.yaml", "--yes", env=person(project, name))
    for service, name in people.items():
        login = {"Authorization": f"Bearer {name}-env-marker"}
        with urlopen(Request(f"{project.status(service)['endpoint']}/who", headers=login), timeout=30) as reply:
            assert reply.read().decode() == f"{name}\n"
