"""A Job's place in a group, and the host names that come with it."""

import re
from typing import Annotated

from pydantic import Field

from skyctl.spec.base import Model
from skyctl.spec.values import Duration, Name

GROUP_VARIABLE = "SKYPILOT_JOBGROUP_NAME"
_ALIAS = r"^[A-Za-z0-9_-]+\.[A-Za-z0-9_.-]+$"


class Group(Model):
    """Jobs with the same group name start together."""

    name: Name
    primary: bool = True
    termination_delay: Duration = "0s"
    inter_connection: bool | None = None
    alias: Annotated[str, Field(pattern=_ALIAS)] | None = None  # `TASK.GROUP`, for scripts that know it by other names

    def host_names(self, job: str, node: int) -> list[str]:
        task, _, domain = (self.alias or "").partition(".")
        return [f"{task or job}-{node}.{each}" for each in dict.fromkeys((self.name, domain or self.name))]

    def is_named_in(self, script: str) -> bool:
        """Whether the text holds a host name of this group."""
        domains = "|".join(re.escape(name.partition(".")[2]) for name in self.host_names("job", 0))
        return bool(re.search(rf"""\.["']?\$\{{?{GROUP_VARIABLE}|-(\d+|\$\w+|\$?\{{\w*\}})\.({domains})\b""", script))


def as_alias(task: str, group: str) -> str | None:
    """None for names that no host could have."""
    return alias if "." not in task and re.match(_ALIAS, alias := f"{task}.{group}") else None
