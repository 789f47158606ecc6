"""Load balancers. Each runs on a node as any task does, so it outlives skyctl, and keeps its last routes there."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from skyctl.model.provider import Runner
from skyctl.model.traffic import Routes
from skyctl.model.unit import Node


@dataclass(frozen=True)
class Program:
    """The scripts and files that run a gateway on its node.

    `run` gets SKYCTL_PORT, SKYCTL_GATEWAY_LISTEN, and the token and TLS secrets if there are any.
    It keeps `~/.skyctl/traffic` up to date, as `node.probe.read_traffic` reads it, from the moment that it listens.
    """

    run: str
    setup: str | None = None
    files: dict[str, Path] = field(default_factory=dict)  # from this machine, by their place under the node's home


class Gateway(Protocol):
    def program(self, is_on_this_machine: bool) -> Program: ...

    def route(self, runner: Runner, node: Node, routes: Routes, secrets: Mapping[str, str]) -> None:
        """Returns once the report has the routes' serial. Drops no connection. `secrets` are for the probes."""


def gateway_of(kind: str) -> Gateway:
    if kind == "haproxy":
        from skyctl.gateway.haproxy import Haproxy

        return Haproxy()
    from skyctl.gateway.embedded import Embedded

    return Embedded()
