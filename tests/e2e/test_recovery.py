"""What runs again when a rank or a node is lost, and what does not."""

from tests.e2e.support import (
    assert_nothing_is_left,
    await_lines,
    await_strikes,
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
    use_faulty_provider,
)
from tests.harness import wait_until


def test_a_finished_job_is_not_run_again_however_long_the_loop_goes_on(project):
    faults = use_faulty_provider(project)
    declare(project, job("once", note("once")), job("long", note("long") + hold(), depends_on="job/once"))
    driver = project.spawn("apply", "--yes")
    await_lines(project, "long")
    (faults / "nodes-unreachable").touch()  # each pass now leaves a mark
    await_strikes(faults, "nodes-unreachable", 5)
    driver.kill()
    (faults / "nodes-unreachable").unlink()
    release(project)
    project.apply()
    assert project.lines("once") == ["1"]


def test_a_node_lost_in_setup_is_recovered_but_a_setup_that_fails_is_final(project):
    recovery = {"job_recovery": {"max_restarts_on_errors": 3}}
    declare(
        project,
        job("lost", setup=note("lost") + hold()),
        job("wrong", note("ran"), setup=note("wrong") + "exit 4", resources=recovery),
    )
    driver = project.spawn("apply", "--yes")
    await_lines(project, "lost")
    kill_node(project, homes(project, "lost")[0])
    release(project)
    assert "setup exited with code 4" in finish(driver, 1)
    assert statuses(project) == {"job/lost": "SUCCEEDED", "job/wrong": "FAILED_SETUP"}
    assert [project.lines(name) for name in ("lost", "wrong", "ran")] == [["1", "2"], ["1"], []]


def test_a_rank_that_fails_stops_the_others_even_with_no_driver_and_is_named(project):
    fails = f"if [ $SKYPILOT_NODE_RANK = 2 ]; then {hold()} echo rank two broke; exit 9; fi\n"
    declare(project, job("gang", fails + hold("never"), num_nodes=4))
    project.apply("--detach")
    release(project)
    wait_until(lambda: not project.processes())
    stderr = project.apply(code=1).stderr
    assert "run exited with code 9 on rank 2" in stderr
    assert "| rank two broke" in stderr


def test_losing_a_worker_restarts_the_gang_and_no_old_rank_meets_a_new_one(project):
    second = 'for pid in $(cat @OUT@/pids); do kill -0 $pid && echo "$pid" >>@OUT@/survivors; done; true'
    run = f"if [ $SKYCTL_ATTEMPT = 1 ]; then {note('pids', '$$')} {hold('never')} else {second}; fi"
    declare(project, job("gang", note("ids", "$SKYPILOT_TASK_ID") + run, num_nodes=3))
    driver = project.spawn("apply", "--yes")
    pids = await_lines(project, "pids", 3)
    kill_node(project, homes(project, "gang")[2], disk_too=True)
    assert "it was cut short on rank 2" in finish(driver)
    assert not any(map(is_alive, pids))
    assert len(project.lines("ids")) == 6
    assert len(set(project.lines("ids"))) == 1
    assert_nothing_is_left(project)


def test_another_unit_at_the_same_address_does_not_pass_for_the_lost_one(project):
    declare(project, cluster("dev"))
    project.apply()
    [unit] = project.units()
    for suffix in ("", ".json"):
        (project.home / f"local/{unit}{suffix}").rename(project.home / f"local/newcomer{suffix}")
    assert project.changes() == {"cluster/dev": "repair"}
