"""What must be true before a resource starts anything, or is taken away."""

from skyctl.model.kind import Kind
from skyctl.model.resource import Resource, Status, Wait
from skyctl.model.world import World
from skyctl.reconcile.kinds.shared.step import Step, Trigger
from skyctl.spec.models.manifest import Pool

SUSPENDED = "it is suspended until `skyctl resume`"


def may_start(step: Step, status: Status) -> bool:
    """If not, the step is left saying why, with `status`."""
    sleeping = []
    for address in step.accepted.needs:
        other = step.world.resources.get(address)
        if _is_unmanaged(address, other, step.resource):
            continue
        if other is None or other.accepted.deleting:
            step.say(status, Wait.PERSON, f"it needs {address}, which has been removed")
            return False
        if other.is_current and other.progress.idle and other.status is Status.STOPPED:
            sleeping.append(address)
        elif _has_moved_on(other, step.resource):
            step.say(status, Wait.DEPENDENCY, f"{address} has changed since this was planned; apply this again")
            return False
        elif not _is_ready(other, step.resource):
            step.say(status, Wait.DEPENDENCY, f"waiting for {address}{_why_not(other)}")
            return False
    if step.situation.orphan:
        message = (
            f"the unit {step.situation.orphan} was left by a lost state, or is another's; `skyctl plan` says which"
        )
        step.say(status, Wait.PERSON, message)
        step.wake_on(Trigger.REFRESH)
    elif step.world.is_frozen(step.resource.address):
        step.say(status, Wait.PERSON, SUSPENDED)
    elif step.situation.missing:
        step.say(status, Wait.PERSON, lacking(step))
    elif not step.has_passed(step.progress.not_before):
        step.say(status, Wait.QUEUE, step.progress.outcome_message)
    elif sleeping:
        step.note(wakes=tuple(sleeping))
        step.say(status, Wait.DRIVER, f"starting {' and '.join(sleeping)}")
    else:
        return True
    return False


def _is_unmanaged(address: str, other: Resource | None, user: Resource) -> bool:
    """A bucket that is mounted needs no manifest."""
    if not address.startswith("bucket/") or (other and not other.accepted.deleting):
        return False
    is_doomed = other is not None and getattr(other.accepted.content.manifest, "deletes_data", False)
    return not is_doomed and address not in user.accepted.content.manifest.depends_on


def lacking(step: Step) -> str:
    step.note(lacks_secret=True)
    return "waiting for " + "; ".join(step.situation.missing)


def _has_moved_on(before: Resource, after: Resource) -> bool:
    """As `--target` leaves it. To start now would be to run again after the next plan, on the same input."""
    if not (before.kind is after.kind is Kind.JOB):
        return False
    identity, upstream = before.accepted.identity, after.accepted.upstream
    return upstream.get(before.address) != identity and identity not in upstream.values()  # it may have been renamed


def _is_ready(other: Resource, user: Resource) -> bool:
    if other.kind == "job":
        return other.outcome is Status.SUCCEEDED
    if other.kind == "pool" and getattr(user.accepted.content.manifest, "runs_on", None) == other.address:
        return _takes_jobs(other, user)
    is_rolling = other.kind == "service" and other.wait is not Wait.NOTHING
    return other.is_current and other.status in (Status.UP, Status.READY) and not is_rolling


def _takes_jobs(pool: Resource, job: Resource) -> bool:
    """A Job queues for a Pool that has no worker yet, as the queue is what makes it grow."""
    if not pool.is_current or pool.wait is Wait.DEPENDENCY or _is_empty_for_good(pool):
        return False
    if pool.wait is Wait.PERSON and not (
        pool.progress.fleet and any(p.is_ready for p in pool.progress.fleet.posts.values())
    ):
        return False
    # One that was applied with a change that has failed may rest on that change.
    return not pool.outcome or (pool.status is not Status.FAILED and job.revision < pool.revision)


def _is_empty_for_good(resource: Resource) -> bool:
    manifest = resource.accepted.content.manifest
    return isinstance(manifest, Pool) and not manifest.pool.most


def _why_not(other: Resource) -> str:
    if _is_empty_for_good(other):
        return ", which has no workers"
    return f", which is {other.status}" if other.has_failed or other.status in (Status.STOPPED, Status.LOST) else ""


def may_delete(step: Step) -> bool:
    """What depends on a resource goes first."""
    if first := _goes_first(step.resource, step.world):
        step.say(Status.DELETING, Wait.DEPENDENCY, f"waiting for {first} to be deleted")
    return not first


def _goes_first(resource: Resource, world: World) -> str:
    for other in world.dependents_of(resource.address):
        address = other.address
        if other.accepted.deleting and (
            world.units_of(address) or world.runs_of(address) or world.has_members(address)
        ):
            return other.address
    return ""


def is_let_through(resource: Resource, world: World) -> bool:
    """Whether what it is recorded as waiting for has happened since, so that its next step moves it on."""
    if resource.wait is not Wait.DEPENDENCY:
        return False
    if resource.accepted.deleting:
        return not _goes_first(resource, world)
    members = world.group_of(resource) or [resource]
    named = ((member, need, world.resources.get(need)) for member in members for need in member.accepted.needs)
    needs = ((member, other) for member, need, other in named if not _is_unmanaged(need, other, member))
    return all(member.wait is Wait.DEPENDENCY for member in members) and all(
        other and not other.accepted.deleting and _is_ready(other, member) and not _has_moved_on(other, member)
        for member, other in needs
    )
