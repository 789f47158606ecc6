"""A Pool keeps workers, which are Clusters, for Jobs to queue for. It never takes one from under a Job."""

from dataclasses import replace

from skyctl.model.member import Member, Post, Role
from skyctl.model.resource import Status, Wait
from skyctl.reconcile.kinds.shared import autoscale, members
from skyctl.reconcile.kinds.shared.replica_set import Crew
from skyctl.reconcile.kinds.shared.step import Step
from skyctl.spec.models.manifest import Pool


def advance(step: Step) -> None:
    if step.accepted.deleting:
        members.delete_owner(step)
        return
    crew = Crew(step, Role.WORKER)
    crew.count_the_dead()
    for number, post in crew.posts.items():
        worker = crew.all[number]
        is_up = worker.status is Status.UP
        crew.mark(number, is_ready=is_up and crew.is_new(number), was_ready=post.was_ready or is_up)
        if is_up and not post.was_ready:
            step.note(misses=0)
    ready = [number for number, post in crew.posts.items() if post.is_ready]
    if ready and crew.basis is step.accepted:
        step.note_fleet(stable=step.accepted)
    target = _target(crew) if crew.basis else 0
    _resize(crew, target)
    crew.save()
    old = sum(not crew.is_new(number) for number in crew.posts)
    doing = f"{old} to be replaced" + ("" if crew.is_on_trial else " when idle") if old else ""
    crew.say(target, sum(post.is_ready for post in crew.posts.values()), doing)


def _is_busy(crew: Crew, number: int) -> bool:
    world, address = crew.step.world, crew.all[number].address
    return any(run.address != address for unit in world.units_of(address) for run in world.runs_on(unit.id))


def _has_no_room(crew: Crew, number: int) -> bool:
    worker = crew.all[number]
    return worker.wait is Wait.QUEUE and not crew.step.world.units_of(worker.address)


def _target(crew: Crew) -> int:
    step = crew.step
    assert isinstance(step.manifest, Pool)
    users = step.world.dependents_of(step.resource.address)
    queued = sum(
        user.progress.queued
        for user in users
        if user.progress.queued and getattr(user.accepted.content.manifest, "runs_on", None) == step.resource.address
    )
    busy = sum(_is_busy(crew, number) for number in crew.posts)
    scale = step.fleet.scale
    if not queued and (unplaced := sum(_has_no_room(crew, number) for number in crew.posts)):
        # The delay is for keeping workers that are set up. These would only keep an `apply` waiting.
        scale = replace(scale, target=min(scale.target, len(crew.posts) - unplaced))
    if not step.world.is_frozen(step.resource.address):
        step.note_fleet(scale=autoscale.scale_pool(scale, step.manifest.pool, queued, busy, step.now))
    return step.fleet.scale.target


def _resize(crew: Crew, target: int) -> None:
    new = [number for number in crew.posts if crew.is_new(number)]
    # Old workers take no Job. They are kept to fall back on, unless the new ones need their hardware.
    is_starved = not crew.leaving and any(crew.all[number].wait is Wait.QUEUE for number in new)
    for number in [number for number in crew.posts if number not in new and not _is_busy(crew, number)]:
        if is_starved or not (crew.is_on_trial and target and crew.posts[number].was_ready):
            crew.dismiss(number)
            is_starved = False
    idle = [number for number in new if not _is_busy(crew, number)]
    idle.sort(key=lambda number: (crew.posts[number].is_ready, not _has_no_room(crew, number), -number))
    for number in idle[: max(0, len(new) - target)]:
        crew.dismiss(number)
    old = sum(not crew.is_new(number) for number in crew.posts)
    if basis := crew.basis:
        for _ in range(min(target, max(1, target - old)) - len(new)):
            crew.enlist(basis, Member(Role.WORKER), Post(crew.step.now))
