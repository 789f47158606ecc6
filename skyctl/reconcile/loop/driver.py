"""The loop: observe, step, allocate, record, act. It runs only while it holds the lease."""

import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from skyctl.model.resource import Accepted, Resource, Wait
from skyctl.model.unit import Marks
from skyctl.model.world import Event, Writes
from skyctl.placement.allocate import allocate
from skyctl.reconcile.effects.act import Result, carry_out
from skyctl.reconcile.effects.renewal import Renewal
from skyctl.reconcile.kinds import decide
from skyctl.reconcile.kinds.job.schedule import next_ticks
from skyctl.reconcile.kinds.shared.step import Effect, Situation, Step, Verb
from skyctl.reconcile.loop.executor import Executor, Refresh
from skyctl.reconcile.loop.meter import METER
from skyctl.reconcile.loop.observations import ObservationCache
from skyctl.reconcile.loop.retries import Retries
from skyctl.reconcile.observe.capacity import capacity_to_drive_with
from skyctl.reconcile.observe.custody import changed_hands, custody_of
from skyctl.reconcile.session import Session
from skyctl.state.writer import Conflict, Writer

_LONGEST_WAIT = 0.2  # between checks for a signal or a new plan
_HEARTBEAT_SECONDS = 5
_SWEEP_REST = 30  # a sweep's step reads all its trials, so the next waits this many times as long as it took
_LONGEST_REST = 0.25


class Driver:
    def __init__(self, session: Session, store: Writer, workers: Executor) -> None:
        self._session = session
        self._store = store
        self._executor = workers
        self._observations = ObservationCache(session, workers, store.lease.me.is_watch)
        self._retries = Retries()
        self._renewal = Renewal(session, store)
        self._acting: set[str] = set()  # units and runs with an effect under way
        self._recorded_at = 0.0
        self._load()

    def _load(self) -> None:
        self.world = self._store.world()
        self._due = {address for address, resource in self.world.resources.items() if self._is_active(resource)}
        self._due |= {address for address, resource in self.world.resources.items() if resource.wait is Wait.DEPENDENCY}
        self._active = set(self._due)  # stepped after every look; the others, when their units look different
        self._ticks = next_ticks(self.world)
        self._clock_offset = float("inf")  # nothing is known of the clock that they were worked out by
        self._resting: dict[str, float] = {}  # sweeps, and until when
        self._has_news = True
        # An earlier look did not ask about a run that another has recorded since.
        self._observations.touch(self.world.runs)

    def resume(self) -> None:
        """After an outage. Memory may be ahead of state, by a commit that failed or whose answer was lost."""
        self._store.lease.renew()  # a write, so it also waits for a commit that is still under way
        self._load()

    @property
    def is_quiet(self) -> bool:
        """Whether every status is up to date, with no effect under way."""
        return self._observations.has_refreshed and not (self._due or self._acting or self._renewal.is_at_work)

    def turn(self) -> None:
        self._custody = custody_of(self._session)
        self._observations.refresh_if_due(self.world, self._store.lease.confirm)
        offset = time.time() - time.monotonic()
        if offset < self._clock_offset - 1:  # each schedule works its next tick out again
            self._due.update(self._ticks)
        self._clock_offset = offset
        results = self._take(self._executor.news(0 if self._has_news else min(self._observations.pause, _LONGEST_WAIT)))
        began = time.monotonic()
        try:
            if self._store.revision() != self.world.revision:
                raise Conflict
            self._has_news = False
            self._advance(results)
        except Conflict:
            if results:  # they are facts, whatever has been accepted since
                self._store.record(results, revision=None)
            self._load()
        if self._observations.has_refreshed:
            self._renewal.tick(self.world, self._observations.views)
        METER.count_pass(time.monotonic() - began)

    def _take(self, news: Iterable[Result | Refresh]) -> Writes:
        writes = Writes()
        for item in news:
            if isinstance(item, Refresh):
                if item.observation.unreachable:
                    METER.count_error(item.provider, "look")
                for record in changed_hands(self.world.units, item.observation):
                    writes.units[record.id] = record
                    self.world.put_unit(record)
                changed = self._observations.take(item, self.world)
                self._due |= {self.world.units[key].address for key in changed if key in self.world.units}
                self._due |= self._active | {key for key, at in self._ticks.items() if at <= time.time()}
                continue
            effect = item.effect
            if item.error and not item.is_busy:
                METER.count_error(effect.unit.provider, effect.verb.name.lower())
            self._acting.discard(effect.subject)
            self._observations.touch([effect.subject])
            self._retries.finished(effect, item.error, time.monotonic(), item.is_busy)
            unit = self.world.units.get(effect.unit.id) or self.world.tombstones.get(effect.unit.id)
            if unit and (new_unit := item.applied_to_unit(unit)) is not unit:
                writes.units[unit.id] = new_unit
                self.world.put_unit(new_unit)
            if shortage := item.shortage:
                lasting = (other for other in self.world.shortages if other.holds_at(time.time()))
                writes.shortages = self.world.shortages = (*lasting, shortage)
                writes.events.append(Event(time.time(), effect.unit.address, "NO_CAPACITY", str(shortage)))
            if (run := self.world.runs.get(effect.subject)) and (new_run := item.applied_to_run(run)) is not run:
                writes.runs[run.id] = new_run
                writes.logs += item.logs or ()
                self.world.put_run(new_run)
        return writes

    def _advance(self, results: Writes) -> None:
        """Steps what is due, commits that with the results of earlier effects, and only then starts new ones."""
        writes = Writes(
            units=dict(results.units),
            runs=dict(results.runs),
            logs=results.logs,
            events=list(results.events),
            shortages=results.shortages,
        )
        effects: list[tuple[Accepted | None, Effect]] = []
        asking: list[Step] = []
        # In address order, so that a Job sees its Cluster as it is now, and a member what its owner has just decided.
        for address in sorted(self._due) if self._observations.has_refreshed else ():
            resource = self.world.resources.get(address)
            if resource is None or self._can_step(resource):
                self._due.discard(address)
                if resource and (step := self._step(resource)).request:
                    asking.append(step)
                elif resource:
                    self._settle(step, writes, effects)
        if requests := [step.request for step in asking if step.request]:
            hosts = {host for request in requests for host in request.hosts}
            answers = allocate(
                requests, capacity_to_drive_with(self._session, self._observations.observations, self.world, hosts)
            )
            for step in asking:
                self._settle(decide(replace(step.situation, answer=answers[step.resource.address])), writes, effects)
        effects += ((None, Effect(Verb.DELETE, unit)) for unit in self._observations.returned_from_the_dead(self.world))
        is_overdue = self._observations.has_refreshed and time.monotonic() - self._recorded_at > _HEARTBEAT_SECONDS
        if writes or effects or is_overdue:
            self._store.record(writes, self.world.revision)
            self._recorded_at = time.monotonic()
            METER.drifts += sum(event.status == "DRIFT" for event in writes.events)
        for accepted, effect in effects:
            if effect.subject not in self._acting and self._retries.is_due(effect, time.monotonic()):
                self._acting.add(effect.subject)
                self._executor.act(partial(carry_out, self._session, self._store, accepted, effect))

    def _step(self, resource: Resource) -> Step:
        began = time.thread_time()
        step = decide(self._situation(resource))
        if step.progress.tally:
            rest = min((time.thread_time() - began) * _SWEEP_REST, _LONGEST_REST)
            self._resting[resource.address] = time.monotonic() + rest
        return step

    def _can_step(self, resource: Resource) -> bool:
        if self._resting.get(resource.address, 0) > time.monotonic():
            return False
        subjects = [(unit, unit.id) for unit in self.world.units_of(resource.address)]
        for run in self.world.runs_of(resource.address):
            subjects += [(self.world.units[run.unit], run.id)] if run.unit in self.world.units else []
        return all(key not in self._acting and self._observations.is_fresh(unit, key) for unit, key in subjects)

    def _is_active(self, resource: Resource) -> bool:
        """Whether it can change with no change in what it depends on."""
        return bool(
            resource.wait not in (Wait.NOTHING, Wait.DEPENDENCY)
            or ((resource.accepted.group or resource.role) and not resource.outcome)
            or resource.progress.fleet
            or self.world.units_of(resource.address)
            or self.world.runs_of(resource.address)
        )

    def _situation(self, resource: Resource) -> Situation:
        address, store = resource.address, self._store
        marks = Marks(store.project, store.workspace, store.state_id, address, "", secrets.token_hex(16), self._custody)
        missing = self._session.secrets.for_run(address, resource.accepted, store.salt)[1]
        orphan = self._observations.orphan_at(address, self.world)
        views, is_watch = self._observations.views, store.lease.me.is_watch
        return Situation(
            time.time(), resource, self.world, views, marks, missing, orphan, is_watch, self._observations.watched
        )

    def _settle(self, step: Step, writes: Writes, effects: list[tuple[Accepted | None, Effect]]) -> None:
        """Applies a step to the world in memory, and notes what to commit and then to do."""
        world, before, address = self.world, step.resource, step.resource.address
        units = [unit for unit in step.units.values() if world.units.get(unit.id) != unit]
        runs = [run for run in step.runs.values() if world.runs.get(run.id) != run]
        if new := [key for key in (*step.units, *step.runs) if key not in world.units and key not in world.runs]:
            self._observations.touch(new)
        for unit in units:
            world.put_unit(unit)
            writes.units[unit.id] = unit
        for run in runs:
            if run.id not in world.runs:
                self._observations.watched.add(run.id)
            world.put_run(run)
            writes.runs[run.id] = run
        if step.effect:
            effects.append((step.accepted, step.effect))
            error, needs_person = self._retries.trouble(step.effect)
            if error:
                step.note(message=error, wait=Wait.PERSON if needs_person else Wait.DRIVER)
        else:
            for subject in (*step.units, *step.runs):
                self._retries.forget(subject)
        writes.events += (Event(step.now, address, *event) for event in step.events)
        for member in step.members.values():
            world.put_resource(member)
            writes.members[member.address] = member
        progress = step.progress
        if step.forget:
            world.forget(before)
            writes.forgotten.append(address)
            writes.events.append(Event(step.now, address, "DELETED", ""))
        elif progress != before.progress:
            world.put_resource(replace(before, progress=progress))
            writes.progress[address] = progress
            is_news = progress.message != before.progress.message and not step.is_routine
            if is_news or progress.status is not before.progress.status:
                writes.events.append(Event(step.now, address, progress.status, progress.message))
        self._ticks.pop(address, None)
        if progress.calendar and not step.forget:
            self._ticks[address] = progress.calendar.next
        is_active = not (step.forget or _rests(step)) and self._is_active(world.resources[address])
        (self._active.add if is_active else self._active.discard)(address)
        if step.forget or units or runs or step.members or progress != before.progress:
            self._due.update(_affected_by(step))
            self._has_news = True


def _affected_by(step: Step) -> Iterator[str]:
    world, before = step.world, step.resource
    dependents = [other.address for other in world.dependents_of(before.address)]
    yield from (before.address, *before.accepted.needs, *dependents, *step.members)
    yield from (other.address for other in world.group_of(before))
    yield from [before.owner] if step.owner else ()
    if step.forget or (step.progress.status, step.progress.wait) != (before.status, before.wait):
        # Members wait for their owners' needs. Left to the next look, they could be taken to be held up for good.
        family = (key for dependent in dependents for key in world.family_of(dependent))
        yield from (key for key in family if world.resources[key].wait is Wait.DEPENDENCY)


def _rests(step: Step) -> bool:
    """Like a Cluster that is UP: time alone changes nothing for it."""
    stands_alone = step.resource.kind in ("cluster", "volume", "bucket")  # others follow an owner, a clock or a load
    return stands_alone and step.progress.wait is Wait.NOTHING and not step.effect
