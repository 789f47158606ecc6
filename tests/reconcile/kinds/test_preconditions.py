"""What a Job that waits for others says of them."""

from dataclasses import replace

import pytest

from skyctl.model.resource import Status
from skyctl.reconcile.kinds.shared.preconditions import _waiting_for
from tests.reconcile.plan.test_planner import applied, wanted


def fan_in(count):
    desired = {}
    for number in range(count):
        desired |= wanted(f"job/part-{number}", run="true")
    return applied(desired | wanted("job/report", run="true", depends_on=list(desired))).resources


@pytest.mark.parametrize(
    ("count", "message"),
    [(100, "waiting for job/part-7"), (101, "waiting for some of the 101 resources that it depends on")],
)
def test_a_need_that_is_under_way_is_named_unless_there_are_very_many(count, message):
    jobs = fan_in(count)
    assert _waiting_for(jobs["job/part-7"], jobs["job/report"]) == message


def test_a_failed_need_is_named_among_very_many():
    jobs = fan_in(101)
    part = jobs["job/part-7"]
    failed = replace(part, progress=replace(part.progress, status=Status.FAILED, outcome=Status.FAILED, generation=1))
    assert _waiting_for(failed, jobs["job/report"]) == "waiting for job/part-7, which is FAILED"
