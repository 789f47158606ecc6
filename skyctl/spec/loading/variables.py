"""Settles a task's `envs` and `secrets`, and expands `$VAR` where SkyPilot does."""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from skyctl.diagnostics.masking import hide
from skyctl.errors import Problem
from skyctl.spec.base import Unresolved
from skyctl.spec.loading.draft import Draft
from skyctl.spec.loading.paths import Anchored
from skyctl.spec.models.secrets import references_as_map

_EXPANDED_SECTIONS = ("file_mounts", "service", "workdir", "volumes")
_REFERENCE = re.compile(r"\$(?:\{([A-Za-z_][A-Za-z0-9_]*)\}|([A-Za-z_][A-Za-z0-9_]*))")

AcceptedSpecs = Callable[[str], Mapping[str, Any] | None]


@dataclass(frozen=True)
class Inputs:
    """What a revision takes from outside its files."""

    envs: Mapping[str, str] = field(default_factory=dict)
    vars: Mapping[str, Any] = field(default_factory=dict)
    # The fields below are set only when planning. Without `accepted`, a required env stays null.
    accepted: AcceptedSpecs | None = None
    environment: Container[str] = ()


def take_inline_secrets(draft: Draft) -> dict[str, str]:
    """Remove secrets' values from the draft before anything can print or store them."""
    secrets = references_as_map(draft.data.get("secrets"))
    if not isinstance(secrets, dict):
        return {}
    values = {name: hide(str(value)) for name, value in secrets.items() if isinstance(value, str)}
    draft.data["secrets"] = secrets | dict.fromkeys(values)
    if isinstance(envs := draft.data.get("envs"), dict):
        draft.data["envs"] = {name: value for name, value in envs.items() if name not in secrets}
    for name in values:
        cause = f"the value of the secret {name} is written in the file"
        draft.notes.append(draft.problem(("secrets", name), cause, "Write null, and set it in the environment."))
    return values


def _swept(draft: Draft) -> set[str]:
    matrix = draft.data.get("matrix")
    return set(matrix) if isinstance(matrix, dict) else set()


def settle_envs(draft: Draft, address: str, inputs: Inputs) -> list[Problem]:
    """Give each null env its value, or make it a secret if only the caller's environment has one."""
    envs = draft.data.get("envs")
    if not isinstance(envs, dict):
        return []
    swept = _swept(draft)
    envs = {name: value for name, value in envs.items() if value is not None or name not in swept}
    envs = draft.data["envs"] = envs | {name: value for name, value in inputs.envs.items() if name in envs}
    required = [name for name, value in envs.items() if value is None]
    if not required or inputs.accepted is None:
        return []
    lifecycle = draft.data.get("lifecycle")
    old_address = str(lifecycle.get("renamed_from")) if isinstance(lifecycle, dict) else address
    before = inputs.accepted(address) or inputs.accepted(old_address) or {}
    problems = []
    for name in required:
        if name in before.get("envs", ()):
            envs[name] = before["envs"][name]
        elif name in inputs.environment or name in before.get("secrets", ()):
            del envs[name]
            secrets = draft.data.get("secrets") or {}
            draft.data["secrets"] = secrets | {name: None} if isinstance(secrets, dict) else secrets
        else:
            fix = f"Pass `--env {name}=VALUE`, or export {name} to have it treated as a secret."
            problems.append(draft.problem(("envs", name), f"{address} needs a value for {name}", fix))
    return problems


def expand_references(draft: Draft, planning: bool) -> list[Problem]:
    data = draft.data
    sections = [key for key in _EXPANDED_SECTIONS if key in data and "$" in repr(data[key])]
    if not sections:
        return []
    envs = data["envs"] if isinstance(data.get("envs"), dict) else {}
    secrets = data["secrets"] if isinstance(data.get("secrets"), dict) else {}
    problems = []
    for section in sections:
        for name in _swept(draft).intersection(map("".join, _REFERENCE.findall(repr(data[section])))):
            cause = f"{section}: it uses {name}, which differs between trials, but all of them get the same files"
            problems.append(draft.problem((section,), cause, "Mount the folder above, and choose in `run`."))
        data[section] = _expand(data[section], envs if planning else envs | dict.fromkeys(secrets))
        used = {"".join(groups) for groups in _REFERENCE.findall(repr(data[section]))}
        if planning and section != "service":
            problems += [
                draft.problem(
                    (section,),
                    f"{section}: it uses {name}, which is treated as a secret and so cannot be part of a plan",
                    f"Give it a value under `envs`, or pass `--env {name}=VALUE`.",
                )
                for name in used & secrets.keys()
            ]
    return problems


def _expand(value: Any, envs: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {_expand(key, envs): _expand(item, envs) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, envs) for item in value]
    if not isinstance(value, str) or "$" not in value:
        return value

    def value_of(match: re.Match[str]) -> str:
        found = envs.get(match[1] or match[2])
        return found if isinstance(found, str) else match[0]

    text = _REFERENCE.sub(value_of, value)
    if isinstance(value, Anchored):
        return value.with_text(text)
    waits = any(envs.get("".join(groups), "") is None for groups in _REFERENCE.findall(text))
    return Unresolved(text) if waits else text
