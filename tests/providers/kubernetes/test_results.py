"""A Job runs once, whoever deletes its objects before a driver has read how it went."""

import sqlite3
from contextlib import closing

from tests.e2e.support import cluster, declare, finish, job
from tests.harness import wait_until
from tests.providers.kubernetes.test_jobs import runs

WAIT = "echo up; until [[ -e /tmp/now ]]; do sleep 0.1; done; echo last; "


def let_end(kube, pod):
    kube.kubectl("exec", pod, "--", "touch", "/tmp/now", check=False)


def named(names, start):
    return next(name for name in names if name.startswith(f"sky-{start}-"))


def test_a_result_outlives_its_job_and_for_a_while_its_pod_too(project, kube):
    endings = {"expired": 0, "deleted": 3, "running": 0, "purged": 0, "wiped": 4}
    declare(project, *(job(name, run=f"{WAIT}exit {code}") for name, code in endings.items()))
    project.apply("--detach")
    pods, jobs = kube.wait_for_log("up", len(endings)), [item["metadata"]["name"] for item in kube.items("jobs")]
    kube.kubectl("patch", "job", named(jobs, "expired"), "-p", '{"spec": {"ttlSecondsAfterFinished": 0}}')
    kube.kubectl("delete", "job", named(jobs, "running"))
    for name in endings.keys() - {"running"}:
        let_end(kube, named(pods, name))

    def ended():
        events = kube.json("get", "events")["items"]
        return {
            each["involvedObject"]["name"] for each in events if each["reason"] in ("Completed", "PodFailurePolicy")
        }

    wait_until(lambda: len(ended()) == len(endings) - 1)
    kube.kubectl("delete", "job", *(named(jobs, name) for name in ("deleted", "purged", "wiped")))
    kube.kubectl("delete", "pod", named(pods, "purged"), named(pods, "wiped"))
    # The collector has passed once each pod that is left has only the Service for an owner.
    wait_until(lambda: all(len(pod["metadata"]["ownerReferences"]) == 1 for pod in kube.items("pods")))
    wait_until(lambda: not kube.items("jobs"))
    assert len(kube.pods()) == 3
    # Nothing of ours would hold up the deletion of the namespace.
    wait_until(lambda: not any(item["metadata"].get("finalizers") for item in kube.items()))

    driver = project.spawn("apply", "--yes")
    wait_until(lambda: kube.pods() == [named(pods, "running")])
    let_end(kube, named(pods, "running"))
    assert driver.wait(timeout=120) == 1, driver.stderr.read()
    assert {name: runs(project, name) for name in endings} == {
        name: [("FAILED" if code else "SUCCEEDED", code)] for name, code in endings.items()
    }
    assert project.run("logs", "expired").stdout == "up\nlast\n"
    assert kube.items() == []


def test_a_run_whose_delivery_was_never_recorded_is_held_when_it_goes_with_its_pod(project, kube):
    run = 'echo "attempt $SKYCTL_ATTEMPT"; [[ $SKYCTL_ATTEMPT != 1 ]] || sleep 600'
    declare(project, cluster("c"), job("a", run, runs_on="cluster/c"))
    project.apply("--detach")
    [pod] = kube.wait_for_log("attempt 1")
    with closing(sqlite3.connect(project.state)) as state, state:  # as a kill just after the delivery leaves it
        state.execute("UPDATE run SET record = json_remove(record, '$.delivered', '$.status') WHERE address = 'job/a'")
    kube.kubectl("delete", "pod", pod)
    wait_until(lambda: kube.pods("Running"))
    project.apply(code=1)
    assert runs(project, "job/a") == [("UNKNOWN", None)]


def test_a_job_on_a_deleted_pod_is_told_once_and_moves_only_when_it_has_stopped(project, kube):
    mount = {"containers": [{"volumeMounts": [{"name": "out", "mountPath": "/out"}]}]}
    kube.configure(pod_config={"spec": mount | {"volumes": [{"name": "out", "hostPath": {"path": str(project.out)}}]}})
    run = """
    trap 'echo told >>/out/notes; sleep 6; echo saved >>/out/notes; exit' TERM
    echo "attempt $SKYCTL_ATTEMPT" | tee -a /out/notes
    [[ $SKYCTL_ATTEMPT != 1 ]] || sleep 600
    """
    declare(project, {"kind": "Pool", "name": "w", "pool": {"workers": 2}}, job("a", run, runs_on="pool/w"))
    driver = project.spawn("apply", "--yes")
    [pod] = kube.wait_for_log("attempt 1")
    kube.kubectl("delete", "pod", pod, "--wait=false")
    finish(driver)
    assert project.lines("notes") == ["attempt 1", "told", "saved", "attempt 2"]
