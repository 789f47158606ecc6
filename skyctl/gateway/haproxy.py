"""Real HAProxy, for heavy traffic. It is never reloaded: a Lua task in it follows a file of routes."""

import math
import re
from collections.abc import Mapping

from skyctl.gateway import Program
from skyctl.gateway.probe_request import probe_request
from skyctl.gateway.proxy import rules
from skyctl.model.provider import ProviderError, Runner
from skyctl.model.traffic import Routes
from skyctl.model.unit import Node
from skyctl.templates import render

_MAX_WEIGHT = 256
_MAX_MILLISECONDS = 2**31 - 1  # HAProxy's timers end at 24 days
_ROUTE_TIMEOUT_SECONDS = 20
_HOST = re.compile(r"\w[\w.-]*|[\da-fA-F.]*:[\da-fA-F:.]+", re.ASCII)


class Haproxy:
    def program(self, is_on_this_machine: bool) -> Program:
        return Program(run=render("haproxy/run.sh", rules=rules), setup=render("haproxy/setup.sh"))

    def route(self, runner: Runner, node: Node, routes: Routes, secrets: Mapping[str, str]) -> None:
        for backend in routes.backends:
            if not _HOST.fullmatch(backend.address):
                raise ProviderError(f"{backend.address!r} is neither an IP address nor a host name")
        text = render(
            "haproxy/routes",
            routes=routes,
            balance="roundrobin" if routes.policy == "round_robin" else "leastconn",
            weights=_weights(routes),
            probes=routes.probes,
            requests={
                key: probe_request(probe.filled(secrets), host=None) or b"" for key, probe in routes.probes.items()
            },
            ms=lambda seconds: math.ceil(min(seconds * 1000, _MAX_MILLISECONDS)),
        )
        script = render("haproxy/route.sh", node=node, serial=routes.serial, timeout=_ROUTE_TIMEOUT_SECONDS)
        runner.run(script, [text.encode()])


def _weights(routes: Routes) -> dict[str, int]:
    if routes.policy != "instance_aware_least_load":
        return {backend.id: int(backend.weight > 0) for backend in routes.backends}
    largest = max((backend.weight for backend in routes.backends), default=0) or 1
    return {backend.id: math.ceil(backend.weight / largest * _MAX_WEIGHT) for backend in routes.backends}
