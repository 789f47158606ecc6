"""The steps that `plan`, `apply`, `destroy`, `run` and `down` share."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import typer

from skyctl.backoff import Backoff
from skyctl.cli.flows.options import Format
from skyctl.cli.render import output
from skyctl.cli.render.plan_text import plan_text
from skyctl.errors import SkyctlError
from skyctl.model.member import top_of
from skyctl.model.words import listed
from skyctl.reconcile.observe import warnings
from skyctl.reconcile.plan.planning import Proposal, propose
from skyctl.reconcile.request.one_offs import check_only_adds, with_free_names, with_given_secrets
from skyctl.reconcile.request.request import Request
from skyctl.reconcile.request.targets import selected
from skyctl.reconcile.session import Session
from skyctl.responses.plan import ApplyResponse
from skyctl.spec.loading.loader import Revision, check_envs_are_used, load_file, load_revision
from skyctl.spec.loading.variables import AcceptedSpecs, Inputs

_REPLAN_SECONDS = 120
_REPLANS = Backoff(first=0.1, longest=0.25)


def propose_project(session: Session, request: Request, inputs: Inputs, refresh: bool = True) -> Proposal:
    def load(accepted: AcceptedSpecs) -> Revision:
        revision = load_revision(session.project, replace(inputs, accepted=accepted, environment=os.environ))
        check_envs_are_used([revision], inputs)
        return revision

    return propose(session, request, load, refresh)


def propose_file(
    session: Session, file: Path, overrides: dict[str, object], inputs: Inputs, replaces: bool = False
) -> Proposal:
    world, is_explicit = session.world(), "name" in overrides
    avoided: set[str] = set()

    def load(_: AcceptedSpecs) -> Revision:
        # An earlier run of that name may be another person's, so its envs are not inherited.
        full = replace(inputs, accepted=lambda _: None, environment=os.environ)
        revision, unused = with_given_secrets(load_file(file, session.project, full, overrides), inputs.envs)
        check_envs_are_used([revision], replace(inputs, envs=unused))
        return revision if replaces else with_free_names(revision, world, is_explicit, avoided)

    proposal = propose(session, Request(), load, one_off=True, world=world)
    if not replaces:
        # Another state, such as that of a colleague's clone, may have units of that name on the same provider.
        avoided.update(top_of(unit.marks.address) for unit in proposal.orphans)
        if not is_explicit and avoided & proposal.request.desired.keys():
            proposal = propose(session, Request(), load, one_off=True, world=world)
        check_only_adds(proposal.plan)
    return proposal


def apply(
    session: Session,
    make_plan: Callable[[], Proposal],
    style: Format,
    *,
    yes: bool,
    detach: bool = False,
    timeout: int | None = None,
    expect: str | None = None,
) -> None:
    """Plans, asks, accepts and drives. Exits 1 unless all that it drove went well."""
    from skyctl.cli.flows.driving import drive_and_report
    from skyctl.reconcile.loop.goal import Goal, Until, failures_in
    from skyctl.reconcile.report.status import status_of

    proposal = _accept(session, make_plan, style, yes, expect)
    succeeded = not (proposal.request.destroy and proposal.orphans and not proposal.plan.changes)
    if proposal.plan.changes or proposal.world.resources or proposal.world.tombstones:
        scope = selected(proposal.request, proposal.world)
        own = (c for c in proposal.plan.changes if c.after.deleting or c.address in proposal.request.desired)
        changed = {change.address for change in own}
        if scope is None:  # a one-off has its own command waiting for it
            one_offs = {key for key, item in proposal.world.tops.items() if item.accepted.one_off} - changed
            scope = changed | proposal.world.resources.keys() - one_offs
        output.note()
        if submitted := sorted(key for key, item in proposal.request.desired.items() if item.one_off):
            output.note(f"Submitted {listed(submitted, len(submitted))}.")
        goal = Goal(Until.STARTED if detach else Until.SETTLED, scope, changed, timeout)
        afresh = {change.address for change in proposal.plan.changes if change.starts_afresh}
        succeeded &= drive_and_report(session, goal, old_failures=failures_in(proposal.world) - afresh)
    if style is Format.JSON:
        resources = status_of(session, None, False)["resources"]
        response: ApplyResponse = {**proposal.plan.to_json(), "resources": resources}
        output.print_json(response)
    if not succeeded:
        raise typer.Exit(1)


def _accept(
    session: Session, make_plan: Callable[[], Proposal], style: Format, yes: bool, expect: str | None
) -> Proposal:
    from skyctl.reconcile.files.git.commits import source_of
    from skyctl.reconcile.plan.accept import accept, check_acceptable
    from skyctl.reconcile.watch.undoing import undoing
    from skyctl.state.writer import Conflict

    deadline = time.monotonic() + _REPLAN_SECONDS
    conflicts = 0
    while True:
        proposal = make_plan()
        plan = proposal.plan
        if style is Format.TEXT:
            print(plan_text(plan, proposal.request.destroy), flush=True)
            # With nothing to approve, the summary follows at once, and names old failures itself.
            told_later = set() if plan.changes else set(warnings.of_old_failures(proposal.world))
            for warning in plan.warnings:
                if warning not in told_later:
                    output.warning(warning)
        elif not yes:
            output.note(plan_text(plan, proposal.request.destroy))
        if expect is not None and expect.lower() != plan.digest:
            cause = f"this is not the plan that was expected: its digest is {plan.digest}"
            raise SkyctlError(cause, "Nothing was applied. Review it, and pass its digest.")
        check_acceptable(session, proposal)
        if undone := undoing(session, proposal):
            output.warning(undone)
        if plan.changes:
            output.confirm("Delete these?" if proposal.request.destroy else "Apply these changes?", yes)
        try:
            if plan.changes or proposal.world.resources:
                accept(session, proposal, source_of(session.project.root) if _is_of_manifests(proposal) else None)
        except Conflict:
            if time.monotonic() > deadline:
                raise
            conflicts += 1
            time.sleep(_REPLANS.delay(conflicts, str(os.getpid())))
            output.note("Another plan was accepted first, so this one is being made again.")
            continue
        return proposal


def _is_of_manifests(proposal: Proposal) -> bool:
    request = proposal.request
    return bool(proposal.plan.changes) and not (request.destroy or any(d.one_off for d in request.desired.values()))
