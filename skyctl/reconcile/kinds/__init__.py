"""One pure step for each kind: from what is recorded and what was seen, to what to record and what to do."""

from collections.abc import Callable

from skyctl.reconcile.kinds import cluster, job, volume
from skyctl.reconcile.kinds.step import Situation, Step

_STEPS: dict[str, Callable[[Step], None]] = {"cluster": cluster.advance, "job": job.advance, "volume": volume.advance}
RUNNABLE_KINDS = frozenset(_STEPS)


def decide(situation: Situation) -> Step:
    step = Step(situation)
    if (unknown := step.blindness()) is None:
        _STEPS[situation.resource.kind](step)
    elif situation.resource.kind == "job":
        job.without_sight(step, unknown)
    else:
        step.cannot_look(unknown)
    return step
