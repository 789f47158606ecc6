"""A Pool keeps workers, which are Clusters, for Jobs to queue for. It never takes one from under a Job."""

from dataclasses import replace

from skyctl.model.member import Member, MemberStatus, Role
from skyctl.model.resource import Status, Wait
from skyctl.reconcile.kinds.shared import autoscale
from skyctl.reconcile.kinds.shared.replica_set import ReplicaSet, delete
from skyctl.reconcile.kinds.shared.step_types import ReplicaSetStep
from skyctl.spec.models.manifest import Pool


def advance(step: ReplicaSetStep) -> None:
    if step.accepted.deleting:
        delete(step)
        return
    replica_set = ReplicaSet(step, Role.WORKER)
    replica_set.drop_ended()
    for number, known in replica_set.statuses.items():
        worker = replica_set.all[number]
        is_up = worker.status is Status.UP
        replica_set.statuses[number] = replace(
            known,
            is_ready=is_up and replica_set.is_new(number),
            was_ready=known.was_ready or is_up,
        )
        if is_up and not known.was_ready:
            step.progress = replace(step.progress, misses=0)
    ready = [number for number, known in replica_set.statuses.items() if known.is_ready]
    if ready and replica_set.basis is step.accepted:
        step.record = replace(step.record, stable=step.accepted)
    target = _target(replica_set) if replica_set.basis else 0
    _resize(replica_set, target)
    replica_set.save()
    old = sum(not replica_set.is_new(number) for number in replica_set.statuses)
    doing = f"{old} to be replaced" + ("" if replica_set.is_unproven else " when idle") if old else ""
    replica_set.show_status(target, sum(known.is_ready for known in replica_set.statuses.values()), doing)


def _is_busy(replica_set: ReplicaSet, number: int) -> bool:
    world, address = replica_set.step.world, replica_set.all[number].address
    return any(run.address != address for unit in world.units_of(address) for run in world.runs_on(unit.id))


def _has_no_room(replica_set: ReplicaSet, number: int) -> bool:
    worker = replica_set.all[number]
    return worker.wait is Wait.QUEUE and not replica_set.step.world.units_of(worker.address)


def _target(replica_set: ReplicaSet) -> int:
    step = replica_set.step
    assert isinstance(step.manifest, Pool)
    queued = step.world.demand.slots[step.resource.address]
    busy = sum(_is_busy(replica_set, number) for number in replica_set.statuses)
    scale = step.record.scale
    if not queued and (unplaced := sum(_has_no_room(replica_set, number) for number in replica_set.statuses)):
        # The delay is for keeping workers that are set up. Workers with no machine would only keep an `apply` waiting.
        scale = replace(scale, target=min(scale.target, len(replica_set.statuses) - unplaced))
    if not step.world.is_frozen(step.resource.address):
        step.record = replace(
            step.record, scale=autoscale.scale_pool(scale, step.manifest.pool, queued, busy, step.now)
        )
        if step.record.scale.leaning:
            step.wake_at(autoscale.moves_at(step.record.scale, step.manifest.pool))
    return step.record.scale.target


def _resize(replica_set: ReplicaSet, target: int) -> None:
    new = [number for number in replica_set.statuses if replica_set.is_new(number)]
    # Old workers take no Job. They are kept to fall back on, unless the new ones need their hardware.
    is_starved = not replica_set.leaving and any(replica_set.all[number].wait is Wait.QUEUE for number in new)
    for number in [
        number for number in replica_set.statuses if number not in new and not _is_busy(replica_set, number)
    ]:
        if is_starved or not (replica_set.is_unproven and target and replica_set.statuses[number].was_ready):
            replica_set.remove(number)
            is_starved = False
    idle = [number for number in new if not _is_busy(replica_set, number)]
    idle.sort(
        key=lambda number: (replica_set.statuses[number].is_ready, not _has_no_room(replica_set, number), -number)
    )
    for number in idle[: max(0, len(new) - target)]:
        replica_set.remove(number)
    old = sum(not replica_set.is_new(number) for number in replica_set.statuses)
    if basis := replica_set.basis:
        for _ in range(min(target, max(1, target - old)) - len(new)):
            replica_set.add(basis, Member(Role.WORKER), MemberStatus(replica_set.step.now))
