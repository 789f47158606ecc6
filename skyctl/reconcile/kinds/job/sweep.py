"""A sweep is a Job whose trials are its members. It makes them a few at a time, and its outcome sums theirs up."""

import sys
from dataclasses import replace

from skyctl.model.kind import Kind, kind_of
from skyctl.model.member import Member, Role
from skyctl.model.reason import Reason
from skyctl.model.resource import Resource, Status, Wait
from skyctl.model.words import counted
from skyctl.placement.fit import states_nothing
from skyctl.reconcile.kinds.job.trial_index import TrialIndex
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
    trials = step.world.member_index(step.resource, TrialIndex)
    for member in trials.in_order(trials.strays.values()):
        _remove_stray(step, member)
    for trial in trials.in_order(trials.outdated.values()):
        if trial.accepted.version == step.accepted.version:
            members.amend(step, trial, trials.spec_for(trial))
        else:
            _make(step, trial.address.removeprefix(f"{step.resource.address}/"))
    step.is_routine = True
    step.progress = replace(
        step.progress, tally={status: trials.tally[status] for status in _WORDS if trials.tally[status]}
    )
    if not (trials.active or trials.due):
        _conclude(step, trials)
        return
    step.clear_outcome()
    room = max(0, _most_parallel(sweep) - len(trials.active))
    is_open = not trials.due or step.is_cancelled or preconditions.may_start(step, Status.PENDING)
    if is_open:
        window = max(0, _WINDOW - len(trials.active) + trials.waits[Wait.NODES])
        for place in trials.due if step.is_cancelled else trials.due[: min(room, window)]:
            _admit(step, trials, trials.names[place])
    if is_open or trials.active:
        _show_going(step, trials)
    queued, wakes = trials.queued and trials.queued + min(room, len(trials.due)), {*+trials.wakes, *step.progress.wakes}
    step.progress = replace(step.progress, queued=queued, wakes=tuple(sorted(wakes)))


def _most_parallel(sweep: Job) -> int:
    is_on_pool = sweep.runs_on and kind_of(sweep.runs_on) is Kind.POOL
    always_fits = states_nothing(sweep.resources.candidates[0]) and not is_on_pool
    return sweep.max_parallel or (UNSTATED_PARALLEL if always_fits else sys.maxsize)


def _remove_stray(step: SweepStep, member: Resource) -> None:
    """Its run may finish first if the change allows that, or if the new spec cannot start for want of a secret."""
    is_alike = member.accepted.version == step.accepted.version
    may_finish = not is_alike and member.accepted.generation >= step.accepted.stop_before
    if not ((may_finish or step.situation.missing) and step.world.runs_of(member.address)):
        members.remove(step, member)


def _admit(step: SweepStep, trials: TrialIndex, name: str) -> None:
    """Starts a trial that is due: a new one, or one that `retry` has asked for."""
    old = members.named(step, name)
    if old is None or old.accepted.version != step.accepted.version:
        _make(step, name)
        return
    members.let_retry(step, old)
    if not old.accepted.deleting:
        members.amend(step, step.members[old.address], trials.spec_for(old))


def _make(step: SweepStep, name: str) -> None:
    accepted = step.accepted
    assert isinstance(step.manifest, Job)
    trial = specs.trials_in(accepted.content.spec)[name]
    values = (accepted.member.values if accepted.member else {}) | trial.values
    member = Member(Role.TRIAL, trial.number, values, trial.rank, step.manifest.num_jobs)
    members.make(step, name, member, specs.member_content(accepted.content), accepted.version, accepted.needs)


def _summary(step: SweepStep, trials: TrialIndex) -> str:
    parts = (f"{number:,} {_WORDS[status]}" for status, number in step.progress.tally.items())
    return f"{counted(len(trials.names), 'trial')}: {', '.join(parts)}" if trials.names else ""


def _show_going(step: SweepStep, trials: TrialIndex) -> None:
    status = Status.RUNNING if step.progress.tally.keys() - {Status.PENDING} else Status.PENDING
    waits, message = trials.waits, _summary(step, trials)
    if step.members or waits[Wait.DRIVER] or not trials.active:
        step.set_status(status, Wait.DRIVER, message)
    elif waits[Wait.NODES]:
        step.set_status(status, Wait.QUEUE if trials.due or waits[Wait.QUEUE] else Wait.NODES, message)
    else:
        active = trials.in_order(trials.active.values())  # none runs, so they are about as few as the window
        if waits[Wait.QUEUE] or not members.show_blocked_member(step, active, status):
            first = min(active, key=lambda member: member.wait is not Wait.QUEUE)
            message = "; ".join(filter(None, (message, first.progress.message)))
            step.set_status(status, first.wait, message, first.progress.reason)


def _conclude(step: SweepStep, trials: TrialIndex) -> None:
    tally, message = step.progress.tally, _summary(step, trials)
    outcome = next((status for status in (Status.FAILED, Status.CANCELLED) if status in tally), Status.SUCCEEDED)
    if step.is_cancelled and Status.CANCELLED in tally:
        outcome = Status.CANCELLED
    elif outcome is Status.FAILED:
        ended = (members.named(step, name) for name in trials.names)
        first = next(trial for trial in ended if trial and trials.counts_as(trial) is Status.FAILED)
        message += f"; {members.about(first, first.progress.message)}"
    reason = {Status.FAILED: Reason.TRIAL_FAILED, Status.CANCELLED: Reason.CANCELLED}.get(outcome, Reason.NONE)
    if step.progress.outcome is not outcome:
        step.conclude(outcome, message, reason)
    step.set_status(outcome, Wait.NOTHING, message, reason)
