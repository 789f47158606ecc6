"""The operator for nodes on shared machines: it lets a Job leave a full disk, and links a gang's ranks."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from skyctl.model.observed import Ending, NodeReport, Rank
from skyctl.model.provider import Busy, ProviderError, Runner
from skyctl.model.unit import Node, Unit
from skyctl.node.bundle import Bundle
from skyctl.node.operator import Operator
from skyctl.node.probe import Finding
from skyctl.providers.disk import FIX, Disk
from skyctl.providers.gang import link_ranks
from skyctl.runtime.tools import tool_store_of


class SharedOperator(Operator):
    def __init__(self, runner: Callable[[Node], Runner], disk: Callable[[Node], Disk]) -> None:
        super().__init__(runner)
        self._disk = disk
        # By node and run: the ends of ranks that never started, on disks that had no room to record that.
        self._unwritten: dict[str, dict[str, Rank]] = {}

    def _probe(self, runs: Mapping[Node, Sequence[str]]) -> dict[Node, Finding]:
        return super().probe(runs)

    def _send(self, unit: Unit, bundle: Bundle) -> bool:
        link_ranks(self.runner, bundle.nodes, bundle.nodes[0].address, bundle.run_id, bundle)
        return super().deliver(unit, bundle)

    def _tool_store(self, node: Node) -> tuple[str, Runner]:
        return tool_store_of(node), self.runner(replace(node, host=node.machine))

    def probe(self, runs: Mapping[Node, Sequence[str]]) -> dict[Node, Finding]:
        findings = self._probe(runs)
        for node in runs if self._unwritten else ():
            if (ends := self._unwritten.get(node.id)) and isinstance(report := findings[node], NodeReport):
                ranks = {key: ends.get(key, rank) if rank == Rank() else rank for key, rank in report.ranks.items()}
                findings[node] = replace(report, ranks=ranks)
        return findings

    def deliver(self, unit: Unit, bundle: Bundle) -> bool:
        size = sum(entry.size for mount in bundle.mounts for entry in mount.tree.values())
        if not (short := self._short_of_room(bundle.nodes, bundle.run_id, size)):
            try:
                return self._send(unit, bundle)
            except Busy:
                raise
            except ProviderError as failure:
                if not (short := self._short_of_room(bundle.nodes, bundle.run_id, size, failure)):
                    raise
        if cached := [node for node in short if node.cache]:
            for node in cached:
                with suppress(ProviderError):
                    self.runner(node).run(f"rm -rf {shlex.quote(node.cache)}")
            return self.deliver(unit, replace(bundle, nodes=tuple(replace(node, cache="") for node in bundle.nodes)))
        if not bundle.halt_when_done:  # the unit is not this run's alone, so it stays where it is
            raise ProviderError(next(iter(short.values())), FIX)
        for node, why in short.items():
            self._disk(node).refuse(unit.address, size)
            self._end(node, bundle.run_id, Rank(ending=Ending.LOST, over=True, cause=why, is_confirmed=True))
        return False

    def stop(self, node: Node, run_id: str, was_delivered: bool) -> None:
        try:
            super().stop(node, run_id, was_delivered)
        except ProviderError as failure:
            if was_delivered or not self._short_of_room([node], run_id, 0, failure):
                raise
            self._end(node, run_id, Rank(ending=Ending.STOPPED, over=True))

    def _end(self, node: Node, run_id: str, rank: Rank) -> None:
        self._unwritten.setdefault(node.id, {})[run_id] = rank

    def _short_of_room(
        self, nodes: Sequence[Node], run_id: str, size: int, failure: ProviderError | None = None
    ) -> dict[Node, str]:
        """Those where the run has not started, and cannot for want of disk space, each with why."""
        short = {node: why for node in nodes if (why := self._disk(node).shortage(size, failure))}
        findings = self._probe(dict.fromkeys(short, (run_id,))) if short else {}
        return {
            node: short[node]
            for node, found in findings.items()
            if isinstance(found, NodeReport) and found.ranks[run_id] == Rank()
        }
