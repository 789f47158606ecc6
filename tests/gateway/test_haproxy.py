"""The contract, and what is particular to HAProxy."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import pytest

from skyctl.gateway.haproxy import Haproxy
from skyctl.model.provider import ProviderError
from skyctl.model.unit import Node
from skyctl.spec.models.scaling import TOKEN
from skyctl.templates import render
from tests.gateway.contract import RARE_PROBE, GatewayContract, echoes, open_socket, shares
from tests.gateway.replica import PROBE
from tests.gateway.running import Running
from tests.harness import require, wait_until

AWKWARD = r"""a "b" 'c' $d ${e} #f %[g] \h, (i) %s"""


@pytest.fixture(scope="module", autouse=True)
def haproxy():
    found = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/local/sbin:/usr/sbin")
    require(found, "HAProxy is not installed: apt-get install haproxy")


class TestHaproxy(GatewayContract):
    kind = "haproxy"

    def test_many_changes_under_load_lose_nothing_and_close_no_connection(self, gateway, a, b):
        def client():
            connection, answers = gateway.connect(), Counter()
            connection.connect()
            connection.auto_open = False
            while not done.is_set():
                connection.request("POST", "/echo", b"x")
                response = connection.getresponse()
                answers[response.status, response.read()] += 1
            return answers

        gateway.serve(a.backend(), b.backend(weight=0))
        stream, websocket, idle = gateway.send("/stream").getresponse(), open_socket(gateway), gateway.send()
        idle.getresponse().read()
        changes = [
            ([a.backend(), b.backend(is_canary=True)], {"canary_percent": 50}),
            ([a.backend(weight=0), b.backend()], {"policy": "round_robin"}),
            ([a.backend(is_canary=True), b.backend(weight=0)], {"policy": "instance_aware_least_load"}),
            ([a.backend(weight=0), b.backend()], {"idle_timeout": 300}),
        ]
        done, counted = threading.Event(), []
        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(client) for _ in range(3)]
            try:
                for backends, settings in islice(cycle(changes), 24):
                    gateway.route(*backends, hold=0, **settings)
                    assert [gateway.load(each).is_ready for each in (a, b)] == [True, True]
                    assert gateway.load(a).in_flight >= 2
                    counted.append(gateway.load(a).requests + gateway.load(b).requests)
            finally:
                done.set()
        answers = sum((each.result() for each in clients), Counter())
        assert set(answers) == {(200, b"x")}
        assert counted == sorted(counted)
        idle.request("GET", "/")
        assert idle.getresponse().read() == b.id.encode()
        assert echoes(websocket)
        a.chunks.put(b"the rest")
        a.chunks.put(None)
        assert stream.read() == b"the rest"
        websocket.close()
        wait_until(lambda: gateway.load(a).requests + gateway.load(b).requests == answers.total() + 4)
        assert gateway.load(a).errors + gateway.load(b).errors == 0

    def test_connections_to_a_replica_are_used_again(self, gateway, a):
        gateway.serve(a.backend())
        accepted, connection = [], gateway.connect()
        a.verify_request = lambda request, address: accepted.append(address) or True
        for _ in range(50):
            connection.request("GET", "/")
            connection.getresponse().read()
        assert len(accepted) - len(a.probes) < 25

    def test_more_backends_than_one_reply_can_describe(self, new_gateway, a):
        gateway = new_gateway().start()
        gateway.route(*(replace(a.backend(RARE_PROBE), id=f"r{n}") for n in range(120)), policy="round_robin")
        wait_until(lambda: all(load.is_ready for load in gateway.traffic().loads.values()))
        shares(gateway, 120)
        wait_until(lambda: [load.requests for load in gateway.traffic().loads.values()] == [1] * 120)

    def test_a_request_outlives_the_last_replica_of_its_side(self, gateway, a, b):
        gateway.serve(a.backend(RARE_PROBE), b.backend(RARE_PROBE, is_canary=True), canary_percent=100)
        b.stop()
        assert gateway.ask("/echo", "POST", b"whole").body == b"whole"
        wait_until(lambda: (gateway.load(b).is_ready, gateway.load(b).errors) == (False, 1))

    def test_a_hang_up_is_an_error_also_when_it_is_retried_or_passed_on(self, gateway, a, b):
        gateway.serve(a.backend(), b.backend(weight=0))
        connection = gateway.send()
        connection.getresponse().read()
        a.drops = True
        connection.request("POST", "/", b"x")
        with pytest.raises(ConnectionError):  # how HAProxy tells a client that it may try again
            connection.getresponse()
        wait_until(lambda: gateway.load(a).errors == 1)
        gateway.serve(a.backend(), b.backend(), policy="round_robin")
        assert shares(gateway, 2) == {b.id: 2}
        wait_until(lambda: gateway.load(a).errors == len(a.requests) - 1 > 1)

    def test_a_probes_text_stays_text(self, gateway, a, b):
        probe = replace(PROBE, path="/health/a b#c?$KEY", body='{"k": "$KEY"}', headers={"X-Key": "$KEY", "Host": "h"})
        broken = replace(PROBE, headers={"X-Key": "$LINES"})
        gateway.route(a.backend(probe), b.backend(broken), secrets={"KEY": AWKWARD, "LINES": "one\ntwo"})
        wait_until(lambda: gateway.load(a).is_ready and "line break" in gateway.load(b).note)
        seen = a.probes[0]
        assert seen.target == f"/health/a b#c?{AWKWARD}".replace(" ", "%20").replace("#", "%23")
        assert (seen.headers["X-Key"], seen.headers.get_all("Host")) == (AWKWARD, ["h"])
        assert json.loads(seen.body) == {"k": AWKWARD}

    def test_a_slow_probe_times_out_and_holds_up_no_other(self, gateway, a, b):
        a.health = lambda seen: a.released.wait(60) and 200
        gateway.route(a.backend(replace(PROBE, timeout=0.2)), b.backend())
        wait_until(lambda: "0.2 s" in gateway.load(a).note and gateway.load(b).is_ready)
        a.released.set()

    def test_an_address_may_be_a_name(self, gateway, a):
        gateway.serve(replace(a.backend(), address="localhost"))
        assert shares(gateway, 1) == {a.id: 1}
        assert a.probes[0].headers["Host"] == f"localhost:{a.port}"
        with pytest.raises(ProviderError, match="host name"):
            gateway.route(replace(a.backend(), address="a b"))

    def test_a_name_is_looked_up_until_it_is_known(self, new_gateway, a, tmp_path):
        getent = tmp_path / "getent"
        getent.write_text('#!/bin/sh\n[ "$2" = replica.test ] && cat "$0.known" 2>/dev/null\n')
        getent.chmod(0o755)
        gateway = new_gateway({"PATH": f"{tmp_path}:{os.environ['PATH']}"}).start()
        gateway.route(replace(a.backend(), address="replica.test"), hold=60)
        wait_until(lambda: "resolved" in gateway.load(a).note)
        (tmp_path / "getent.known").write_text("127.0.0.1 STREAM replica.test\n")
        assert shares(gateway, 1) == {a.id: 1}

    def test_an_awkward_home_and_token_work_and_counters_outlive_a_crash(self, a, tmp_path):
        gateway = Running(self.kind, tmp_path / ("it's $long " * 12), {TOKEN: f"{AWKWARD}\n"})
        try:
            gateway.start().serve(a.backend())
            assert gateway.ask(headers={"Authorization": f"Bearer {AWKWARD}"}).status == 200
            wait_until(lambda: gateway.load(a).requests == 1)
            [(process, _)] = gateway.listeners()
            process.kill()
            wait_until(lambda: [each for each, _ in gateway.listeners() if each != process])
            assert gateway.ask(headers={"Authorization": f"Bearer {AWKWARD}"}).status == 200
            wait_until(lambda: gateway.load(a).requests == 2)
            assert (gateway.home / ".skyctl/haproxy").stat().st_mode & 0o077 == 0
        finally:
            gateway.close()

    def test_an_empty_token_does_not_open_the_gateway(self, new_gateway):
        gateway = new_gateway({TOKEN: "\n"}).launch()
        assert gateway.process.wait(60) != 0
        assert "token is empty" in gateway.log.read_text()


@pytest.mark.parametrize(("installed", "fix"), [(False, "apt-get install haproxy"), (True, "2.6 or newer")])
def test_setup_says_how_to_get_a_usable_haproxy(tmp_path, installed, fix):
    if installed:
        (tmp_path / "haproxy").symlink_to(shutil.which("false"))
    script = Haproxy().program(True).setup.replace("/sbin", "/nowhere")
    ended = subprocess.run([shutil.which("bash"), "-c", script], env={"PATH": tmp_path}, capture_output=True, text=True)
    [line] = ended.stderr.splitlines()
    assert (ended.returncode, fix in line) == (1, True)


def test_the_scripts_pass_shellcheck():
    program = Haproxy().program(True)
    route = render("haproxy/route.sh", node=Node("n", "127.0.0.1", "local", "/a home"), serial=1, timeout=1)
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--shell=bash", "--severity=warning", "-"]
    for script in (program.setup, program.run, route):
        assert subprocess.run(shellcheck, input=script, capture_output=True, text=True).stdout == ""
