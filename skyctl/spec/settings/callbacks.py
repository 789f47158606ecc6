"""Whether a project lets an `event_callback` run: it is code on the driver's machine, as a task on `local` is."""

from skyctl.spec.models.infra import LOCAL, split_infra
from skyctl.spec.settings.project import Project


def why_no_callbacks(project: Project) -> str:
    """Empty if they may run."""
    allowed = project.policy.allowed_infra
    if LOCAL not in project.providers:
        return "`providers` does not list `local`"
    if allowed is None and not project.policy.hook:  # a hook may be what keeps tasks off this machine
        return ""
    is_listed = any(split_infra(place).covers(split_infra(LOCAL)) for place in allowed or ())
    return "" if is_listed else "`policy.allowed_infra` does not list `local`"
