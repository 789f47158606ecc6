"""Records that have only a sentence still get a reason code."""

import pytest

from skyctl.model.observed import Ending, Rank
from skyctl.model.old_reasons import found_port_in_use, run_reason
from skyctl.model.reason import Reason
from skyctl.model.resource import Progress, Status
from skyctl.model.unit import Run
from skyctl.reconcile.kinds.shared.endings import judged

OUTLIVED = "the primary Jobs of its group have ended"


def run(**stored):
    return Run("r-1", "job/a", "u", 1, 1, (0,), (), 0, **stored)


@pytest.mark.parametrize(
    ("stored", "reason"),
    [
        ({"status": Status.RUNNING}, Reason.NONE),
        ({"status": Status.SUCCEEDED, "stop_reason": "it was cancelled"}, Reason.NONE),
        ({"status": Status.CANCELLED, "stop_reason": "it was cancelled"}, Reason.CANCELLED),
        ({"stop_reason": "cluster/dev was stopped or replaced"}, Reason.CLUSTER_STOPPED),
        ({"stop_reason": "no such image", "cannot_start": True}, Reason.CANNOT_START),
        ({"status": Status.FAILED, "message": "timed out: it ran past its `timeout`"}, Reason.TIMED_OUT),
        ({"status": Status.FAILED, "exit_code": 124}, Reason.RUN_FAILED),
        ({"status": Status.LOST, "is_confirmed": True}, Reason.NODE_LOST),
        ({"status": Status.LOST}, Reason.CUT_SHORT),
        ({"stop_reason": OUTLIVED, "reason": Reason.UNHEALTHY}, Reason.UNHEALTHY),
    ],
)
def test_a_run_has_a_reason(stored, reason):
    assert run_reason(run(**stored)) is reason


def test_a_helper_that_was_being_stopped_across_an_upgrade_ends_with_its_group():
    ended = judged(run(stop_reason=OUTLIVED), [Rank(ending=Ending.STOPPED, over=True)], "")
    assert ended.reason is Reason.GROUP_ENDED


def test_a_port_in_use_is_known_by_its_code_or_else_by_its_sentence():
    sentence = "port 20001 is in use on its host"
    assert found_port_in_use(Progress(outcome_message=sentence))
    assert found_port_in_use(Progress(outcome_reason=Reason.PORT_IN_USE))
    assert not found_port_in_use(Progress(outcome_message=sentence, outcome_reason=Reason.RUN_FAILED))
