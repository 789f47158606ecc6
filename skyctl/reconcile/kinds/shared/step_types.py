"""A `Step` for each type of progress, so that mypy checks what each kind reads and writes."""

from dataclasses import replace

from skyctl.backoff import JITTER, Backoff
from skyctl.model.reason import Reason
from skyctl.model.resource import (
    ClusterProgress,
    JobProgress,
    RecoveringProgress,
    ReplicaSetProgress,
    ReplicaSetStatus,
    ScheduleProgress,
    Status,
    SweepProgress,
    TaskProgress,
)
from skyctl.reconcile.kinds.shared.clock import LONGEST_BACKOFF
from skyctl.reconcile.kinds.shared.step import Step

HEALTHY_SECONDS = 600  # a failure after so long is not counted with those before it
_MOST_UNCONFIRMED_LOSSES = 3  # the last of them is a failure
_BACKOFF = Backoff(1 / (1 - JITTER), LONGEST_BACKOFF)  # at least 1 s, 2 s, 4 s and so on, whatever the jitter


class RecoveringStep(Step):
    progress: RecoveringProgress

    @property
    def is_backing_off(self) -> bool:
        return not self.has_passed(self.progress.not_before)

    @property
    def avoided_places(self) -> tuple[str, ...]:
        return self.progress.avoid

    def avoid(self, place: str) -> None:
        others = (other for other in self.progress.avoid if other != place)
        self.progress = replace(self.progress, avoid=(*others, place))

    def back_off(self, since: float, message: str, reason: Reason) -> None:
        """Something that was started at `since` must start again: soon if it had long been well, else ever later."""
        setbacks = 1 if self.now - since > HEALTHY_SECONDS else self.progress.setbacks + 1
        not_before = self.now + _BACKOFF.delay(setbacks, self.resource.address)
        self.progress = replace(
            self.progress, setbacks=setbacks, not_before=not_before, outcome_message=message, outcome_reason=reason
        )
        self.wake_at(not_before)


class TaskStep(RecoveringStep):
    progress: TaskProgress

    def take_unconfirmed_loss(self, since: float, message: str, reason: Reason, restarts: int = 0) -> None:
        """Backs off, or fails once that has happened too often (P14). `restarts` are those that the task allows."""
        losses = self.progress.losses + 1
        self.progress = replace(self.progress, losses=losses)
        if losses < max(_MOST_UNCONFIRMED_LOSSES, restarts + 1):
            self.back_off(since, message, reason)
        else:
            self.conclude(
                Status.FAILED, f"{message}; that has happened {losses} times, so it is not tried again", reason
            )


class JobStep(TaskStep):
    progress_type = JobProgress
    progress: JobProgress


class ClusterStep(TaskStep):
    progress_type = ClusterProgress
    progress: ClusterProgress


class SweepStep(Step):
    progress_type = SweepProgress
    progress: SweepProgress


class ScheduleStep(Step):
    progress_type = ScheduleProgress
    progress: ScheduleProgress


class ReplicaSetStep(RecoveringStep):
    progress_type = ReplicaSetProgress
    progress: ReplicaSetProgress

    @property
    def record(self) -> ReplicaSetStatus:
        """The part of its progress that outlasts a change of spec."""
        return self.progress.replica_set or ReplicaSetStatus()

    @record.setter
    def record(self, record: ReplicaSetStatus) -> None:
        self.progress = replace(self.progress, replica_set=record)
