"""Lifecycle hooks and the scheduling timeout on pods."""

from tests.e2e.support import cluster, declare, finish, job
from tests.harness import wait_until
from tests.providers.kubernetes.test_jobs import pod_spec, runs
from tests.providers.kubernetes.test_results import named

WORK = """
trap 'echo signalled; exit' TERM
echo "attempt $SKYCTL_ATTEMPT"
[[ $SKYCTL_ATTEMPT != 1 ]] || { sleep 600 & wait; }
"""


def test_a_deleted_pod_runs_its_preemption_hooks_and_one_that_is_never_placed_is_given_up(project, kube):
    hooks = {"hooks": [{"run": 'echo "$SKYPILOT_HOOK_EVENT hook with $TOKEN"', "timeout": 100}]}
    keys = {"config": hooks, "secrets": {"TOKEN": None}}
    nowhere = pod_spec(schedulerName="absent")
    declare(project, job("a", WORK, **keys), job("late", config=nowhere, job={"wait_for_scheduling_timeout": "5s"}))
    driver = project.spawn("apply", "--yes", env={"TOKEN": "hunter2-hunter2"})
    pod = named(kube.wait_for_log("attempt 1"), "a")
    assert kube.json("get", "pod", pod)["spec"]["terminationGracePeriodSeconds"] == 330 + 115
    kube.kubectl("delete", "pod", pod, "--wait=false")
    finish(driver, code=1)
    assert runs(project, "a") == [("LOST", None), ("SUCCEEDED", 0)]
    logs = [project.run("logs", "a", "--attempt", attempt).stdout.splitlines() for attempt in "12"]
    assert logs == [
        ["attempt 1", "skyctl: running a preemption hook", "preemption hook with ***", "signalled"],
        ["attempt 2", "skyctl: running a down hook", "down hook with ***"],
    ]
    assert (project.status("late")["status"], project.status("late")["reason"]) == ("CANCELLED", "scheduling_timed_out")
    wait_until(lambda: not kube.items())


def test_a_cluster_runs_its_down_hook_and_not_its_preemption_hook_when_it_is_destroyed(project, kube):
    wait = 'echo "$SKYPILOT_HOOK_EVENT hook"; until [[ -e /tmp/go ]]; do sleep 0.2; done; rm /tmp/go'
    declare(project, cluster("dev", config={"hooks": [{"run": wait}]}))
    project.apply()
    driver = project.spawn("destroy", "--yes")
    [pod] = kube.wait_for_log("down hook")
    kube.kubectl("exec", pod, "--", "touch", "/tmp/go")
    finish(driver)
    assert kube.items() == []
