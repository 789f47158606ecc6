"""The spellings of `accelerators`."""

import re
from typing import Any, NamedTuple

from skyctl.spec.base import invalid, shown
from skyctl.spec.values import whole_if_it_is

Accelerator = dict[str, int | float]

# `80GB`, `80GB+` or `nvidia:80GB+`: any GPU with that much memory.
BY_MEMORY = re.compile(r"(?:([A-Za-z]+):)?([0-9]+(?:\.[0-9]+)?) ?(GB|Gi)(\+?)", re.IGNORECASE)
_FIX = "Write it like `A100`, `A100:8`, `[A100:8, L4]` or `{A100: 8, L4: 1}`."


class Choice(NamedTuple):
    options: list[Accelerator]
    ordered: bool


def read_choice(value: Any) -> Choice:
    if isinstance(value, dict):
        options = [_from_text(name) if count is None else _counted(name, count) for name, count in value.items()]
    else:
        options = [read_one(item) for item in (value if isinstance(value, list) else [value])]
    unique = {tuple(option.items()): option for option in options}
    return Choice(list(unique.values()), ordered=isinstance(value, list))


def read_one(value: Any) -> Accelerator:
    if isinstance(value, str):
        return _from_text(value)
    if isinstance(value, dict) and len(value) == 1:
        return read_choice(value).options[0]
    raise invalid(f"{shown(value)} is not one accelerator", "Write it like `A100:8`, with one entry for each choice.")


def _from_text(text: str) -> Accelerator:
    name, colon, count = text.rpartition(":")
    return _counted(name, count) if colon and not BY_MEMORY.fullmatch(text.strip()) else _counted(text, 1)


def _counted(name: str, count: Any) -> Accelerator:
    name = name.strip()
    if by_memory := BY_MEMORY.fullmatch(name):
        maker, size, _, sign = by_memory.groups()
        name = (f"{maker.lower()}:" if maker else "") + f"{size}GB{sign}"
    elif not name or re.search(r"[:,\n]|(^|\s)[0-9]{1,2}$", name):  # `4090` is a name; `8` and `A100 8` are slips
        raise invalid(f"{shown(name)} is not an accelerator's name", _FIX)
    if not re.fullmatch(r"[0-9]{0,6}\.?[0-9]{1,12}", str(count).strip()) or not 0.001 <= float(count) < 1e6:
        raise invalid(f"{shown(count)} is not a count above 0", _FIX)
    return {name: whole_if_it_is(float(count))}
