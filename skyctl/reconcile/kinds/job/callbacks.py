"""Queues a call of a Job's `event_callback` for each change of its state. The driver makes the calls.

The queue is in the Job's progress, so it is committed with the change, and the Job is not at rest until it is empty.
"""

from collections.abc import Iterator
from dataclasses import replace

from skyctl.model.callbacks import Callback, CallbackQueue, JobStatus
from skyctl.model.resource import Status, Wait
from skyctl.model.unit import Run
from skyctl.reconcile.kinds.shared.step_types import JobStep

_AT_WORK = (JobStatus.STARTED, JobStatus.RECOVERED)
_ENDINGS = {Status.SUCCEEDED: JobStatus.SUCCEEDED, Status.CANCELLED: JobStatus.CANCELLED}
_ONLY_AFTER_A_START = (Status.SUCCEEDED, Status.FAILED, Status.FAILED_SETUP)


def queue_changes(step: JobStep) -> None:
    """Comes last in a step."""
    if not step.manifest.event_callback or step.resource.traits.serves:
        step.progress = replace(step.progress, callbacks=None) if step.progress.callbacks else step.progress
        return
    queue = step.progress.callbacks or _joined_late(step)
    if queue and queue.last.task_id != step.accepted.task_id:
        queue = _added(queue, queue.last.task_id, *_end_of_old_spec(step, queue.last.status))
    is_same_spec = queue is not None and queue.last.task_id == step.accepted.task_id
    if queue is None or is_same_spec or queue.last.status.is_final:
        last, told = (queue.last.status, queue.attempt) if queue and is_same_spec else (None, 0)
        started = _latest_start(step)
        if changes := list(_changes(step, last, started > told)):
            queue = replace(_added(queue, step.accepted.task_id, *changes), attempt=max(started, told))
    if queue:
        _keep(step, queue)


def _added(queue: CallbackQueue | None, task_id: str, *statuses: JobStatus) -> CallbackQueue:
    first = queue.last.number + 1 if queue else 1
    new = (
        *(queue.pending if queue else ()),
        *(Callback(status, task_id, n) for n, status in enumerate(statuses, first)),
    )
    return CallbackQueue(new[-1], queue.attempt if queue else 0, new) if statuses or not queue else queue


def _joined_late(step: JobStep) -> CallbackQueue | None:
    """A callback that is added to a Job which has started or ended is told nothing of the past."""
    before = step.resource
    if outcome := before.outcome:
        status = _ENDINGS.get(outcome, JobStatus.FAILED)
    elif before.progress.generation == step.accepted.generation and before.attempts:
        status = JobStatus.STARTED
    else:
        return None
    return CallbackQueue(Callback(status, step.accepted.task_id, 0), before.attempts)


def _runs(step: JobStep) -> list[Run]:
    return list(({run.id: run for run in step.world.runs_of(step.resource.address)} | step.runs).values())


def _latest_start(step: JobStep) -> int:
    """The attempt that has reached its nodes, or 0. A short one may be seen only once it has ended."""
    runs = (run for run in _runs(step) if run.generation == step.accepted.generation and not run.cannot_start)
    return max((run.attempt for run in runs if run.delivered or run.status in _ONLY_AFTER_A_START), default=0)


def _end_of_old_spec(step: JobStep, last: JobStatus) -> Iterator[JobStatus]:
    old = [run for run in _runs(step) if run.generation != step.accepted.generation]
    if last.is_final or any(run.is_live for run in old):
        return
    if old and old[-1].status in _ONLY_AFTER_A_START:
        yield _ENDINGS.get(old[-1].status, JobStatus.FAILED)
    else:
        yield from [JobStatus.CANCELLING] * (last is not JobStatus.CANCELLING)
        yield JobStatus.CANCELLED


def _changes(step: JobStep, last: JobStatus | None, has_new_start: bool) -> Iterator[JobStatus]:
    progress, is_ended_by_hand = step.progress, step.is_cancelled or step.accepted.deleting
    has_live_run = any(run.is_live for run in _runs(step))
    outcome = progress.outcome or (Status.CANCELLED if step.accepted.deleting and not has_live_run else None)
    if last and last.is_final:
        if outcome:
            return
        last = None  # it is retried
    if last is None and not is_ended_by_hand:
        if progress.wait in (Wait.DEPENDENCY, Wait.PERSON) and not outcome:
            return
        yield from (JobStatus.SUBMITTED, last := JobStatus.STARTING)
    if last in _AT_WORK and (has_new_start or progress.status is Status.RECOVERING):
        yield (last := JobStatus.RECOVERING)
    if has_new_start and last is not JobStatus.CANCELLING:
        yield (last := JobStatus.RECOVERED if last is JobStatus.RECOVERING else JobStatus.STARTED)
        if progress.status is Status.RECOVERING:
            yield JobStatus.RECOVERING
    if last is not JobStatus.CANCELLING and (outcome is Status.CANCELLED or (is_ended_by_hand and not outcome)):
        yield JobStatus.CANCELLING
    if outcome:
        yield _ENDINGS.get(outcome, JobStatus.FAILED)


def _keep(step: JobStep, queue: CallbackQueue) -> None:
    """Drops the calls that the driver has made, and holds the Job for the rest."""
    called = step.situation.called
    for call in queue.pending:
        if error := called.get(call):
            step.events.append(("CALLBACK_FAILED", f"its `event_callback` for {call.status} failed: {error}"))
    pending = tuple(call for call in queue.pending if call not in called)
    step.progress = replace(step.progress, callbacks=replace(queue, pending=pending))
    if pending:
        step.forget = False
        if step.accepted.deleting:
            step.set_status(Status.DELETING, Wait.DRIVER)
        elif step.progress.wait in (Wait.NOTHING, Wait.NODES, Wait.QUEUE):
            step.set_wait(Wait.DRIVER)
