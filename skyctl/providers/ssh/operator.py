"""Starts a node's container with its first run, as only the bundle has the registry's login."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from skyctl.model.observed import Unknown
from skyctl.model.provider import ProviderError, Runner
from skyctl.model.unit import Node, Unit
from skyctl.node.bundle import Bundle
from skyctl.node.logins import spare_disks
from skyctl.node.operator import in_parallel
from skyctl.node.probe import Finding
from skyctl.providers.disk import Disk
from skyctl.providers.shared_operator import SharedOperator
from skyctl.providers.ssh.docker import UNBORN, Container, container_of
from skyctl.runtime.tools import tool_store_of


class DockerOperator(SharedOperator):
    def __init__(
        self, runner: Callable[[Node], Runner], disk: Callable[[Node], Disk], container: Callable[[Node], Container]
    ) -> None:
        super().__init__(runner, disk)
        self._container = container

    def _send(self, unit: Unit, bundle: Bundle) -> bool:
        def start(node: Node) -> None:
            store = tool_store_of(node) if bundle.tools else ""
            self._container(node).start(unit.image, unit.gpu_count > 0, bundle, exits_on_autostop=True, tools=store)

        if unit.image:
            in_parallel(start, bundle.nodes)
        return super()._send(unit, bundle)

    def _probe(self, runs: Mapping[Node, Sequence[str]]) -> dict[Node, Finding]:
        findings = super()._probe(runs)
        for node, finding in findings.items():
            if isinstance(finding, Unknown) and container_of(node):
                with suppress(ProviderError):
                    findings[node] = self._container(node).report(runs[node], finding)
        return spare_disks(findings, lambda node: self.runner(replace(node, host=node.machine)))

    def read_log(self, node: Node, run_id: str, offset: int, limit: int, from_end: bool) -> tuple[int, bytes]:
        if container_of(node):
            return self._container(node).read_log(run_id, offset, limit, from_end)
        return super().read_log(node, run_id, offset, limit, from_end)

    def receipts(self, node: Node) -> list[bytes]:
        return self._container(node).receipts() if container_of(node) else super().receipts(node)

    def disk_runner(self, node: Node) -> Runner | None:
        if not container_of(node):
            return super().disk_runner(node)
        container = self._container(node)
        return None if container.state() == UNBORN else container.shell()
