"""Keeps a Cluster's lifecycle hooks set on its nodes, and has them run before anything there is ended."""

from dataclasses import replace

from skyctl.model.hooks import WITHOUT_SECRETS, longest_seconds, signature_of
from skyctl.model.observed import NodeReport, Present
from skyctl.model.resource import Status
from skyctl.model.unit import Unit
from skyctl.reconcile.kinds.shared.step import Effect, Verb
from skyctl.reconcile.kinds.shared.step_types import ClusterStep
from skyctl.spec.models.hooks import HookEvent, hooks_of

_SLACK_SECONDS = 60


def _reports(step: ClusterStep, unit: Unit) -> list[NodeReport | None]:
    """None for a node on which nothing can run now."""
    view = step.view(unit.id)
    return [
        None if not report or report.halted or report.is_bare or report.is_coming or report.is_gone else report
        for report in (view.reports if isinstance(view, Present) else ())
    ]


def are_outdated(step: ClusterStep, unit: Unit) -> bool:
    """A setup sets them too. A driver that lacks a secret leaves alone those that were given it."""
    signature = signature_of(hooks_of(step.manifest))
    current = (signature, signature + WITHOUT_SECRETS) if step.situation.missing else (signature,)
    is_set_up = step.progress.outcome is Status.UP
    return is_set_up and any(report and report.hooks not in current for report in _reports(step, unit))


def have_run(step: ClusterStep, unit: Unit, event: HookEvent) -> bool:
    """Runs them until they have. The head ends each at its timeout, and one that fails to is not waited for."""
    head = next(iter(_reports(step, unit)), None)
    if not (head and head.hooks):
        return True
    began = min(step.progress.hooks_began or step.now, step.now)
    step.progress = replace(step.progress, hooks_began=began)
    if step.has_passed(began + longest_seconds(hooks_of(step.manifest), event) + _SLACK_SECONDS):
        return True
    step.effect = Effect(Verb.RUN_STOP_HOOKS if event is HookEvent.STOP else Verb.RUN_DOWN_HOOKS, unit)
    return False
