"""A provider in memory that does everything at once, so that all that is measured is skyctl's own work."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

from skyctl.model.capacity import Capacity, Offer
from skyctl.model.observed import Ending, NodeReport, Rank, Stage, Sweep
from skyctl.model.provider import Runner
from skyctl.model.unit import Node, Phase, Unit
from skyctl.node.bundle import Bundle
from skyctl.node.operator import Operator
from skyctl.node.probe import Finding

FOR_EVER = "sleep 86400"  # a run with this script goes on until it is stopped; any other succeeds as it starts
_SCOPE = "simulated"


class SimulatedProvider:
    """Stands in for `local`: one machine with so many CPUs."""

    shares_hosts = True
    honours: frozenset[str] = frozenset()

    def __init__(self, cpus: int) -> None:
        self._total = Capacity(cpus, cpus)
        self._units: dict[str, Unit] = {}
        self._lock = threading.Lock()
        self.operator = _Nodes(self.runner)

    def sweep(self, recorded: Sequence[Unit] = ()) -> Sweep:
        with self._lock:
            units = tuple(self._units.values())
        free = self._total.without(share for unit in units for share in unit.shares)
        return Sweep(frozenset({_SCOPE}), units, (Offer("local", "local", _SCOPE, self._total, free),))

    def create(self, unit: Unit) -> None:
        with self._lock:
            self._units[unit.id] = replace(unit, phase=Phase.READY, nodes=(Node(unit.id, "127.0.0.1", _SCOPE, "/"),))

    def delete(self, unit: Unit) -> None:
        with self._lock:
            self._units.pop(unit.id, None)

    def runner(self, node: Node) -> NoReturn:
        raise AssertionError("a simulated node has no shell")


class _Nodes(Operator):
    def __init__(self, runner: Callable[[Node], Runner]) -> None:
        super().__init__(runner)
        self._ranks: dict[str, Rank] = {}  # by run

    def probe(self, runs: Mapping[Node, Sequence[str]]) -> dict[Node, Finding]:
        return {
            node: NodeReport(ranks={key: self._ranks.get(key, Rank()) for key in ids}) for node, ids in runs.items()
        }

    def deliver(self, unit: Unit, bundle: Bundle) -> bool:
        ended = Rank(Stage.RUNNING, Ending.OK, 0, over=True)
        self._ranks.setdefault(bundle.run_id, Rank(Stage.RUNNING) if bundle.run == FOR_EVER else ended)
        return True

    def stop(self, node: Node, run_id: str, was_delivered: bool) -> None:
        self._ranks[run_id] = Rank(Stage.RUNNING, Ending.STOPPED, over=True)

    def read_log(self, node: Node, run_id: str, offset: int, limit: int, from_end: bool) -> tuple[int, bytes]:
        return 0, b""
