"""One pure step for each kind: from what is recorded and what was seen, to what to record and what to do."""

from collections.abc import Callable

from skyctl.reconcile.kinds import cluster, job
from skyctl.reconcile.kinds.step import Situation, Step

_STEPS: dict[str, Callable[[Step], None]] = {"cluster": cluster.advance, "job": job.advance}
RUNNABLE_KINDS = frozenset(_STEPS)


def decide(situation: Situation) -> Step:
    step = Step(situation)
    if not step.is_blind():
        _STEPS[situation.resource.kind](step)
    return step
