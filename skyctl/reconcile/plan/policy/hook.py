"""Asks the policy hook about manifests, and trusts nothing that it answers. Any doubt is an error."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from skyctl.errors import Problem, Rejected
from skyctl.reconcile.plan.policy.process import run_hook
from skyctl.spec.base import explain
from skyctl.spec.loading.draft import Declared, Draft
from skyctl.spec.loading.paths import resolve_paths
from skyctl.spec.loading.variables import expand_references
from skyctl.spec.models.manifest import from_canonical
from skyctl.spec.models.overlay import overlay
from skyctl.spec.settings.project import Project

_AT = ("policy", "hook")
_CORRECT = "Correct the hook."


@dataclass
class Answers:
    declared: dict[str, Declared] = field(default_factory=dict)  # those that it let through, as it left them
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def ask_hook(project: Project, hook: str, declared: Mapping[str, Declared], one_off: bool) -> Answers:
    forms = {address: item.manifest.normal_form() for address, item in declared.items()}
    sources = (pair for item in declared.values() for pair in item.manifest.secret_sources.items())
    secrets = {(source and source.env) or name for name, source in sources}
    context = {"project": project.name, "workspace": project.workspace, "one_off": one_off}
    ran, answers = run_hook(hook, project.root, context, list(forms.values()), secrets), Answers()
    if ran.stdout:
        fix = "To refuse a resource, raise `skyctl.errors.Reject`. For a warning, print to `sys.stderr`."
        answers.problems.append(project.problem(_AT, f"the policy hook printed: {ran.stdout}", fix))
    said = f": {ran.stderr}" if ran.stderr else ""
    answers.warnings += [project.problem(_AT, f"the policy hook says{said}")] if said else []
    if not ran.replies or ran.replies[0]:
        why = ran.replies[0]["raised"] if ran.replies else f"it {ran.ending}{said}"
        cause, fix = f"the policy hook `{hook}` cannot be loaded: {why}", "Correct it, or `policy.hook`."
        answers.problems.append(_in_hook(project, ran.replies[0] if ran.replies else {}, cause, fix))
        return answers
    for (address, item), reply in zip(declared.items(), ran.replies[1:], strict=False):
        try:
            answers.declared[address] = _taken(project, item, forms[address], reply)
        except Rejected as rejected:
            answers.problems += rejected.problems
    if unanswered := list(declared)[len(ran.replies) - 1 :]:
        cause = f"{unanswered[0]}: the policy hook {ran.ending}{said}"
        answers.problems.append(project.problem(_AT, cause, _CORRECT))
    return answers


def _in_hook(project: Project, reply: Mapping[str, Any], cause: str, fix: str) -> Problem:
    return Problem(reply["at"][0], reply["at"][1], cause, fix) if reply.get("at") else project.problem(_AT, cause, fix)


def _taken(project: Project, item: Declared, form: dict[str, Any], reply: Mapping[str, Any]) -> Declared:
    address = item.manifest.address
    match reply:
        case {"resource": answer}:
            return item if answer == form else _amended(project, item, answer)
        case {"rejected": cause, "fix": fix}:
            problem = item.problem(("name",), f"{address} is rejected by the policy hook: {cause}", fix)
        case {"misbehaved": cause, "fix": fix}:
            problem = project.problem(_AT, f"{address}: the policy hook {cause}", fix)
        case _:
            fix = f"{_CORRECT} To refuse a resource, raise `skyctl.errors.Reject`."
            problem = _in_hook(project, reply, f"{address}: the policy hook raised {reply['raised']}", fix)
    raise Rejected([problem])


def _amended(project: Project, item: Declared, data: dict[str, Any]) -> Declared:
    old = item.manifest

    def invalid(cause: str, fix: str) -> Problem:
        return project.problem(_AT, f"{old.address}: the policy hook's amendment is not valid: {cause}", fix)

    if (data.get("kind"), data.get("name")) != (old.kind, old.name):
        raise Rejected([invalid("it has another `kind` or `name`", "Return the whole resource, with those kept.")])
    if isinstance(resources := data.get("resources"), dict):
        # The normal form spells out each candidate's defaults, which would win over a key that is set beside them.
        lists = {key: resources[key] for key in ("any_of", "ordered") if key in resources}
        beside = {key: value for key, value in resources.items() if key not in lists}
        data = data | overlay({"resources": lists}, {"resources": beside})
    unset = {name for name, value in getattr(old, "envs", {}).items() if value is None}
    if unset:  # only in `validate`, where text that names one of them cannot be checked yet
        expand_references(Draft(data, item.layers), planning=False)
    try:
        new = type(old).model_validate(resolve_paths(data))
    except ValidationError as error:
        raise Rejected(invalid(cause, fix) for _, cause, fix in explain(error)) from None
    if empty := [name for name, value in getattr(new, "envs", {}).items() if value is None and name not in unset]:
        raise Rejected([invalid(f"envs.{empty[0]} has no value", "Give it one, or move it to `secrets`.")])
    inline = {name: value for name, value in item.inline_secrets.items() if new.secret_sources.get(name, "") is None}
    # Through the canonical form, so that no default counts as something that was written.
    return Declared(new if unset else from_canonical(new.canonical()), item.layers, inline)
