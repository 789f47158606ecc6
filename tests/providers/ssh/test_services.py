"""A Service and a Pool on SSH hosts."""

import http.client
import shutil
from contextlib import closing
from urllib.parse import urlsplit

from tests.e2e.support import applied, declare, job
from tests.harness import wait_until
from tests.providers.ssh.lab import free_port, note


def ask(endpoint, token):
    with closing(http.client.HTTPConnection(urlsplit(endpoint).netloc, timeout=60)) as connection:
        connection.request("GET", "/", headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status


def test_a_gateway_outlives_lost_state_and_keeps_its_host_through_a_new_token(project, lab):
    lab.up(2, project)
    service = {
        "kind": "Service",
        "name": "api",
        "service": {"gateway": {"infra": "ssh/lab", "port": free_port(), "auth": {"env": "TOKEN"}}},
        "run": 'exec python3 -m http.server --bind "$SKYPILOT_NODE_IPS" "$SKYCTL_PORT"',
    }
    project.env["TOKEN"] = "one"
    declare(project, service | {"service": {"gateway": {"infra": "ssh/typo", "listen": "127.0.0.1"}}})
    assert "its gateway has nowhere to run" in project.run("plan", code=1).stderr
    declare(project, service)
    first = applied(project)["service/api"]
    endpoint = first["endpoint"]
    assert (ask(endpoint, "one"), ask(endpoint, "two")) == (200, 401)

    # The worker goes beside the gateway, so that the other host is the emptier one.
    pool = {"kind": "Pool", "name": "w", "pool": {"workers": 1}, "setup": "echo set up >~/mark"}
    declare(project, service, pool, job("use", note("marks", "$(<~/mark)"), runs_on="pool/w", num_jobs=2))
    shutil.rmtree(project.state.parent)
    project.run("state", "recover")
    recovered = applied(project)["service/api"]
    assert recovered["gateway"]["units"] == first["gateway"]["units"]
    assert lab.lines("marks") == ["set up"] * 2

    project.env["TOKEN"] = "two"
    assert f"service/api is at {endpoint}" in project.apply().stderr
    assert (ask(endpoint, "one"), ask(endpoint, "two")) == (401, 200)
    project.run("destroy", "--yes")
    assert lab.units() == []
    wait_until(lambda: not lab.processes())
