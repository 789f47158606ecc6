"""Jobs queue for a Pool's workers."""

import pytest

from tests.e2e.support import (
    applied,
    assert_nothing_is_left,
    await_lines,
    declare,
    finish,
    hold,
    homes,
    job,
    kill_node,
    note,
    release,
)

pytestmark = pytest.mark.timeout(600)  # each is a long story, to pay for one start


def pool(word="one", keys=None, **settings):
    setup = f"echo {word} >~/word\n" + note("setups", word)
    return {"kind": "Pool", "name": "crew", "pool": settings or {"workers": 1}, "setup": setup, **(keys or {})}


def guest(name, then="", **keys):
    return job(name, note("ran", f"{name} $(cat ~/word)") + then, runs_on="pool/crew", **keys)


def test_jobs_see_one_setup_and_go_by_priority_and_are_packed_by_their_resources(project):
    project.fake_gpus("NVIDIA L4", "NVIDIA L4")
    replica_set = pool(keys={"resources": {"accelerators": "L4:2"}})
    whole = [guest(name, resources={"priority": rank}) for name, rank in (("a", 1), ("b", 3), ("c", 2))]
    half = note("gpus", "$CUDA_VISIBLE_DEVICES") + hold()
    halves = [guest(name, half, resources={"accelerators": "L4:1"}) for name in "xyz"]
    declare(project, replica_set, *whole, *halves)
    driver = project.spawn("apply", "--yes")
    assert len(set(await_lines(project, "gpus", 2))) == 2
    assert project.status("pool/crew")["workers"][0]["jobs"] == ["job/x", "job/y"]
    release(project)
    finish(driver)
    assert project.lines("ran")[:3] == ["b one", "c one", "a one"]
    assert (len(project.lines("ran")), project.lines("setups")) == (6, ["one"])


def test_the_queue_sizes_a_pool_and_a_lost_workers_job_is_queued_again(project):
    delays = {"upscale_delay_seconds": 0, "downscale_delay_seconds": 0}
    replica_set = pool(min_workers=0, max_workers=2, queue_length_threshold=0, **delays)
    declare(project, replica_set, guest("a", note("homes", "$HOME") + hold(), num_jobs=3))
    with (project.base / "log").open("w") as log:
        driver = project.spawn("apply", "--yes", stderr=log)
    assert sorted(await_lines(project, "homes", 2)) == list(map(str, homes(project, "crew")))

    kill_node(project, homes(project, "crew")[0], disk_too=True)
    await_lines(project, "homes", 3)
    release(project)
    assert driver.wait(120) == 0
    assert len(project.lines("ran")) == 4
    assert_nothing_is_left(project)


def test_an_update_waits_for_the_running_job_and_a_broken_one_keeps_the_old_workers(project):
    long = guest("long", hold() + note("ran", "ended $(cat ~/word)"))
    declare(project, pool("one"), long)
    project.apply("--detach")
    driver = project.spawn("apply", "--yes")
    await_lines(project, "ran")
    driver.kill()
    driver.wait()

    declare(project, pool("two"), long, guest("next"))
    driver = project.spawn("apply", "--yes")
    assert await_lines(project, "ran", 2) == ["long one", "next two"]
    release(project)
    finish(driver)
    assert project.lines("ran") == ["long one", "next two", "ended one"]
    [worker] = project.units()

    declare(project, pool(keys={"setup": "echo no such package; exit 4"}), long, guest("next"), guest("last"))
    told = project.apply(code=1).stderr
    assert "worker 3: setup exited with code 4" in told
    assert "no such package" in told
    assert "Not started: job/last" in told
    assert project.units() == [worker]

    declare(project, pool("two"), long, guest("next"), guest("last"))
    project.apply()
    assert (project.lines("ran")[3:], project.units()) == (["last two"], [worker])
    project.run("destroy", "--yes")
    assert_nothing_is_left(project)


def test_a_pool_whose_first_setup_fails_runs_nothing_until_it_is_retried(project):
    declare(project, pool(keys={"setup": "cp @OUT@/word ~"}, workers=2), guest("a"))
    found = applied(project, code=1)
    assert (found["pool/crew"]["status"], found["job/a"]["status"], project.units()) == ("FAILED", "PENDING", [])
    (project.out / "word").write_text("mended")
    project.run("retry", "pool/crew")
    assert project.lines("ran") == ["a mended"]


def test_workers_that_found_no_room_are_not_waited_for_once_the_queue_is_empty(project):
    project.fake_gpus("NVIDIA L4")
    size = {"max_workers": 3, "upscale_delay_seconds": 0}
    workers = {"kind": "Pool", "name": "w", "pool": size, "resources": {"accelerators": "L4"}}
    declare(project, workers, job("a", runs_on="pool/w", num_jobs=3))
    told = project.apply().stderr
    assert "waiting for L4:1 to be free" in told
    assert project.status("pool/w")["message"] == "1 worker"
