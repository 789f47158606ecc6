"""What a Job records for its `event_callback`."""

from dataclasses import dataclass
from enum import StrEnum


class JobStatus(StrEnum):
    """SkyPilot's words for a managed job's changes of state, which a callback gets in `JOB_STATUS`."""

    SUBMITTED = "SUBMITTED"
    STARTING = "STARTING"
    STARTED = "STARTED"
    RECOVERING = "RECOVERING"
    RECOVERED = "RECOVERED"
    CANCELLING = "CANCELLING"
    CANCELLED = "CANCELLED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"

    @property
    def is_final(self) -> bool:
        return self in (JobStatus.CANCELLED, JobStatus.SUCCEEDED, JobStatus.FAILED)


@dataclass(frozen=True, slots=True)
class Callback:
    """One call of the script. No two of a Job are equal."""

    status: JobStatus
    task_id: str
    number: int


@dataclass(frozen=True, slots=True)
class CallbackQueue:
    last: Callback  # the latest that was queued
    attempt: int = 0  # the latest whose start has been told
    pending: tuple[Callback, ...] = ()
