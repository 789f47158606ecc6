"""Looks at the world: one sweep for each provider, and one probe for each host."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from skyctl.errors import SkyctlError
from skyctl.model.observed import Absent, NodeReport, Observation, Present, Unknown, View
from skyctl.model.provider import Provider
from skyctl.model.unit import Node, Phase, Run, Unit
from skyctl.model.world import World
from skyctl.node.probe import Finding, probe
from skyctl.reconcile.session import Session


@dataclass(frozen=True)
class Inventory:
    """What state holds on one provider: a copy, which another thread can use while the driver goes on."""

    project: str
    workspace: str
    units: Mapping[str, Unit]  # with the tombstones
    runs: Sequence[Run]


def inventories(session: Session, world: World) -> dict[str, Inventory]:
    """For each provider that is set up, or that state still has a unit on."""
    names = {*session.providers, *(unit.provider for unit in world.units.values())}
    every_unit = world.tombstones | world.units
    runs = [run for run in world.runs.values() if run.is_live]
    project = session.project
    return {
        name: Inventory(
            project.name, project.workspace, {k: u for k, u in every_unit.items() if u.provider == name}, runs
        )
        for name in names
    }


def observe_all(session: Session, world: World) -> dict[str, Observation]:
    return {
        name: observe(name, session.providers.get(name), known) for name, known in inventories(session, world).items()
    }


def all_views(observations: Mapping[str, Observation]) -> dict[str, View]:
    return {unit: view for observation in observations.values() for unit, view in observation.views.items()}


def observe(name: str, provider: Provider | None, known: Inventory) -> Observation:
    live = {key: unit for key, unit in known.units.items() if unit.phase is not Phase.GONE}
    try:
        if provider is None:
            raise SkyctlError(f"the provider `{name}` is no longer set up in skyctl.yaml")
        sweep = provider.sweep()
    except Exception as error:  # whatever went wrong, it could not look (P4), and others go on (P10)
        reason = error.cause if isinstance(error, SkyctlError) else f"{name} failed: {error!r}"
        return Observation(dict.fromkeys(live, Unknown(reason)), error=reason)
    found = {unit.id: unit for unit in sweep.units}
    ours = {key: found[key] for key, unit in known.units.items() if key in found and found[key].marks == unit.marks}
    findings = _probe_hosts(provider, [unit for key, unit in ours.items() if key in live], known.runs)
    views: dict[str, View] = {key: Present(unit) for key, unit in ours.items() if key not in live}
    for key, unit in live.items():
        if key in ours:
            views[key] = _present(ours[key], findings)
        elif key in found:
            views[key] = Unknown(f"the unit {key} now carries marks that are not ours")
        elif unit.scope in sweep.scopes:
            views[key] = Absent()
        else:
            views[key] = Unknown(f"the unit {key} is in {unit.scope}, which cannot be seen from here")
    owner = known.project, known.workspace
    orphans = [u for u in sweep.units if u.id not in known.units and (u.marks.project, u.marks.workspace) == owner]
    return Observation(views, tuple(orphans), sweep.offers)


def _probe_hosts(provider: Provider, units: Sequence[Unit], runs: Sequence[Run]) -> dict[Node, Finding]:
    by_host: dict[str, dict[Node, list[str]]] = defaultdict(dict)
    nodes_of = {unit.id: unit.nodes for unit in units}
    for node in (node for unit in units for node in unit.nodes):
        by_host[node.host][node] = []
    for run in runs:
        for node in (nodes_of[run.unit][index] for index in run.ranks) if run.unit in nodes_of else ():
            by_host[node.host][node].append(run.id)
    findings: dict[Node, Finding] = {}
    for wanted in by_host.values():
        findings |= probe(provider.runner(next(iter(wanted))), wanted)
    return findings


def _present(unit: Unit, findings: Mapping[Node, Finding]) -> View:
    reports: list[NodeReport | None] = []
    for finding in (findings[node] for node in unit.nodes):
        if isinstance(finding, Unknown):
            return finding
        reports.append(finding)
    return Present(unit, tuple(reports))
