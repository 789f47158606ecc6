"""Reads a SkyPilot file, which has no `kind`: one task, a pipeline or a job group."""

from collections import Counter
from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field, Tag, ValidationError

from skyctl.errors import Rejected, choose_from, did_you_mean
from skyctl.spec.base import MAP, TEXT, ByShape, Model, explain, one_of, shown
from skyctl.spec.loading.draft import Draft, Layer
from skyctl.spec.models.group import as_alias
from skyctl.spec.models.manifest import VOLUME_TYPES
from skyctl.spec.models.overlay import overlay
from skyctl.spec.models.resources import JobRecovery
from skyctl.spec.models.secrets import references_as_map
from skyctl.spec.values import Duration, name_from
from skyctl.spec.yaml.reader import FALSE, TRUE, Document, Unquoted

_INTERNAL_KEYS = ("file_mounts_mapping", "volume_mounts", "_metadata")
_TASK_KEYS = frozenset({"resources", "run", "setup", "workdir", "file_mounts", "num_nodes", "envs", "service", "pool"})
_OTHER_TASK_KEYS = frozenset({"name", "secrets", "volumes", "config", "experimental", "job", "event_callback"})


class _Header(Model):
    name: str
    execution: Annotated[str, one_of("serial", "parallel")] = "serial"
    primary_tasks: list[str] = Field(default=[])
    termination_delay: Annotated[Annotated[Duration, Tag(TEXT)] | Annotated[dict[str, Duration], Tag(MAP)], ByShape] = (
        "0s"
    )
    inter_connection: bool | None = None


def looks_like_task(data: Any) -> bool:
    """Whether YAML with no `kind` was probably meant for SkyPilot, rather than for some other tool."""
    if not isinstance(data, dict) or "apiVersion" in data:
        return False
    ours = data.keys() & (_TASK_KEYS | _OTHER_TASK_KEYS)
    has_script = any(isinstance(data.get(key), str) for key in ("run", "setup"))
    has_hardware = isinstance(data.get("resources"), dict) and len(ours) == len(data)
    return (has_script or has_hardware) and 2 * len(ours) > len(data)


def has_kind(documents: list[Document]) -> bool:
    return any(isinstance(item.data, dict) and "kind" in item.data for item in documents)


def infer_kind(data: dict[str, Any]) -> str:
    if data.get("type") in VOLUME_TYPES:
        return "Volume"
    if data.get("pool") is not None:
        return "Pool"
    if data.get("service") is not None:
        return "Service"
    return "Job" if data.get("run") else "Cluster"


def modernise(draft: Draft) -> None:
    """Rewrite spellings that SkyPilot has dropped, with a note for each."""
    data = draft.data
    experimental = data.get("experimental")
    if isinstance(experimental, dict) and experimental.keys() <= {"config_overrides"}:
        cause = "`experimental.config_overrides` is an old spelling, read as `config`"
        draft.notes.append(draft.problem(("experimental",), cause, "Rename it."))
        config = {"config": data.pop("experimental").get("config_overrides")}
        data |= overlay(config, {"config": data.get("config")})
    if isinstance(resources := data.get("resources"), dict):
        data["resources"] = _modern_resources(draft, resources)
    if isinstance(references := data.get("secrets"), list):
        data["secrets"] = references_as_map(references)
        if any("." in str(reference) for reference in references):
            cause = "a secret's scope is not honoured: its value is read from the environment"
            draft.notes.append(draft.problem(("secrets",), cause))
    service = data.get("service")
    if isinstance(service, dict) and isinstance(service.get("pool"), dict) and data.get("pool") is None:
        data["pool"] = data.pop("service")["pool"]
        for key in service.keys() - {"pool"}:
            draft.notes.append(draft.problem(("service", key), f"`service.{key}` is not honoured in a Pool"))
    for key in ("service", "pool", "experimental"):
        if key in data and data[key] is None:
            del data[key]
    for key in _INTERNAL_KEYS:
        if key in data and data.pop(key):
            draft.notes.append(draft.problem((key,), f"`{key}` is SkyPilot's own bookkeeping, and is not honoured"))


def _modern_resources(draft: Draft, resources: dict[str, Any]) -> dict[str, Any]:
    if "spot_recovery" in resources:
        cause = "`spot_recovery` is an old spelling, read as `job_recovery`"
        draft.notes.append(draft.problem(("resources", "spot_recovery"), cause, "Rename it."))
    if isinstance(recovery := resources.get("job_recovery"), dict):
        # SkyPilot leaves other keys to its plug-ins. A near miss of one of ours is kept, and reported.
        known = JobRecovery.model_fields
        foreign = {key for key in recovery if key not in known and not did_you_mean(key, known)}
        for key in foreign:
            path = ("resources", "job_recovery", key)
            draft.notes.append(draft.problem(path, f"`job_recovery.{key}` is not honoured", choose_from(key, known)))
        resources = resources | {"job_recovery": {key: item for key, item in recovery.items() if key not in foreign}}
    for key in ("any_of", "ordered"):
        if isinstance(entries := resources.get(key), list):
            modern = [_modern_resources(draft, entry) if isinstance(entry, dict) else entry for entry in entries]
            resources = resources | {key: modern}
    return resources


def read_tasks(documents: list[Document], stem: str, name: str | None = None) -> list[Draft]:
    """A draft for each task. `name` renames the whole, and `stem` names what has no name."""
    flaws = [flaw for document in documents for flaw in document.flaws]
    problems = [
        document.problem((), "a task must be a map", "Write it as `key: value` lines.")
        for document in documents
        if not isinstance(document.data, dict)
    ]
    if problems:
        raise Rejected(problems + flaws)
    first = documents[0]
    has_header = len(documents) > 1 and (first.data.keys() == {"name"} or "execution" in first.data)
    drafts = [_draft(document) for document in documents[has_header:]]
    header = _read_header(first, drafts[0]) if has_header else _Header(name=stem)
    for flaw in flaws:
        # SkyPilot lets the last of two equal keys win in a job group, and only there.
        is_allowed = header.execution == "parallel" and flaw.is_duplicate_key
        (drafts[0].notes if is_allowed else drafts[0].flaws).append(flaw)
    if len(drafts) == 1 and header.execution == "serial":
        own = header.name if has_header else drafts[0].data.get("name") or stem
        given = drafts[0].data["name"] = name or (name_from(own) if isinstance(own, str) else own)
        if not name and own not in (given, stem):
            drafts[0].notes.append(first.problem(("name",), f"{shown(own)} is not a valid name, so it is `{given}`"))
        return drafts
    whole = name or name_from(header.name)
    tasks = [str(draft.data.get("name") or index) for index, draft in enumerate(drafts)]
    uses = Counter(tasks)
    for index, (draft, task) in enumerate(zip(drafts, tasks, strict=True)):
        # A pipeline may use a name twice; the position in the file tells them apart.
        part = f"{task}-{index}" if uses[task] > 1 and header.execution == "serial" else task
        keeps_name = not name and draft.data.get("name")
        draft.data |= {"kind": "Job", "name": name_from(part if keeps_name else f"{whole}-{part}")}
        draft.pipeline = f"job/{whole}"
    if header.execution == "parallel":
        _join_group(header, first, whole, dict(zip(tasks, drafts, strict=True)))
    else:
        for before, draft in pairwise(drafts):
            draft.data["depends_on"] = [f"job/{before.data['name']}"]
    return drafts


def _draft(document: Document) -> Draft:
    draft = Draft(dict(document.data), [Layer(document)])
    if isinstance(envs := draft.data.get("envs"), dict):
        draft.data["envs"] = {key: _python_boolean(value) for key, value in envs.items()}
    modernise(draft)
    return draft


def _python_boolean(value: Any) -> Any:
    # Scripts written for SkyPilot test against `True` and `False`.
    return str(value in TRUE) if isinstance(value, Unquoted) and (value in TRUE or value in FALSE) else value


def _read_header(document: Document, first_task: Draft) -> _Header:
    known = {key: value for key, value in document.data.items() if key in _Header.model_fields}
    for key in document.data.keys() - known.keys():
        fix = choose_from(key, _Header.model_fields)
        first_task.notes.append(document.problem((key,), f"unknown key `{key}` in the header is not honoured", fix))
    try:
        header = _Header.model_validate(known)
    except ValidationError as error:
        raise Rejected(document.problem(*detail) for detail in explain(error)) from None
    return header


def _join_group(header: _Header, document: Document, name: str, tasks: dict[str, Draft]) -> None:
    delays = header.termination_delay
    delays = delays if isinstance(delays, dict) else {"default": delays}
    unknown = [("primary_tasks", task) for task in header.primary_tasks if task not in tasks]
    unknown += [("termination_delay", task) for task in delays if task not in (*tasks, "default")]
    if unknown:
        raise Rejected(
            document.problem((key,), f"{key}: the group has no task `{task}`", choose_from(task, tasks))
            for key, task in unknown
        )
    for task, draft in tasks.items():
        alias = as_alias(task, header.name) if (task, header.name) != (draft.data["name"], name) else None
        draft.data["group"] = {"name": name, "inter_connection": header.inter_connection, "alias": alias}
        if header.primary_tasks and task not in header.primary_tasks:
            delay = delays.get(task, delays.get("default", "0s"))
            draft.data["group"] |= {"primary": False, "termination_delay": delay}
