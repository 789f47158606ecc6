"""Keeps the disks of a Cluster that has stopped itself while someone is logged in where its idle watcher cannot see."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from skyctl.model.observed import Halt, NodeReport
from skyctl.model.provider import ProviderError, Runner
from skyctl.model.unit import Node
from skyctl.node.probe import Finding
from skyctl.templates import render


def spare_disks(findings: Mapping[Node, Finding], machine_of: Callable[[Node], Runner]) -> dict[Node, Finding]:
    """Makes an `autodown` an `autostop` if another host of that unit, or the host around a container, has a login."""
    spared = dict(findings)
    for node, found in findings.items():
        if isinstance(found, NodeReport) and found.halted == Halt.AUTODOWN:
            unit = [other for other in findings if other.id.rpartition("-")[0] == node.id.rpartition("-")[0]]
            unseen = {other.machine: other for other in unit if other.machine != node.host}
            script = render("node/logged_in.sh", nodes=unit)
            if any(_has_login(machine_of, other, script) for other in unseen.values()):
                spared[node] = replace(found, halted=Halt.AUTOSTOP)
    return spared


def _has_login(machine_of: Callable[[Node], Runner], node: Node, script: str) -> bool:
    try:
        return bool(machine_of(node).run(script))
    except ProviderError:  # in doubt, the disk stays
        return True
