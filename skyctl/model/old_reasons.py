"""Reason codes for runs and outcomes that an earlier version stored with only a sentence.

This is the one place that reads such sentences. They are what that version wrote, so their wording never changes.
"""

import re

from skyctl.model.reason import Reason
from skyctl.model.resource import Progress, Status
from skyctl.model.unit import Run

_STOPS = {
    "it was deleted": Reason.DELETED,
    "it was cancelled": Reason.CANCELLED,
    "its spec was replaced": Reason.SPEC_REPLACED,
    "the primary Jobs of its group have ended": Reason.GROUP_ENDED,
    "its nodes are being replaced": Reason.HARDWARE_REPLACED,
    "its Cluster was stopped": Reason.CLUSTER_STOPPED,
    "autostop takes its nodes down": Reason.AUTOSTOPPED,
    "a node was lost": Reason.NODE_LOST,
}
_FAILURES = {
    "timed out: it ran past its `timeout`": Reason.TIMED_OUT,
    "autostop ended it, as `wait_for` is `none`": Reason.AUTOSTOPPED,
}


def run_reason(run: Run) -> Reason:
    """Why the run ended as it did, or is being stopped."""
    if run.reason or run.status is Status.SUCCEEDED:
        return run.reason
    if run.cannot_start:
        return Reason.CANNOT_START
    if run.stop_reason.endswith(" was stopped or replaced"):
        return Reason.CLUSTER_STOPPED
    if run.stop_reason:
        return _STOPS.get(run.stop_reason, Reason.UNHEALTHY)
    return {
        Status.FAILED: _FAILURES.get(run.message, Reason.RUN_FAILED),
        Status.FAILED_SETUP: Reason.SETUP_FAILED,
        Status.LOST: Reason.NODE_LOST if run.is_confirmed else Reason.CUT_SHORT,
        Status.UNKNOWN: Reason.RESULT_UNKNOWN,
    }.get(run.status, Reason.NONE)


def found_port_in_use(progress: Progress) -> bool:
    if progress.outcome_reason:
        return progress.outcome_reason is Reason.PORT_IN_USE
    return re.fullmatch(r"port \d+ is in use on its host", progress.outcome_message) is not None
