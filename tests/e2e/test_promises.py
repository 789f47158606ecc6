"""The promises P1 to P12, each through the real command."""

import json
import os
import shutil
import subprocess
import zipfile

import psutil
import pytest

from tests.e2e.support import (
    applied,
    assert_nothing_is_left,
    await_lines,
    cluster,
    declare,
    files_holding,
    finish,
    hold,
    homes,
    is_alive,
    job,
    note,
    release,
    statuses,
    use_faulty_provider,
)
from tests.harness import wait_until

# Forks share their arguments and their hash seed, which would make P2 and P9 too easy.


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_p1_plan_changes_neither_the_world_nor_state(project):
    declare(project, cluster("dev"), job("a", note("a")))
    before = contents(project.base)
    assert project.changes() == {"cluster/dev": "create", "job/a": "create"}
    assert contents(project.base) == before

    project.apply()
    wait_until(lambda: not project.processes())
    declare(project, job("a", note("a", "changed")))
    before = contents(project.base)
    project.run("plan", "--detailed-exitcode", code=2)
    assert contents(project.base) == before


def test_p2_plan_is_empty_after_apply_also_from_a_clone_with_other_mtimes_and_line_ends(project):
    project.write("src/train.sh", "echo trained\n")
    project.write("data.txt", "data\n")
    project.write(
        "main.yaml",
        """
        kind: Cluster
        name: dev
        workdir: .
        ---
        kind: Job
        name: train
        workdir: src
        file_mounts: {~/data.txt: data.txt}
        envs: {LR: 1e-4, DECAY: 1.0e-5}
        run: |
          cat ~/data.txt
          bash train.sh
        """,
    )
    project.apply()
    assert project.changes() == {}

    clone = shutil.copytree(project.root, project.base / "elsewhere/clone", ignore=shutil.ignore_patterns("state"))
    for file in clone.rglob("*"):
        if file.suffix == ".yaml":
            file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
        os.utime(file, (1, 1))
    assert project.changes(cwd=clone, env={"SKYCTL_STATE": str(project.state)}) == {}


def test_p3_a_killed_apply_leaves_the_job_its_process_and_its_attempt(project):
    declare(project, job("a", note("a", "$$") + hold()), job("b", note("b"), depends_on="job/a"))
    first = project.spawn("apply", "--yes")
    [pid] = await_lines(project, "a")
    first.kill()
    first.wait()

    assert [run["attempt"] for run in applied(project, "--detach")["job/a"]["runs"]] == [1]
    assert is_alive(pid)
    release(project)
    project.apply()
    assert (project.lines("a"), project.lines("b")) == ([pid], ["1"])
    assert_nothing_is_left(project)


def test_p4_nothing_is_launched_or_deleted_where_a_read_failed(project):
    faults = use_faulty_provider(project)
    declare(project, cluster("old"), job("kept", note("kept") + hold()))
    project.apply("--detach")
    units = project.units()

    (faults / "sweep-fails").touch()
    declare(project, job("new", note("new")), job("kept", note("kept") + hold()))
    result = project.apply(code=1)
    assert "job/kept is UNKNOWN: the list call timed out" in result.stderr
    assert (project.units(), project.lines("new")) == (units, [])

    (faults / "sweep-fails").unlink()
    release(project)
    project.apply()
    assert (project.lines("kept"), project.lines("new")) == (["1"], ["1"])
    assert_nothing_is_left(project)


def test_p5_only_what_state_records_and_its_mark_confirms_is_deleted(project):
    declare(project, cluster("a"), cluster("b"))
    project.apply()
    a, b = (project.home / f"local/{unit}.json" for unit in project.units())
    shutil.copy(a, a.with_stem("copy-of-a"))
    record = json.loads(b.read_text())
    record["marks"]["token"] = "someone else's"
    b.write_text(json.dumps(record))

    result = project.run("destroy", "--yes", code=1)
    assert "marks that are not ours" in result.stderr
    assert project.units() == [b.stem, "copy-of-a"]
    assert statuses(project) == {"cluster/b": "UNKNOWN"}


def test_p6_a_load_error_rejects_the_revision_and_deleting_everything_needs_a_word(project):
    declare(project, job("a", note("a", "$$") + hold()))
    project.apply("--detach")
    [pid] = await_lines(project, "a")

    declare(project, job("fine", note("fine")))
    project.write("broken.yaml", "kind: Job\nname: [\n")
    assert "broken.yaml:" in project.apply(code=1).stderr
    for name in ("main.yaml", "broken.yaml"):
        (project.root / name).unlink()
    assert "--allow-empty" in project.apply(code=1).stderr
    assert is_alive(pid)
    assert project.lines("fine") == []

    assert applied(project, "--allow-empty") == {}
    assert_nothing_is_left(project)


def test_p7_a_saved_plan_and_its_recovery_run_the_files_that_were_reviewed(project):
    project.write("src/step.sh", note("ran", "reviewed") + "[ $SKYCTL_ATTEMPT = 2 ]")
    recovery = {"job_recovery": {"max_restarts_on_errors": 1}}
    declare(project, job("a", "bash step.sh", workdir="src", resources=recovery))
    project.run("plan", "--out", project.base / "saved")

    project.write("src/step.sh", note("ran", "edited"))
    declare(project, job("a", note("ran", "edited")))
    project.run("apply", project.base / "saved")
    assert project.lines("ran") == ["reviewed", "reviewed"]


def test_p8_a_job_has_one_outcome_for_each_spec_and_is_no_drift_once_it_has_ended(project):
    declare(project, job("good", note("good")), job("bad", note("bad") + "exit 3"))
    project.apply(code=1)
    assert_nothing_is_left(project)

    again = project.apply()
    assert "No changes" in again.stdout
    assert "from before: job/bad is FAILED" in again.stderr
    assert (project.lines("good"), project.lines("bad")) == (["1"], ["1"])

    declare(project, job("good", note("good")), job("bad", note("bad", "fixed")))
    project.apply()
    assert (project.lines("good"), project.lines("bad")) == (["1"], ["1", "fixed"])


@pytest.mark.real_start
def test_p9_a_secret_reaches_the_task_and_nothing_else(project):
    secret = "marker-6b1f0c-secret"
    project.env["TOKEN"] = f"{secret}-env"
    (project.base / "key").write_text(f"{secret}-file\n")
    secrets = {"TOKEN": None, "KEY": {"file": str(project.base / "key")}}
    run = 'echo "$TOKEN and $KEY"\n' + note("got", "$TOKEN $KEY") + hold() + "exit 1"
    declare(project, job("a", run, secrets=secrets))
    said = [project.run("plan", "--out", project.base / "saved", "-o", "json")]
    driver = project.spawn("apply", project.base / "saved", stderr=subprocess.STDOUT)

    assert await_lines(project, "got") == [f"{secret}-env {secret}-file"]
    for process in project.processes():
        try:
            assert secret not in " ".join(process.cmdline())
        except psutil.NoSuchProcess:
            continue
    assert files_holding(secret, project.home, project.root) == []
    release(project)
    output = driver.communicate()[0]
    assert "| *** and ***" in output

    said += [project.run(*words) for words in (["events"], ["state", "show", "a"], ["history", "-o", "json"])]
    assert secret not in output + "".join(result.stdout + result.stderr for result in said)
    assert files_holding(secret, project.home, project.root) == []
    with zipfile.ZipFile(project.base / "saved") as saved:
        assert not any(secret.encode() in saved.read(name) for name in saved.namelist())
    assert project.changes(env={"TOKEN": "rotated"}) == {"job/a": "update"}


def test_p10_a_failure_holds_back_only_what_depends_on_it(project):
    declare(
        project,
        job("bad", "echo the last words; exit 7"),
        job("after-bad", note("after-bad"), depends_on="job/bad"),
        job("no-secret", note("no-secret"), secrets={"NOT_SET_ANYWHERE": None}),
        cluster("broken", setup="exit 1"),
        job("guest", note("guest"), runs_on="cluster/broken"),
        job("good"),
        job("after-good", depends_on="job/good"),
    )
    stderr = project.apply(code=1).stderr
    assert "| the last words" in stderr
    assert "Not started: job/after-bad, waiting for job/bad, which is FAILED" in stderr
    assert "$NOT_SET_ANYWHERE is not set" in stderr
    assert "$NOT_SET_ANYWHERE is not set" in project.run("logs", "no-secret", "-f").stderr
    assert statuses(project) == {
        "cluster/broken": "FAILED",
        "job/bad": "FAILED",
        **dict.fromkeys(("job/after-bad", "job/no-secret", "job/guest"), "PENDING"),
        **dict.fromkeys(("job/good", "job/after-good"), "SUCCEEDED"),
    }


def test_p11_a_field_is_honoured_or_the_plan_says_that_it_is_not(project):
    resources = {"use_spot": True, "disk_size": 999, "image_id": "docker:ubuntu"}
    declare(project, job("a", resources=resources, api_server_access=True))
    warnings = "\n".join(project.json("plan")["warnings"])
    for field in (*resources, "api_server_access"):
        assert f"{field}` is not honoured" in warnings

    declare(project, job("a", volumes={"/data": {"host_path": "/data"}}))
    assert "cannot run" in project.run("plan", code=1).stderr


def test_p12_nodes_enforce_timeout_and_autostop_and_free_gpus_with_no_driver(project):
    project.fake_gpus("NVIDIA A100")
    declare(
        project,
        cluster("dev", run=hold(), resources={"autostop": {"idle_minutes": 0}}),
        job("slow", hold("never"), timeout="2s"),
        job("gpu", hold(), resources={"accelerators": "A100:1"}),
        job("later", depends_on="job/gpu"),
    )
    stderr = project.apply("--detach", code=None).stderr  # on a slow machine, it sees the timeout
    assert "job/later (PENDING), to start after what it depends on" in stderr
    assert "job/later, to start after what it depends on" in project.run("status").stdout
    release(project)
    wait_until(lambda: not project.processes())
    assert (homes(project, "dev")[0] / ".skyctl/halted").exists()

    project.write("other/skyctl.yaml", "project: other\n")
    project.write("other/main.yaml", json.dumps(job("next", resources={"accelerators": "A100:1"})))
    finish(project.spawn("-C", "other", "apply", "--yes"))
    assert statuses(project, "--refresh") == {
        "cluster/dev": "STOPPED",
        "job/gpu": "SUCCEEDED",
        "job/later": "PENDING",
        "job/slow": "FAILED",
    }
