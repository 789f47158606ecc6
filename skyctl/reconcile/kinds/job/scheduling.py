"""`job.wait_for_scheduling_timeout`: a Job that has not reached its nodes within that time is cancelled.

The clock runs from when the Job first asks for capacity until every rank has claimed a run, so it covers neither
dependencies, nor `setup`, nor a recovery.
"""

from dataclasses import replace

from skyctl.model.observed import Stage
from skyctl.model.reason import Cause, Reason
from skyctl.model.resource import Wait
from skyctl.model.unit import Run
from skyctl.reconcile.kinds.shared import runs
from skyctl.reconcile.kinds.shared.step_types import JobStep
from skyctl.spec.values import duration_text, seconds_in


def _limit(step: JobStep) -> int | None:
    """The Jobs of a group start together, so the shortest limit among them holds for all."""
    if step.progress.has_started or step.resource.traits.serves:
        return None
    tasks = [other.accepted.content.task for other in step.world.group_of(step.resource)] or [step.manifest]
    limits = (task.job.wait_for_scheduling_timeout for task in tasks if task.job)
    return min((seconds_in(limit) for limit in limits if limit), default=None)


def note_start(step: JobStep, run: Run) -> None:
    if step.progress.has_started or run.generation != step.accepted.generation:
        return
    if not run.stop_reason and (
        run.delivered or all(rank.stage > Stage.UNCLAIMED for rank in runs.ranks_of(step, run))
    ):
        step.progress = replace(step.progress, has_started=True, waiting_since=0)


def overdue(step: JobStep) -> Cause | None:
    since = step.progress.waiting_since
    if since and (limit := _limit(step)) and step.has_passed(since + limit):
        message = f"it did not start within its `wait_for_scheduling_timeout` of {duration_text(limit)}"
        return Cause(Reason.SCHEDULING_TIMED_OUT, message)
    return None


def keep_time(step: JobStep) -> None:
    """Comes last in a step. A wait for a dependency or for a person puts the clock back."""
    if step.progress.outcome or not (limit := _limit(step)):
        return
    follows_old_run = any(
        run.generation != step.accepted.generation for run in step.world.runs_of(step.resource.address)
    )
    is_held = follows_old_run or step.progress.wait in (Wait.DEPENDENCY, Wait.PERSON)
    since = 0 if is_held else min(step.progress.waiting_since or step.now, step.now)
    step.progress = replace(step.progress, waiting_since=since)
    if since:
        step.has_passed(since + limit)
