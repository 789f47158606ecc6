"""What must be true before a resource starts anything, or is taken away."""

from skyctl.model.resource import Resource, Status, Wait
from skyctl.reconcile.kinds.step import Step


def may_start(step: Step, status: Status) -> bool:
    """If not, the step is left saying why, with `status`."""
    sleeping = []
    for address in step.accepted.needs:
        other = step.world.resources.get(address)
        if other is None or other.accepted.deleting:
            step.say(status, Wait.PERSON, f"it needs {address}, which has been removed")
            return False
        if other.is_current and other.progress.idle and other.status is Status.STOPPED:
            sleeping.append(address)
        elif not _is_ready(other):
            step.say(status, Wait.DEPENDENCY, f"waiting for {address}{_why_not(other)}")
            return False
    if step.situation.orphan:
        message = (
            f"the unit {step.situation.orphan} is marked as its own, but is not in state; run `skyctl state recover`"
        )
        step.say(status, Wait.PERSON, message)
    elif step.situation.missing:
        step.say(status, Wait.PERSON, lacking(step))
    elif step.now < step.progress.not_before:
        step.say(status, Wait.QUEUE, step.progress.outcome_message)
    elif sleeping:
        step.note(wakes=tuple(sleeping))
        step.say(status, Wait.DRIVER, f"starting {' and '.join(sleeping)}")
    else:
        return True
    return False


def lacking(step: Step) -> str:
    return "waiting for " + "; ".join(step.situation.missing)


def _is_ready(other: Resource) -> bool:
    if other.kind == "job":
        return other.outcome is Status.SUCCEEDED
    return other.is_current and other.status is Status.UP


def _why_not(other: Resource) -> str:
    return f", which is {other.status}" if other.status.failed or other.status is Status.STOPPED else ""


def may_delete(step: Step) -> bool:
    """What depends on a resource goes first."""
    for other in step.world.dependents_of(step.resource.address):
        if other.accepted.deleting and (step.world.units_of(other.address) or step.world.runs_of(other.address)):
            step.say(Status.DELETING, Wait.DEPENDENCY, f"waiting for {other.address} to be deleted")
            return False
    return True
