"""`config.hooks` through the commands, `event_callback` and `job.wait_for_scheduling_timeout`."""

import pytest

from skyctl.spec.settings.callbacks import why_no_callbacks
from skyctl.spec.settings.project import load_project
from tests.e2e.support import (
    assert_nothing_is_left,
    await_lines,
    cluster,
    declare,
    files_holding,
    finish,
    hold,
    homes,
    job,
    kill_node,
    note,
    release,
    statuses,
    use_faulty_provider,
)
from tests.harness import wait_until

CALLBACK = 'echo "$JOB_STATUS" >>"@OUT@/$TASK_NAME"\n'


def test_a_clusters_hooks_run_once_on_its_head_before_its_work_is_ended_and_change_in_place(project):
    def write(version):
        script = note("events", f"{version} $SKYPILOT_HOOK_EVENT $SKYPILOT_NODE_RANK ${{#TOKEN}}") + 'echo "$TOKEN"'
        run = f"trap '{note('events', 'signal').strip()}; exit' TERM\n" + note("ran") + hold("never")
        keys = {"num_nodes": 2, "secrets": {"TOKEN": None}, "config": {"hooks": [{"run": script}]}}
        declare(project, cluster("dev", run=run, **keys))

    project.env["TOKEN"] = "hunter2-hunter2"
    write("old")
    assert "not honoured" not in project.apply().stderr
    await_lines(project, "ran", 2)
    write("new")
    project.apply()
    project.run("stop", "dev")
    assert project.lines("events") == ["new stop 0 15", "signal", "signal"]
    assert "***" in (homes(project, "dev")[0] / "sky_logs/hooks.log").read_text()
    assert files_holding("hunter2", project.home) == []
    project.run("start", "dev")
    project.run("destroy", "--yes")
    assert (project.lines("events")[3:], len(project.lines("ran"))) == (["new down 0 15"], 2)
    assert_nothing_is_left(project)


def test_a_callback_hears_of_each_change_in_order_and_its_failure_changes_nothing(project):
    variables = note("variables", "$TASK_ID $EVENT_TYPE $CLUSTER_NAME $WHO [$CLOUD_KEY] $JOB_ID $SKYPILOT_TASK_ID")
    run = note("ids", "$SKYPILOT_MANAGED_JOB_ID $SKYPILOT_TASK_ID") + f"((SKYCTL_ATTEMPT > 1)) || {hold('never')}"
    declare(
        project,
        job("lost", run, event_callback=CALLBACK + variables, envs={"WHO": "me"}),
        job("bad", "exit 1", event_callback=CALLBACK + "echo no such channel >&2; exit 1"),
        job("cancelled", hold("never"), event_callback=CALLBACK),
        job("held", event_callback=CALLBACK, depends_on="job/bad"),
    )
    driver = project.spawn("apply", "--yes", env={"CLOUD_KEY": "the driver's own"})
    await_lines(project, "lost", 3)
    await_lines(project, "ids")
    kill_node(project, homes(project, "lost")[0])
    await_lines(project, "cancelled", 3)
    project.run("cancel", "cancelled")
    finish(driver, code=1)
    started = ["SUBMITTED", "STARTING", "STARTED"]
    assert project.lines("lost") == [*started, "RECOVERING", "RECOVERED", "SUCCEEDED"]
    assert project.lines("bad") == [*started, "FAILED"]
    assert project.lines("cancelled") == [*started, "CANCELLING", "CANCELLED"]
    assert set(project.lines("variables")) == {f"0 Spot lost me [] {project.lines('ids')[0]}"}
    assert "for FAILED failed: no such channel" in project.run("events", "bad").stdout
    project.run("destroy", "--yes")
    assert (project.lines("held"), len(project.lines("lost"))) == (["CANCELLING", "CANCELLED"], 6)


def test_a_callback_that_is_added_later_runs_nothing_again_and_hears_only_of_what_follows(project):
    declare(project, job("done", note("ran")))
    project.apply()
    declare(project, job("done", note("ran")), job("going", note("ran") + hold()))
    project.apply("--detach")
    keys = {"event_callback": CALLBACK, "job": {"wait_for_scheduling_timeout": 1}}
    declare(project, job("done", note("ran"), **keys), job("going", note("ran") + hold(), **keys))
    project.apply("--detach")
    release(project)
    project.apply()
    assert (project.lines("ran"), project.lines("done"), project.lines("going")) == (["1", "1"], [], ["SUCCEEDED"])


def test_a_callback_does_not_run_where_no_task_may_run_on_the_drivers_machine(project):
    use_faulty_provider(project)
    declare(project, job("a", event_callback=CALLBACK))
    assert "`providers` does not list `local`" in project.apply().stderr
    assert project.lines("a") == []


@pytest.mark.parametrize(
    ("policy", "is_honoured"),
    [("{allowed_infra: [ssh]}", False), ("{hook: rules.py:check}", False), ("{allowed_infra: [ssh, local]}", True)],
)
def test_a_policy_that_may_keep_tasks_off_local_keeps_callbacks_off_it(project, policy, is_honoured):
    project.write("skyctl.yaml", f"project: test\npolicy: {policy}\n")
    assert (why_no_callbacks(load_project(project.root)) == "") is is_honoured


def test_a_job_that_gets_no_nodes_in_time_is_cancelled_but_not_one_that_waits_for_a_dependency(project):
    project.fake_gpus("H100")
    gpu, limit = {"resources": {"accelerators": "H100:1"}}, {"job": {"wait_for_scheduling_timeout": "1s"}}
    first = job("first", hold("never"), **gpu)
    declare(project, first)
    project.apply("--detach")
    declare(project, first, job("late", **gpu, **limit), job("after", depends_on="job/first", **limit))
    driver = project.spawn("apply", "--yes")
    wait_until(lambda: statuses(project).get("job/late") == "CANCELLED")
    late = project.status("late")
    assert (late["reason"], project.status("after")["status"]) == ("scheduling_timed_out", "PENDING")
    assert late["message"] == "it did not start within its `wait_for_scheduling_timeout` of 1s"
    project.run("cancel", "first")
    finish(driver, code=1)
