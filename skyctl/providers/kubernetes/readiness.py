"""A backend's readiness probe as a bash script in a pod, which the kubelet goes on running with no skyctl."""

import math
import os
from collections.abc import Mapping

from skyctl.gateway.probe_request import probe_request
from skyctl.gateway.proxy import rules
from skyctl.model.provider import Runner
from skyctl.model.traffic import Probe
from skyctl.providers.kubernetes.endpoint import Target
from skyctl.templates import render


def install_check(
    runner: Runner, target: Target, probe: Probe | None, address: str, secrets: Mapping[str, str]
) -> None:
    """The check connects to the pod's address, as a client will, so a server on loopback alone is not ready."""
    host = f"[{address}]" if ":" in address else address
    request = probe_request(probe.filled(secrets), f"{host}:{target.port}") if probe else b""
    script = render(
        "kubernetes/readiness_check.sh",
        key=target.check,
        address=address,
        port=target.port,
        request=None if request is None else os.fsdecode(request),
        rules=rules,
        interval=math.ceil(probe.interval) if probe else rules.TCP_PROBE_SECONDS,
        timeout=probe.timeout if probe else rules.CONNECT_TIMEOUT_SECONDS,
    )
    data = os.fsencode(script)
    runner.run(render("kubernetes/readiness_install.sh", target=target, size=len(data)), [data])
