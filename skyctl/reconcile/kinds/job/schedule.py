"""A scheduled Job makes a member for each tick.

Creating a tick and advancing the calendar share a transaction, so each tick runs once.
"""

from dataclasses import replace
from datetime import UTC, datetime

from skyctl.model.member import Calendar, Member, Role
from skyctl.model.reason import Reason
from skyctl.model.resource import Resource, Status, Wait
from skyctl.model.world import World
from skyctl.reconcile.kinds.shared import members, preconditions, runs, specs
from skyctl.reconcile.kinds.shared.step_types import ScheduleStep
from skyctl.spec.models.manifest import Job
from skyctl.spec.models.schedule import Schedule

_LATEST_SECONDS = 300  # a tick that is found later than this was missed
_KEPT_TICKS = 10
_NAME = "%Y%m%dT%H%M%SZ"


def advance(step: ScheduleStep) -> None:
    manifest = step.manifest
    assert isinstance(manifest, Job) and manifest.schedule
    if step.accepted.deleting:
        step.progress = replace(step.progress, calendar=None)
        members.delete_owner(step)
    else:
        _keep(step, manifest.schedule)


def next_ticks(world: World) -> dict[str, float]:
    return {key: item.calendar.next for key, item in world.resources.items() if item.calendar}


def _keep(step: ScheduleStep, schedule: Schedule) -> None:
    rule, retries = f"{schedule.cron} {schedule.timezone}", step.resource.actions.retries
    calendar = step.progress.calendar or Calendar("", 0, retries)
    # The next tick is further off than the rule says if it was worked out by a clock that has since been put back.
    if (upcoming := schedule.next_after(step.now)) < calendar.next or calendar.rule != rule:
        calendar = replace(calendar, rule=rule, next=upcoming)
    going = _prune_ticks(step)
    calendar = _note_endings(step, calendar, going)
    if retries != calendar.retries:
        calendar = replace(calendar, retries=retries, waiting=f"{_name(step.now)}-{retries}")
    is_suspended = step.world.is_suspended(step.resource)
    if step.has_passed(calendar.next) and step.situation.is_watch and not is_suspended:
        calendar = _fire(step, schedule, calendar, is_busy=bool(going))
        step.wake_at(calendar.next)
    for tick in going if calendar.waiting and schedule.overlap == "replace" else ():
        members.cancel(step, tick)
    if calendar.waiting and (schedule.overlap == "allow" or not going):
        going.append(_start(step, calendar.waiting))
        calendar = replace(calendar, waiting="")
    step.progress = replace(
        step.progress, calendar=replace(calendar, going=tuple(tick.address for tick in going)), outcome=None
    )
    if going:
        _show_going(step, going)
    else:
        outlook = preconditions.SUSPENDED if is_suspended else f"next at {schedule.shown(calendar.next)}"
        step.set_status(
            Status.SCHEDULED,
            Wait.NOTHING,
            "; ".join(filter(None, (outlook, calendar.last))),
            Reason.SUSPENDED if is_suspended else Reason.NONE,
        )


def _name(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime(_NAME)


def _prune_ticks(step: ScheduleStep) -> list[Resource]:
    """Gives the ticks that have not ended. Each keeps the spec that it began with."""
    latest = f"{step.resource.address}/{_name(step.now)}~"  # any after it were made by a clock that was wrong
    family = sorted(step.world.members_of(step.resource.address), key=lambda m: (m.address < latest, m.address))
    ticks = [member for member in family if member.role is Role.TICK and not member.accepted.deleting]
    going = [tick for tick in ticks if not tick.outcome or tick.wait is not Wait.NOTHING]
    kept = {tick.address for tick in (*going, *ticks[-_KEPT_TICKS:])}
    for member in family:
        if member.address not in kept:
            members.remove(step, member)
    for tick in going:
        _sync_member(step, tick)
    return going


def _sync_member(step: ScheduleStep, tick: Resource) -> None:
    accepted, world = step.accepted, step.world
    is_alike = tick.accepted.version == accepted.version
    # Of one version, they differ only in such things as the name of a Cluster to run on.
    content = specs.tick_content(accepted.content) if is_alike else tick.accepted.content
    job = content.task
    assert isinstance(job, Job)
    outlived = tuple(need for need in (job.runs_on, *job.volume_addresses) if need and need not in accepted.needs)
    is_gone = any(need not in world.resources for need in outlived)
    own = (run for address in world.family_of(tick.address) for run in world.runs_of(address))
    is_stranded = outlived and all(is_gone and runs.is_unclaimed(step, run) for run in own)
    if is_stranded or (not is_alike and step.manifest.lifecycle.on_change == "replace"):
        members.cancel(step, tick)
    else:
        needs, digests = accepted.needs + outlived, members.digests_for(step.accepted, content)
        members.amend(
            step,
            tick,
            replace(tick.accepted, content=content, needs=needs, upstream=accepted.upstream, secret_digests=digests),
        )


def _note_endings(step: ScheduleStep, calendar: Calendar, going: list[Resource]) -> Calendar:
    for address in sorted(set(calendar.going) - {tick.address for tick in going}):
        if (tick := step.world.resources.get(address)) and tick.outcome:
            has_failed, why = tick.outcome not in (Status.SUCCEEDED, Status.CANCELLED), tick.progress.outcome_message
            last = f"the last run is {tick.outcome}" + (f": {why}" if has_failed and why else "")
            calendar = replace(calendar, last=last, has_failed=has_failed)
            step.events += [("TICK_FAILED", members.about(tick, why))] if has_failed else []
    return calendar


def _fire(step: ScheduleStep, schedule: Schedule, calendar: Calendar, is_busy: bool) -> Calendar:
    """Of several ticks that have passed, only the latest can run."""
    tick = max(calendar.next, schedule.latest_by(step.now))
    calendar = replace(calendar, next=schedule.next_after(step.now))
    if members.named(step, _name(tick)):
        why = "it has run already, before the clock was put back"
    elif step.now - tick > _LATEST_SECONDS and not schedule.catch_up:
        why = "no `watch` kept the schedule then"
    elif is_busy and schedule.overlap == "skip":
        why = "the run before it has not ended"
    else:
        return replace(calendar, waiting=_name(tick))
    step.events.append(("SKIPPED", f"the tick of {schedule.shown(tick)}, as {why}"))
    return calendar


def _start(step: ScheduleStep, name: str) -> Resource:
    moment = datetime.strptime(name.partition("-")[0], _NAME).replace(tzinfo=UTC)
    member = Member(Role.TICK, int(moment.timestamp()), {"SKYCTL_TICK": moment.strftime("%Y-%m-%dT%H:%M:%SZ")})
    accepted = step.accepted
    members.make(step, name, member, specs.tick_content(accepted.content), accepted.version, accepted.needs)
    return step.members[f"{step.resource.address}/{name}"]


def _show_going(step: ScheduleStep, going: list[Resource]) -> None:
    latest = going[-1]
    status = Status.RUNNING if latest.outcome or latest.status.final else latest.status
    wait = (
        Wait.DRIVER
        if step.members
        else min(
            (tick.wait for tick in going if tick.wait is not Wait.NOTHING), key=list(Wait).index, default=Wait.DRIVER
        )
    )
    step.set_status(
        status, wait, members.about(latest, latest.progress.message).removesuffix(": "), latest.progress.reason
    )
    wakes = {cluster for tick in going for cluster in tick.progress.wakes}
    step.progress = replace(
        step.progress, queued=sum(tick.progress.queued for tick in going), wakes=tuple(sorted(wakes))
    )
    step.progress = replace(step.progress, lacks_secret=any(tick.progress.lacks_secret for tick in going))
    step.is_routine = True
