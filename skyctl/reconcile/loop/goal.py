"""What a drive is meant to reach, and the report on how far it got. Pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain

from skyctl.model.resource import Accepted, Resource, Status, Wait
from skyctl.model.world import World
from skyctl.reconcile.kinds.shared.preconditions import is_let_through


class Until(Enum):
    STARTED = auto()  # everything that can start has started
    SETTLED = auto()  # Jobs have ended, and the rest is ready
    STOPPED = auto()  # a signal has come


class End(Enum):
    REACHED = auto()
    TIMED_OUT = auto()
    INTERRUPTED = auto()


@dataclass(frozen=True)
class Goal:
    until: Until
    scope: Collection[str] | None = None  # what to wait for and to answer for; None is everything
    changed: Collection[str] = ()
    timeout: float | None = None

    def covers(self, address: str) -> bool:
        return self.scope is None or address in self.scope

    def is_reached(self, world: World) -> bool:
        # Leaving anything half started, even outside the scope, would hold its hardware for nothing.
        return self.until is not Until.STOPPED and not (world.waiting_for(Wait.DRIVER) or self.awaits_work(world))

    def awaits_work(self, world: World) -> bool:
        """Whether it waits for something in its scope that runs, or that is queued."""
        going = chain(world.waiting_for(Wait.NODES), world.waiting_for(Wait.QUEUE))
        return self.until is Until.SETTLED and any(self._awaits(world.resources[address]) for address in going)

    def _awaits(self, resource: Resource) -> bool:
        return not resource.owner and self.covers(resource.address)  # an owner speaks for its members


@dataclass
class Report:
    end: End
    world: World
    failed: list[Resource] = field(default_factory=list)
    stuck: list[Resource] = field(default_factory=list)  # until a person acts
    held_up: list[Resource] = field(default_factory=list)  # behind something failed, stuck or stopped
    failed_before: list[Resource] = field(default_factory=list)
    unfinished: list[Resource] = field(default_factory=list)
    changed: Collection[str] = ()
    superseded: list[str] = field(default_factory=list)  # those of `changed` that a later plan has changed again

    @property
    def succeeded(self) -> bool:
        never_started = any(resource.address in self.changed for resource in self.held_up)
        return self.end is End.REACHED and not (self.failed or self.stuck or never_started or self.superseded)


def superseded(applied: Mapping[str, Accepted], world: World) -> list[str]:
    """The applied resources that a later plan has changed or taken back. A rename keeps the task id."""
    by_task = {item.accepted.task_id: item for item in world.tops.values()}
    found = ((key, was, world.resources.get(key) or by_task.get(was.task_id)) for key, was in applied.items())
    return [key for key, was, now in found if _is_superseded(was, now)]


def _is_superseded(applied: Accepted, now: Resource | None) -> bool:
    if now is None or now.accepted.deleting:
        return not applied.deleting
    return applied.deleting or now.accepted.identity != applied.identity


def failures_in(world: World) -> set[str]:
    return {address for address, resource in world.resources.items() if resource.has_failed}


def is_between_writes(world: World) -> bool:
    """Whether the driver has yet to step something that it has just let through."""
    blocked = (world.resources[address] for address in world.waiting_for(Wait.DEPENDENCY))
    return any(item.owner not in world.resources and is_let_through(item, world) for item in blocked)


def report_on(end: End, world: World, goal: Goal, old_failures: set[str]) -> Report:
    report, advancing = Report(end, world, changed=goal.changed), _advancing(world)
    for address, resource in sorted(world.tops.items()):
        if not goal.covers(address):
            continue
        if resource.wait is Wait.PERSON or (resource.status is Status.UNKNOWN and not resource.is_result_unknown):
            report.stuck.append(resource)
        elif resource.has_failed:
            # Where one trial was retried, the others' failures are not this command's.
            retried = [member for member in world.members_of(address) if member.address in goal.changed]
            is_old = not any(trial.has_failed for trial in retried) if retried else address in old_failures
            (report.failed_before if is_old else report.failed).append(resource)
        elif resource.wait is Wait.DEPENDENCY and address not in advancing:
            report.held_up.append(resource)
        elif resource.wait is not Wait.NOTHING:
            report.unfinished.append(resource)
    return report


def _advancing(world: World) -> set[str]:
    """The resources that are under way, and those that wait for one of them, however far back. The rest are held up."""
    found: set[str] = set()
    pending = [address for wait in (Wait.DRIVER, Wait.NODES, Wait.QUEUE) for address in world.waiting_for(wait)]
    while pending:
        if (address := pending.pop()) not in found:
            found.add(address)
            behind = (*world.dependents_of(address), *world.group_of(world.resources[address]))
            pending += (other.address for other in behind if other.wait is Wait.DEPENDENCY)
    return found
