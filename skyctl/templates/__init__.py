"""Every Jinja template. A value goes into a shell script only through the `sh` filter, and into YAML through `yaml`."""

import json
import re
import shlex
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("skyctl"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        comment_start_string="{##",  # bash has `${#name}`
    )
    environment.filters["sh"] = lambda value: shlex.quote(str(value))
    environment.filters["yaml"] = _yaml
    environment.filters["systemd"] = lambda value: _double_quoted(value).replace("%", "%%")
    return environment


def _yaml(value: object) -> str:
    """The value on one line, with its type kept: text is always quoted, so it can never be read as anything else."""
    if value is None or isinstance(value, int):  # a bool too
        return json.dumps(value)
    if isinstance(value, dict):  # without the `?`, a key may have only 1,024 characters
        return "{" + ", ".join(f"? {_yaml(key)} : {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    return _double_quoted(re.sub(r"[\ud800-\udfff]", "\ufffd", str(value)))  # YAML has no way to write a surrogate


def _double_quoted(value: object) -> str:
    """On one line, with only the escapes that YAML and systemd share."""
    text = str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return '"' + re.sub(r"[^ -~]", lambda c: c[0] if c[0].isprintable() else f"\\U{ord(c[0]):08x}", text) + '"'


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(f"{template}.j2").render(values)
