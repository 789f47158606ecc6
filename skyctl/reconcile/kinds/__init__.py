"""One pure step for each kind: from what is recorded and what was seen, to what to record and what to do."""

from collections.abc import Callable

from skyctl.model.member import Role
from skyctl.model.resource import Wait
from skyctl.reconcile.kinds import bucket, pool, volume
from skyctl.reconcile.kinds.cluster import cluster
from skyctl.reconcile.kinds.job import job, schedule, sweep
from skyctl.reconcile.kinds.service import endpoint, service
from skyctl.reconcile.kinds.shared.step import Situation, Step

_STEPS: dict[str, Callable[[Step], None]] = {
    "cluster": cluster.advance,
    "job": schedule.advance,
    "service": service.advance,
    "pool": pool.advance,
    "volume": volume.advance,
    "bucket": bucket.advance,
    Role.TICK: sweep.advance,
    Role.TRIAL: job.advance,
    Role.REPLICA: job.advance,
    Role.WORKER: cluster.advance,
    Role.GATEWAY: endpoint.advance_gateway,
    Role.ENDPOINT: endpoint.advance,
}


def decide(situation: Situation) -> Step:
    step, resource = Step(situation), situation.resource
    if (unknown := step.unobservable()) is None:
        _STEPS[resource.role or resource.kind](step)
    elif resource.runs_as_job:
        job.while_unobservable(step, unknown)
    else:
        step.cannot_observe(unknown)
    if step.progress.wait is Wait.NOTHING and step.progress.rested != resource.revision:
        step.note(rested=resource.revision)
    return step
