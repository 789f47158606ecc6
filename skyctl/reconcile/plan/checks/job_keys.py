"""Warns of `job` and `event_callback` where they will have no effect (P11)."""

from collections.abc import Iterator

from skyctl.errors import Problem
from skyctl.spec.loading.draft import Declared
from skyctl.spec.models.manifest import Job, Task
from skyctl.spec.settings.callbacks import why_no_callbacks
from skyctl.spec.settings.project import Project


def unhonoured_job_keys(project: Project, item: Declared) -> Iterator[Problem]:
    task = item.manifest
    if not isinstance(task, Task) or not (task.job or task.event_callback):
        return
    if not isinstance(task, Job):
        for key in ("job", "event_callback"):
            if getattr(task, key):
                yield item.problem((key,), f"{task.address}: `{key}` is not honoured, as only a Job has it")
    elif task.event_callback and (why := why_no_callbacks(project)):
        cause = f"{task.address}: `event_callback` is not honoured, as it would run on the driver's machine and {why}"
        yield item.problem(("event_callback",), cause, "Add it in skyctl.yaml, or use `notifications`.")
