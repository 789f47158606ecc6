"""Whatever dies or fills up, the end is a correct world or a clear error."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from tests.e2e.support import (
    applied,
    assert_nothing_is_left,
    await_lines,
    await_text,
    cluster,
    declare,
    finish,
    hold,
    homes,
    is_alive,
    job,
    kill_node,
    note,
    release,
    statuses,
)
from tests.harness import require, wait_until


def declare_graph(project):
    """Four layers of three Jobs, each after two of the layer before. Gives what each rank must have noted."""
    jobs, expected = [], []
    for index in range(12):
        layer, place = divmod(index, 3)
        before = [f"job/j{3 * (layer - 1) + (place + step) % 3}" for step in (0, 1)] if layer else []
        keys = [{}, {"num_nodes": 2}, {"runs_on": "cluster/dev"}][place]
        run = note("ran", f"j{index} $SKYPILOT_NODE_RANK $SKYCTL_ATTEMPT") + "sleep 0.1"
        jobs.append(job(f"j{index}", run, depends_on=before, **keys))
        expected += [f"j{index} {rank} 1" for rank in range(keys.get("num_nodes", 1))]
    declare(project, cluster("dev", setup=note("ran", "setup")), *jobs)
    return sorted([*expected, "setup"])


def assert_converged(project, expected):
    assert sorted(project.lines("ran")) == expected
    plan = project.json("plan")
    assert (plan["changes"], plan["warnings"]) == ([], [])
    assert [unit.partition("-")[0] for unit in project.units()] == ["dev"]
    wait_until(lambda: not project.processes())


@pytest.mark.parametrize("seed", range(int(os.environ.get("CRASH_SEEDS", "2"))))
def test_each_job_runs_once_though_apply_is_killed_at_random_moments(project, seed):
    expected, chance = declare_graph(project), random.Random(seed)
    for _ in range(8):
        driver = project.spawn("apply", "--yes")
        # Counting from the plan's first line spends the kills on accepting and driving, however slow the machine.
        driver.stdout.readline()
        time.sleep(chance.uniform(0, 0.7))
        driver.kill()
        stderr = driver.communicate()[1]
        assert "Another skyctl is driving" not in stderr
        assert "error" not in stderr.lower()
    assert "Another skyctl is driving" not in project.apply().stderr
    assert_converged(project, expected)


def test_queues_restarts_and_a_destroy_also_survive_kills_at_random_moments(project):
    def kill_repeatedly(command, times):
        for _ in range(times):
            driver = project.spawn(command, "--yes")
            driver.stdout.readline()
            time.sleep(chance.uniform(0, 0.5))
            driver.kill()
        project.run(command, "--yes")

    chance = random.Random(int(os.environ.get("CRASH_SEEDS", "2")))
    project.fake_gpus("NVIDIA A100")
    resources = {"accelerators": "A100:1", "job_recovery": {"max_restarts_on_errors": 1}}
    run = "mkdir @OUT@/gpu || exit 0\n" + note("ran") + "sleep 0.1; rmdir @OUT@/gpu; [ $SKYCTL_ATTEMPT = 2 ]"
    dev = cluster("dev", run=hold("never"), num_nodes=2)
    declare(project, dev, *(job(name, run, resources=resources) for name in "abc"))
    kill_repeatedly("apply", 5)
    assert sorted(project.lines("ran")) == ["1"] * 3 + ["2"] * 3
    kill_repeatedly("destroy", 2)
    assert statuses(project) == {}
    assert_nothing_is_left(project)


def test_applies_that_race_to_make_the_state_all_succeed_and_run_each_job_once(project):
    expected = declare_graph(project)
    for driver in [project.spawn("apply", "--yes") for _ in range(3)]:
        finish(driver)
    assert_converged(project, expected)
    assert len(project.json("history")["history"]) == 1


def test_a_second_apply_has_its_change_driven_by_the_first_and_takes_over_when_that_dies(project):
    a = job("a", note("a") + hold())
    declare(project, a)
    first = project.spawn("apply", "--yes")
    await_lines(project, "a")
    declare(project, a, job("b", note("b")), job("c", note("c"), depends_on="job/a"))
    second = project.spawn("apply", "--yes")
    await_text(second.stderr, "Following it")
    await_lines(project, "b")
    first.kill()
    release(project)
    finish(second)
    assert [project.lines(name) for name in "abc"] == [["1"]] * 3


def test_a_state_deleted_under_a_running_apply_is_an_error_and_recover_takes_all_back(project):
    declare(
        project,
        cluster("dev", setup=note("dev")),
        job("first", note("first")),
        job("own", note("own") + hold(), depends_on="job/first", num_nodes=2),
        job("guest", note("guest") + hold(), runs_on="cluster/dev"),
        job("last", note("last"), depends_on=["job/own", "job/guest"]),
    )
    driver = project.spawn("apply", "--yes")
    await_lines(project, "own", 2)
    await_lines(project, "guest")
    shutil.rmtree(project.state.parent)
    assert "skyctl state recover" in finish(driver, 1)
    assert "skyctl state recover" in project.apply(code=1).stderr
    assert not project.state.exists()

    project.run("state", "recover")
    assert project.changes() == {"job/last": "create"}
    release(project)
    project.apply()
    assert [project.lines(name) for name in ("dev", "first", "guest", "last", "own")] == [["1"]] * 4 + [["1", "1"]]
    project.run("destroy", "--yes")
    assert_nothing_is_left(project)


def test_a_restored_backup_doubles_nothing_that_was_started_after_it(project):
    declare(project, job("a", note("a") + hold("gate")), job("b", note("b") + hold(), depends_on="job/a"))
    project.apply("--detach")
    project.run("state", "backup", project.base / "backup")
    release(project, "gate")
    wait_until(lambda: not project.processes())
    project.apply("--detach")
    await_lines(project, "b")

    shutil.copy(project.base / "backup", project.state)
    project.run("state", "recover")
    release(project)
    assert {item["status"] for item in applied(project).values()} == {"SUCCEEDED"}
    assert project.lines("a") == project.lines("b") == ["1"]
    assert_nothing_is_left(project)


class SmallDisk:
    def __init__(self, path):
        self.path = path

    def fill(self):
        with suppress(OSError), open(self.path / "filler", "wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))

    def free(self):
        (self.path / "filler").unlink()


@pytest.fixture
def disk(project):
    path = project.base / "disk"
    path.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", path], capture_output=True, check=False)
    require(mount.returncode == 0, "mounting a tmpfs needs root")
    yield SmallDisk(path)
    project.close()
    subprocess.run(["umount", "--lazy", path], check=True)


def test_a_full_disk_under_state_is_a_clear_error_and_loses_nothing(project, disk):
    project.env["SKYCTL_STATE"] = str(disk.path / "skyctl.db")
    declare(project, job("a", note("a") + hold()), job("b", note("b"), depends_on="job/a"))
    disk.fill()
    assert "disk has space" in project.apply(code=1).stderr
    assert project.units() == []

    disk.free()
    driver = project.spawn("apply", "--yes")
    await_lines(project, "a")
    disk.fill()
    release(project)
    assert "disk has space" in finish(driver, 1)

    disk.free()
    project.apply()
    assert project.lines("a") == project.lines("b") == ["1"]
    assert_nothing_is_left(project)


def test_a_full_disk_under_the_nodes_is_a_clear_error_and_runs_no_job_twice(project, disk):
    project.home = disk.path / "home"
    project.env["SKYCTL_HOME"] = str(project.home)
    declare(project, job("a", note("a") + hold() + note("ended")))
    disk.fill()
    assert "No space left on device" in project.apply(code=1).stderr

    disk.free()
    project.apply("--detach")
    disk.fill()
    release(project)
    await_lines(project, "ended")
    assert applied(project)["job/a"]["status"] == "SUCCEEDED"
    assert project.lines("a") == ["1"]
    assert_nothing_is_left(project)


@pytest.mark.parametrize("disk_too", [False, True], ids=["processes", "folder"])
def test_a_job_whose_node_is_killed_with_no_driver_about_is_drift_and_is_recovered(project, disk_too):
    declare(project, job("a", note("a") + hold()))
    project.apply("--detach")
    await_lines(project, "a")
    kill_node(project, homes(project, "a")[0], disk_too)
    assert project.changes() == {"job/a": "repair"}
    assert statuses(project, "--refresh") == {"job/a": "RECOVERING"}
    release(project)
    assert [run["status"] for run in applied(project)["job/a"]["runs"]] == ["LOST", "SUCCEEDED"]
    assert_nothing_is_left(project)


def test_a_cluster_that_loses_a_node_is_repaired_and_its_job_starts_again(project):
    declare(
        project,
        cluster("dev", num_nodes=2, setup=note("setup"), run=note("run") + hold("never")),
        job("guest", note("guest") + hold(), runs_on="cluster/dev"),
    )
    driver = project.spawn("apply", "--yes")
    await_lines(project, "guest")
    await_lines(project, "run", 2)
    before, notes = project.units(), homes(project, "dev")[0] / "notes"
    notes.write_text("kept")
    kill_node(project, homes(project, "dev")[1], disk_too=True)
    await_lines(project, "guest", 2)
    release(project)
    finish(driver)
    assert project.lines("setup") == await_lines(project, "run", 4) == ["1", "1", "2", "2"]
    assert (project.units(), notes.read_text()) == (before, "kept")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_releases_the_lease_leaves_the_job_running_and_says_how_to_go_on(project, number):
    declare(project, job("a", note("a", "$$") + hold()))
    driver = project.spawn("apply", "--yes", start_new_session=True)
    await_text(driver.stderr, "RUNNING")
    [pid] = await_lines(project, "a")
    os.killpg(driver.pid, number)  # a terminal signals the whole group
    assert "Run `skyctl apply` to go on" in finish(driver, 1)
    assert project.json("status")["driver"] is None
    assert is_alive(pid)
    assert statuses(project, "--refresh") == {"job/a": "RUNNING"}


def test_units_of_another_state_are_reported_and_never_touched(project):
    declare(project, cluster("dev"))
    project.apply()
    units, other = project.units(), {"SKYCTL_STATE": str(project.base / "other.db")}
    assert "skyctl state recover" in project.apply(env=other, code=1).stderr

    declare(project, job("a"))
    assert f"the unit {units[0]}" in project.apply(env=other).stderr
    project.run("destroy", "--yes", env=other)
    assert project.units() == units


def test_a_setup_and_a_stop_that_lose_their_driver_are_taken_up_again(project):
    stubborn = "trap '" + note("term").replace("\n", "; ") + hold("end").strip() + "; exit' TERM\n"
    declare(project, cluster("dev", setup=note("setup") + hold(), run=stubborn + note("run") + hold("never")))
    for command, evidence, gate in (("apply --yes", "setup", "go"), ("stop dev", "term", "end")):
        driver = project.spawn(*command.split())
        await_lines(project, evidence)
        driver.kill()
        driver.wait()
        release(project, gate)
        status = applied(project)["cluster/dev"]["status"]
        assert status == ("UP" if gate == "go" else "STOPPED")
        await_lines(project, "run")
    assert project.lines("setup") == project.lines("run") == ["1"]


def test_a_live_holder_keeps_the_lease_and_a_displaced_one_starts_nothing(project):
    declare(project, job("a", hold()), job("b", note("b"), depends_on="job/a"))
    first = project.spawn("apply", "--yes")
    await_text(first.stderr, "RUNNING")
    assert f"pid {first.pid}" in project.apply("--detach").stderr
    assert f"pid {first.pid}" in project.run("state", "unlock", "--yes").stderr

    second = project.spawn("apply", "--yes")
    release(project)
    finish(second)
    finish(first)
    assert project.lines("b") == ["1"]
