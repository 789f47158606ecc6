"""A sweep is a Job whose trials are its members. It makes them a few at a time, and its outcome sums theirs up."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from skyctl.model.kind import Kind, kind_of
from skyctl.model.member import Member, Role
from skyctl.model.reason import Reason
from skyctl.model.resource import Resource, Status, Wait
from skyctl.model.words import counted
from skyctl.placement.fit import states_nothing
from skyctl.reconcile.kinds.shared import members, preconditions, specs
from skyctl.reconcile.kinds.shared.step_types import SweepStep
from skyctl.spec.models.manifest import Job

# So many trials may be waiting or starting. The rest cost nothing until their turn comes.
_WINDOW = 16
# Trials that state no resources always fit, so that only this keeps them from swamping a machine.
UNSTATED_PARALLEL = 32
_WORDS = {Status.SUCCEEDED: "succeeded", Status.FAILED: "failed", Status.CANCELLED: "cancelled"}
_WORDS |= {Status.RUNNING: "running", Status.PENDING: "waiting"}


def advance(step: SweepStep) -> None:
    sweep = step.manifest
    assert isinstance(sweep, Job)
    if step.accepted.deleting:
        members.delete_owner(step)
    else:
        _advance(step, sweep)


def _advance(step: SweepStep, sweep: Job) -> None:
    trials, start = specs.trials_in(step.accepted.content.spec), len(step.resource.address) + 1
    known = {member.address[start:]: member for member in step.world.members_of(step.resource.address)}
    active = [known[name] for name in known.keys() - trials.keys() if _retire(step, known[name])]
    tally: Counter[Status] = Counter()
    due = []
    for name in trials:
        member = known.get(name)
        if member and (member.wait is not Wait.NOTHING or not member.outcome):
            active.append(member)
            _sync_member(step, name, member)
            tally[_counts_as(step, member)] += 1
        elif member is None or member.is_due_in(step.resource):
            due.append(name)
        else:
            tally[_counts_as(step, member)] += 1
    tally[Status.PENDING] += len(due)
    step.is_routine = True
    step.progress = replace(step.progress, tally={status: tally[status] for status in _WORDS if tally[status]})
    if not (active or due):
        _conclude(step, len(trials), [known[name] for name in trials])
        return
    step.clear_outcome()
    room = _room(sweep, active)
    is_open = not due or step.is_cancelled or preconditions.may_start(step, Status.PENDING)
    if is_open:
        window = _WINDOW - sum(member.wait is not Wait.NODES for member in active)
        for name in due if step.is_cancelled else due[: max(0, min(room, window))]:
            _admit(step, name, known.get(name))
    if is_open or active:
        _show_going(step, active, len(trials), len(due))
    queued = sum(member.progress.queued for member in active)
    wakes = {cluster for member in active for cluster in member.progress.wakes}.union(step.progress.wakes)
    step.progress = replace(
        step.progress, queued=queued and queued + max(0, min(room, len(due))), wakes=tuple(sorted(wakes))
    )


def _counts_as(step: SweepStep, trial: Resource) -> Status:
    if not trial.outcome:
        return Status.PENDING if trial.status in (Status.PENDING, Status.RECOVERING) else Status.RUNNING
    if trial.is_due_in(step.resource):
        return Status.PENDING
    return trial.outcome if trial.outcome in _WORDS else Status.FAILED


def _room(sweep: Job, active: Sequence[Resource]) -> int:
    always_fits = states_nothing(sweep.resources.candidates[0]) and not (
        sweep.runs_on and kind_of(sweep.runs_on) is Kind.POOL
    )
    return (sweep.max_parallel or (UNSTATED_PARALLEL if always_fits else sys.maxsize)) - len(active)


def _retire(step: SweepStep, member: Resource) -> bool:
    """Whether to wait for a trial that is no longer listed. Its outcome is kept, in case its value comes back."""
    is_alike = member.accepted.version == step.accepted.version
    if is_alike and member.outcome and not member.accepted.deleting:
        return member.wait is not Wait.NOTHING
    may_finish = not is_alike and member.accepted.generation >= step.accepted.stop_before
    if not ((may_finish or step.situation.missing) and step.world.runs_of(member.address)):
        members.remove(step, member)
    return True


def _sync_member(step: SweepStep, name: str, member: Resource) -> None:
    if member.accepted.deleting:
        return
    content = specs.member_content(step.accepted.content)
    if member.accepted.version != step.accepted.version:
        if not member.outcome:
            _admit(step, name, member)
        return
    digests = members.digests_for(step, content)
    members.amend(
        step,
        member,
        replace(
            member.accepted,
            content=content,
            needs=step.accepted.needs,
            upstream=step.accepted.upstream,
            secret_digests=digests,
        ),
    )


def _admit(step: SweepStep, name: str, old: Resource | None) -> None:
    accepted = step.accepted
    if old and old.accepted.version == accepted.version:
        members.let_retry(step, old)
        _sync_member(step, name, step.members[old.address])
        return
    assert isinstance(step.manifest, Job)
    trial = specs.trials_in(accepted.content.spec)[name]
    values = (accepted.member.values if accepted.member else {}) | trial.values
    member = Member(Role.TRIAL, trial.number, values, trial.rank, step.manifest.num_jobs)
    members.make(step, name, member, specs.member_content(accepted.content), accepted.version, accepted.needs)


def _summary(step: SweepStep, count: int) -> str:
    parts = (f"{number:,} {_WORDS[status]}" for status, number in step.progress.tally.items())
    return f"{counted(count, 'trial')}: {', '.join(parts)}" if count else ""


def _show_going(step: SweepStep, active: Sequence[Resource], count: int, due: int) -> None:
    status = Status.RUNNING if step.progress.tally.keys() - {Status.PENDING} else Status.PENDING
    waits, message = {member.wait for member in active}, _summary(step, count)
    if step.members or Wait.DRIVER in waits or not active:
        step.set_status(status, Wait.DRIVER, message)
    elif Wait.NODES in waits:
        step.set_status(status, Wait.QUEUE if due or Wait.QUEUE in waits else Wait.NODES, message)
    elif Wait.QUEUE in waits or not members.show_blocked_member(step, active, status):
        first = min(active, key=lambda member: member.wait is not Wait.QUEUE)
        step.set_status(
            status, first.wait, "; ".join(filter(None, (message, first.progress.message))), first.progress.reason
        )


def _conclude(step: SweepStep, count: int, trials: Sequence[Resource]) -> None:
    tally, message = step.progress.tally, _summary(step, count)
    outcome = next((status for status in (Status.FAILED, Status.CANCELLED) if status in tally), Status.SUCCEEDED)
    if step.is_cancelled and Status.CANCELLED in tally:
        outcome = Status.CANCELLED
    elif outcome is Status.FAILED:
        first = next(trial for trial in trials if _counts_as(step, trial) is Status.FAILED)
        message += f"; {members.about(first, first.progress.message)}"
    reason = {Status.FAILED: Reason.TRIAL_FAILED, Status.CANCELLED: Reason.CANCELLED}.get(outcome, Reason.NONE)
    if step.progress.outcome is not outcome:
        step.conclude(outcome, message, reason)
    step.set_status(outcome, Wait.NOTHING, message, reason)
