"""Enforces `policy`: first its hook, then its rules on what the hook has left."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from skyctl.errors import PLAN_AGAIN, Problem, Rejected
from skyctl.model.change import Action, Change, Plan
from skyctl.reconcile.plan.policy.hook import ask_hook
from skyctl.reconcile.plan.policy.rules import violations
from skyctl.reconcile.request.ingress import with_ingress_placed
from skyctl.reconcile.request.request import Request
from skyctl.spec.loading.draft import Declared, Layer
from skyctl.spec.loading.loader import Revision
from skyctl.spec.loading.references import check_references
from skyctl.spec.models.manifest import Manifest, Service, from_canonical
from skyctl.spec.settings.policy import NO_POLICY
from skyctl.spec.settings.project import Project

_BEFORE_A_DELETE = ("lifecycle.prevent_destroy", "lifecycle.on_delete")


@dataclass(frozen=True)
class Verdict:
    revision: Revision  # as amended
    problems: list[Problem] = field(default_factory=list)
    hook_problems: list[Problem] = field(default_factory=list)  # some of those
    written: dict[str, str] = field(default_factory=dict)  # the specs that the hook was given

    def warnings_for(self, plan: Plan) -> Iterator[str]:
        """Raises Rejected if the plan may not go ahead."""
        if self.problems and not only_deletes(plan.changes):
            raise Rejected(self.problems)
        yield from (f"{problem} (let through, as this plan only deletes)" for problem in sorted(set(self.problems)))
        amended: dict[str, list[str]] = {}
        for address in (change.address for change in plan.changes if change.address in self.written):
            old = json.loads(self.written[address])
            new = json.loads(self.revision.declared[address].manifest.canonical())
            if keys := sorted(f"`{key}`" for key in old.keys() | new.keys() if old.get(key) != new.get(key)):
                amended.setdefault(", ".join(keys), []).append(address)
        for what, addresses in amended.items():
            more = f" and {len(addresses) - 3} more" if len(addresses) > 3 else ""
            yield f"the policy hook amended {what} of {', '.join(addresses[:3])}{more}"


def only_deletes(changes: Sequence[Change]) -> bool:
    """Or prepares to. A repair is nothing new: any driver would make it."""
    news = [change for change in changes if change.action is not Action.REPAIR]
    return bool(news) and all(change.after.deleting or _prepares_a_delete(change) for change in news)


def _prepares_a_delete(change: Change) -> bool:
    return bool(change.diff) and not change.starts_afresh and all(diff.path in _BEFORE_A_DELETE for diff in change.diff)


def judge(
    project: Project, revision: Revision, unnamed: Sequence[str], one_off: bool = False, in_state: Collection[str] = ()
) -> Verdict:
    policy, passed = project.policy, revision.declared
    if policy is NO_POLICY or not passed:
        return Verdict(revision)
    problems, written = [], {}
    if policy.hook:
        answers = ask_hook(project, policy.hook, revision.declared, one_off)
        passed, problems = answers.declared, answers.problems
        written = {address: item.manifest.canonical() for address, item in revision.declared.items()}
        # A one-off may name what is not beside it.
        elsewhere = {*in_state, *(need for item in revision.declared.values() for need in item.manifest.needs)}
        declared = revision.declared | passed
        if broken := list(check_references(declared, elsewhere if one_off else set())):
            raise Rejected(replace(problem, cause=f"after the policy hook, {problem.cause}") for problem in broken)
        revision = replace(revision, declared=declared, warnings=[*revision.warnings, *answers.warnings])
    of_hook = list(problems)
    for address, item in passed.items():
        for rule, path, cause, fix in violations(policy, item.manifest, unnamed):
            problems.append(item.problem(path, f"{address} breaks `policy.{rule}`: {cause}", fix))
    return Verdict(revision, problems, of_hook, written)


def check_saved(project: Project, request: Request, plan: Plan, unnamed: Sequence[str]) -> None:
    """A saved plan answers to the policy of the day when it is applied, which must also amend it just the same."""
    if project.policy is NO_POLICY or only_deletes(plan.changes):
        return
    here = [Layer(project.document, ("policy",) if project.settings.policy else ("workspaces", project.workspace))]
    specs = {address: item.content.spec for address, item in request.desired.items()}
    written = specs | request.written if project.policy.hook else specs
    revision = Revision({address: Declared(from_canonical(spec), here, {}) for address, spec in written.items()})
    verdict = judge(project, revision, unnamed)
    problems = [replace(problem, cause=f"in the saved plan, {problem.cause}") for problem in verdict.problems]
    for address, item in verdict.revision.declared.items() if not problems else ():
        if _placed(item.manifest, unnamed) != _placed(from_canonical(specs[address]), unnamed):
            cause = f"the policy hook now makes {address} something other than what the saved plan holds"
            problems.append(project.problem(("policy", "hook"), cause, PLAN_AGAIN))
    if problems:
        raise Rejected(problems)


def _placed(manifest: Manifest, unnamed: Sequence[str]) -> str:
    return (with_ingress_placed(manifest, unnamed) if isinstance(manifest, Service) else manifest).canonical()
