"""A resource and its runs say by a code why they are as they are."""

from skyctl.model.reason import Reason
from tests.simulation.history import History
from tests.simulation.test_recovery import ENDLESS, lose_each_attempt, resource, until_running


def test_a_job_and_its_runs_keep_the_reason_for_each_ending(stage):
    history = History(stage)
    history.edit("job", ENDLESS)
    lose_each_attempt(history, is_confirmed=True, most=1)
    lose_each_attempt(history, is_confirmed=False, most=1)
    assert until_running(history)
    assert resource(stage).reason is Reason.NONE
    history.order("job", "cancel")
    history.settle()
    assert resource(stage).reason is Reason.CANCELLED
    assert [run.reason for run in stage.store.runs("job/job")] == [Reason.NODE_LOST, Reason.CUT_SHORT, Reason.CANCELLED]


def test_a_held_job_and_the_one_behind_it_each_have_their_reason(stage):
    history = History(stage)
    history.declare({"job": "gpu", "next": "after_job"})
    assert until_running(history)
    history.preempt(0, True, False)
    history.run(30)
    assert resource(stage).reason is Reason.RESULT_UNKNOWN
    assert resource(stage, "job/next").reason is Reason.DEPENDENCY_NOT_READY
