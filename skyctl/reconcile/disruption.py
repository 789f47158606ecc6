"""What a change would interrupt or destroy, and what has drifted. Pure."""

from collections.abc import Mapping

from skyctl.model.age import age_text
from skyctl.model.observed import Absent, Ending, Present, View
from skyctl.model.resource import Resource, Status
from skyctl.model.unit import Phase, Run
from skyctl.model.world import World
from skyctl.reconcile.compare import Impact


def _going(run: Run, views: Mapping[str, View]) -> bool:
    """Whether it still runs. With no driver about, state may be behind the nodes."""
    view = views.get(run.unit)
    if not isinstance(view, Present):
        return run.is_live and not isinstance(view, Absent)
    ranks = [report.ranks.get(run.id) for report in view.reports if report]
    return run.is_live and any(rank and rank.ending is None for rank in ranks)


def disruption_of(
    resource: Resource, impact: Impact, interrupts: bool, world: World, views: Mapping[str, View], now: float
) -> str:
    """`impact` is REBUILD for a delete too."""
    if impact < Impact.RERUN:
        return ""
    own = [run for run in world.runs_of(resource.address) if _going(run, views)]
    verb = "stops" if interrupts or resource.kind == "cluster" else "waits for"
    parts = [f"{verb} a run that is {age_text(now - run.created_at)} old" for run in own]
    if resource.kind == "cluster" and impact is Impact.RERUN and not own and resource.status is Status.UP:
        task = resource.accepted.content.task
        parts += ["ends whatever its scripts left in the background"] if task.setup or task.run else []
    if resource.kind == "cluster" and impact is Impact.REBUILD:
        for unit in world.units_of(resource.address):
            parts.append("its disk is lost")
            guests = [run.address for run in world.runs_on(unit.id) if run not in own and _going(run, views)]
            parts += [f"stops {address}, which runs on it" for address in sorted(guests)]
    return "; ".join(parts)


def drift_of(resource: Resource, world: World, views: Mapping[str, View]) -> str:
    """Why the world no longer matches, if it does not. A finished Job and a stopped Cluster are no drift."""
    if resource.kind != "job":
        for unit in world.units_of(resource.address):
            view = views.get(unit.id)
            is_gone = isinstance(view, Absent) or (isinstance(view, Present) and not view.is_whole)
            if is_gone and unit.phase is not Phase.CREATING and not unit.is_leaving:
                if unit.volume:
                    return "it is gone with its data, so an empty one is made"
                return "its nodes are gone" if isinstance(view, Absent) else "one of its nodes is gone"
        return ""
    for run in world.runs_of(resource.address):
        view = views.get(run.unit)
        if run.is_live and not (run.stop_reason or resource.orders.cancelled) and _is_lost(run, view):
            return f"attempt {run.attempt} has lost a node"
    return ""


def _is_lost(run: Run, view: View | None) -> bool:
    if not isinstance(view, Present):
        return isinstance(view, Absent)
    reports = [view.reports[node] for node in run.ranks]
    return any(
        report is None or (run.id in report.ranks and report.ranks[run.id].ending is Ending.LOST) for report in reports
    )
