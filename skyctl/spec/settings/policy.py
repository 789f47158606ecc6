"""`policy`: the rules that a project's resources must follow."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

from skyctl.spec.base import Model, invalid, shown, spelled
from skyctl.spec.models.infra import read_infra
from skyctl.spec.values import Text, as_list, duration_text, seconds_in
from skyctl.spec.yaml.reader import FALSE, TRUE


def _check_accelerator(text: str) -> str:
    if not text.strip() or re.search(r":[0-9.]+$|,", text):
        raise invalid(f"{shown(text)} is not an accelerator's name", "List names with no count, like `[L4, 'A100*']`.")
    return text.strip()


def _read_autostop(value: Any) -> bool | str:
    if str(value) in TRUE or str(value) in FALSE:
        return str(value) in TRUE
    return duration_text(seconds_in(value, bare_unit="m"))


def _check_hook(text: str) -> str:
    source, _, function = text.rpartition(":")
    if not (function.isidentifier() and (source.endswith(".py") or all(map(str.isidentifier, source.split("."))))):
        raise invalid(f"{shown(text)} does not name a function", "Write `path/file.py:function` or `module:function`.")
    return text


_OneOrMore = spelled(as_list, str | list[str])
_Place = Annotated[str, spelled(lambda value: read_infra(value) or "*", str)]


class Policy(Model):
    allowed_infra: Annotated[list[_Place], _OneOrMore] | None = None
    allowed_accelerators: Annotated[list[Annotated[Text, AfterValidator(_check_accelerator)]], _OneOrMore] | None = None
    required_labels: Annotated[list[Text], _OneOrMore] | None = None
    require_autostop: Annotated[bool | str, spelled(_read_autostop, bool | int | str)] | None = None
    hook: Annotated[Text, AfterValidator(_check_hook)] | None = None

    @property
    def hook_files(self) -> list[str]:
        source = (self.hook or "").rpartition(":")[0]
        return [source] if source.endswith(".py") and not source.startswith("~") else []

    def under(self, upper: "Policy") -> "Policy":
        """Merges key by key, so that a workspace with one rule of its own keeps the project's others."""
        return self.model_copy(update=upper.model_dump(exclude_none=True))


NO_POLICY = Policy.model_construct()
