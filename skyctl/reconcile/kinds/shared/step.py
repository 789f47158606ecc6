"""What a step is given, and what it gives back."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, TypeVar

from skyctl.model.member import Post
from skyctl.model.observed import Absent, Unknown, View
from skyctl.model.reason import Reason
from skyctl.model.resource import Fleet, Progress, Resource, Status, Wait
from skyctl.model.traffic import Routes
from skyctl.model.unit import AnyUnit, Marks, Run, U, Unit
from skyctl.model.world import World
from skyctl.placement.requests import Answer, CapacityRequest
from skyctl.reconcile.kinds.shared.clock import LONGEST_BACKOFF, corrected

# How long `apply` waits for nodes that cannot be looked at, before it leaves that to a person.
_PATIENCE_SECONDS = 5
_PATIENCE_ONCE_SEEN = 600  # an outage must not end the driving of a long run
_UNCONFIRMED_LOSSES = 3  # the last of which is a failure
HEALTHY_SECONDS = 600


T = TypeVar("T", bound=Progress | Fleet | Post | AnyUnit | Run)


def updated(value: T, changes: Mapping[str, Any]) -> T:
    """As `replace`, which is dear, and most steps find everything as it was."""
    for name, new in changes.items():
        if (old := getattr(value, name)) is not new and old != new:
            return replace(value, **changes)
    return value


class Verb(StrEnum):
    CREATE = "create its nodes"
    DELETE = "delete its nodes"
    ABANDON = "give up on its nodes"
    HALT = "stop its nodes"
    WAKE = "start its nodes"
    REPAIR = "replace its lost nodes"
    ARM = "set its autostop"
    DELIVER = "start its run"
    RELEASE = "release its ranks"
    END = "end its run"
    ROUSE = "read its result"
    COLLECT = "keep its log"
    ROUTE = "change its routes"
    MAKE_BUCKET = "set up its bucket"
    UPLOAD = "upload its source"
    DROP_BUCKET = "let go of its bucket"


class Trigger(StrEnum):
    """What a step asks to be woken by, besides a time.

    Every resource is also woken by its own effects, by a change in its units and runs or in how they look, and by a
    change in a resource that it is related to: its owner, members, group, dependencies and dependents.
    """

    CAPACITY = "capacity"  # hardware, slots, budget or a Volume is freed, or a provider offers something new
    SECRET = "secret"  # the driver gets a value that it lacked
    REFRESH = "refresh"  # each new observation, as the step reads more than the views of its own units


@dataclass(frozen=True, slots=True)
class Effect:
    """Carried out only after the step's writes are committed."""

    verb: Verb
    unit: AnyUnit
    run: Run | None = None
    ranks: tuple[int, ...] = ()  # those to end
    routes: Routes | None = None

    @property
    def subject(self) -> str:
        return self.run.id if self.run else self.unit.id


@dataclass(frozen=True, slots=True)
class Situation:
    now: float
    resource: Resource
    world: World
    views: Mapping[str, View]  # each newer than the last effect on this resource
    marks: Marks  # for a unit made in this step
    missing: Sequence[str] = ()  # the secrets that the driver has no value for
    orphan: str = ""  # a unit that state does not know, with this address on it
    is_watch: bool = False  # only that keeps schedules
    watched: Container[str] = ()  # runs that this driver has had in sight since it knew them to be unfinished
    answer: Answer | None = None  # to the ask that this same situation led to


class Step:
    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self.now = situation.now
        self.world = situation.world
        self.resource = resource = situation.resource
        self.accepted = resource.accepted
        self.manifest = resource.accepted.content.task
        self.progress = corrected(_carried_over(resource), self.now)
        self.owner = self.world.resources.get(resource.owner)

        self.members: dict[str, Resource] = {}
        self.units: dict[str, AnyUnit] = {}
        self.runs: dict[str, Run] = {}
        self.effect: Effect | None = None
        self.request: CapacityRequest | None = None
        self.events: list[tuple[str, str]] = []  # besides a change of status
        self.forget = False
        self.is_routine = False  # a new message alone is no event
        self.wake_time: float | None = None  # when the clock alone would change this decision
        self.triggers: set[Trigger] = {Trigger.SECRET} if situation.missing else set()

    def wake_at(self, time: float) -> None:
        """Asks for another step at `time`. The earliest request wins."""
        self.wake_time = time if self.wake_time is None else min(self.wake_time, time)

    def wake_on(self, trigger: Trigger) -> None:
        self.triggers.add(trigger)

    def has_passed(self, deadline: float) -> bool:
        """Decisions compare with the clock only through this, so a deadline that lies ahead always wakes the step."""
        if self.now < deadline:
            self.wake_at(deadline)
        return self.now >= deadline

    def has_lasted(self, unknown: Unknown, seconds: float) -> bool:
        """Whether the nodes have been unobservable for so long. Only a new observation can change the answer."""
        self.wake_on(Trigger.REFRESH)
        return unknown.lasted >= seconds

    @property
    def is_cancelled(self) -> bool:
        return self.resource.actions.cancelled or (self.owner is not None and self.owner.actions.cancelled)

    @property
    def unit(self) -> Unit | None:
        """Its own, as it was when the step began."""
        return self.world.unit_of(self.resource.address)

    @property
    def fleet(self) -> Fleet:
        return self.progress.fleet or Fleet()

    def note_fleet(self, **changes: Any) -> None:
        self.note(fleet=updated(self.fleet, changes))

    def view(self, unit: str) -> View:
        return self.situation.views[unit] if unit in self.world.units else Absent()

    def note(self, **changes: Any) -> None:
        self.progress = updated(self.progress, changes)

    def say(self, status: Status, wait: Wait, message: str = "") -> None:
        changed_at = self.resource.progress.changed_at
        if status is not self.resource.progress.status or not 0 < changed_at <= self.now:
            changed_at = self.now
        self.note(status=status, wait=wait, message=message, reason=Reason.NONE, changed_at=changed_at)

    def say_releasing(self, message: str = "") -> None:
        """Its unit is going, for good or to make way for another."""
        self.say(Status.DELETING if self.accepted.deleting else Status.PENDING, Wait.DRIVER, message)

    def say_outcome(self, wait: Wait = Wait.NOTHING) -> None:
        assert self.progress.outcome
        self.say(self.progress.outcome, wait, self.progress.outcome_message)

    def report_effect_error(self, error: str, needs_person: bool) -> None:
        """For the driver, when the effect that this step asks for has failed before."""
        self.note(message=error, reason=Reason.EFFECT_FAILED, wait=Wait.PERSON if needs_person else Wait.DRIVER)

    def drifted(self, message: str) -> None:
        self.events.append(("DRIFT", message))

    def conclude(self, outcome: Status, message: str = "") -> None:
        self.note(outcome=outcome, outcome_message=message, ended_at=self.now)

    def back_off(self, since: float, message: str) -> None:
        """Something that was started at `since` must start again: at once if it had long been well, else ever later."""
        setbacks = 1 if self.now - since > HEALTHY_SECONDS else self.progress.setbacks + 1
        delay = min(2 ** min(setbacks - 1, 10), LONGEST_BACKOFF)
        self.note(setbacks=setbacks, not_before=self.now + delay, outcome_message=message)
        self.wake_at(self.progress.not_before)

    def take_unconfirmed_loss(self, since: float, message: str, restarts: int = 0) -> None:
        """Backs off, or fails once that has happened too often (P14). `restarts` are those that the task allows."""
        losses, most = self.progress.losses + 1, max(_UNCONFIRMED_LOSSES, restarts + 1)
        self.note(losses=losses)
        if losses < most:
            self.back_off(since, message)
        else:
            self.conclude(Status.FAILED, f"{message}; that has happened {losses} times, so it is not tried again")

    def put_unit(self, unit: U, **changes: Any) -> U:
        unit = self.units[unit.id] = updated(unit, changes)
        return unit

    def latest(self, unit: U) -> U:
        """The unit with this step's changes to it."""
        return found if isinstance(found := self.units.get(unit.id), type(unit)) else unit

    def avoid(self, unit: Unit, place: str = "") -> None:
        """Its zone, unless a wider `place` is given."""
        place = place or unit.infra
        self.note(avoid=(*(other for other in self.progress.avoid if other != place), place))

    def put_run(self, run: Run, **changes: Any) -> Run:
        run = self.runs[run.id] = updated(run, changes)
        return run

    def unobservable(self) -> Unknown | None:
        """Where something of this resource could not be looked at, nothing is launched or deleted (P4)."""
        address = self.resource.address
        units = [unit.id for unit in self.world.units_of(address)] + [run.unit for run in self.world.runs_of(address)]
        return next((view for view in map(self.view, units) if isinstance(view, Unknown)), None)

    def cannot_observe(self, unknown: Unknown) -> None:
        self.say(Status.UNKNOWN, Wait.DRIVER, unknown.reason)
        if not self.has_lasted(unknown, _PATIENCE_ONCE_SEEN) and unknown.was_seen:
            self.note(wait=Wait.QUEUE if self.has_lasted(unknown, _PATIENCE_SECONDS) else Wait.DRIVER)
        elif self.has_passed(self.progress.changed_at + _PATIENCE_SECONDS):
            self.note(wait=Wait.PERSON)


def _carried_over(resource: Resource) -> Progress:
    """A new generation or a `retry` starts afresh. Attempts count on through a retry, as they name the runs."""
    old, generation, retries = resource.progress, resource.accepted.generation, resource.actions.retries
    if (old.generation, old.retries) == (generation, retries):
        return updated(old, {"revision": resource.revision, "wakes": (), "lacks_secret": False, "queued": 0})
    attempts = old.attempts if old.generation == generation else 0
    fleet = old.fleet and replace(old.fleet, canary=None)
    return Progress(
        revision=resource.revision,
        generation=generation,
        retries=retries,
        attempts=attempts,
        fleet=fleet,
        calendar=old.calendar,
    )
