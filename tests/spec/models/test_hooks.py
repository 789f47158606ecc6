import pytest
from pydantic import ValidationError

from skyctl.spec.models.hooks import hooks_of
from skyctl.spec.models.manifest import KINDS


def task(kind, **keys):
    return KINDS[kind].model_validate({"kind": kind, "name": "a", **keys})


@pytest.mark.parametrize(
    ("kind", "down", "event"), [("Cluster", False, "stop"), ("Cluster", True, "down"), ("Job", False, "down")]
)
def test_autostops_hook_is_one_more_hook(kind, down, event):
    autostop = {"down": down, "hook": "old", "hook_timeout": 5}
    found = hooks_of(task(kind, config={"hooks": [{"run": "new"}]}, resources={"autostop": autostop}))
    assert found == (("new", ("stop", "preemption", "down"), 3600), ("old", (event,), 5))


def test_a_job_on_a_cluster_has_no_hooks():
    assert hooks_of(task("Job", runs_on="cluster/dev", config={"hooks": [{"run": "sync"}]})) == ()


def test_the_keys_of_skypilots_later_version_are_read():
    limited = task(
        "Job", job={"wait_for_scheduling_timeout": 7200}, resources={"accelerator_args": {"multi_host": True}}
    )
    assert limited.job.wait_for_scheduling_timeout == "2h"
    assert limited.resources.candidates[0].accelerator_args.multi_host
    assert task("Job", job={}).canonical() == task("Job").canonical()
    with pytest.raises(ValidationError, match="no time to start"):
        task("Job", job={"wait_for_scheduling_timeout": "0h"})
