"""What every gateway must do. Subclass `GatewayContract`, with a `kind`."""

import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from skyctl.spec.models.scaling import TLS_CERT, TLS_KEY, TOKEN
from tests.gateway.replica import PROBE, ZIPPED, Replica
from tests.gateway.running import Running
from tests.harness import wait_until

SECRET = "s3cret-Value_7"
RARE_PROBE = replace(PROBE, interval=600)  # so that only requests can find a fault
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
    "Sec-WebSocket-Version": "13",
}


def shares(gateway, times):
    return Counter(gateway.ask().body.decode() for _ in range(times))


def read_exactly(read, size):
    data = b""
    while len(data) < size and (piece := read(size - len(data))):
        data += piece
    return data


def open_socket(gateway):
    connection = gateway.send("/socket", headers=UPGRADE).sock
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += (byte := connection.recv(1))
        assert byte, head
    assert head.startswith(b"HTTP/1.1 101")
    assert b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in head
    return connection


def echoes(connection, frame=b"\x81\x82\x01\x02\x03\x04ik"):
    connection.sendall(frame)
    return read_exactly(connection.recv, len(frame)) == frame


def assert_kept_private(gateway, secret):
    assert secret not in gateway.log.read_text() + (gateway.home / ".skyctl/traffic").read_text()
    for file in gateway.home.rglob("*"):
        with suppress(FileNotFoundError):
            if file.is_file() and secret.encode() in file.read_bytes():
                assert file.stat().st_mode & 0o077 == 0, file
    for process in gateway.processes():
        with suppress(Exception):  # it has ended
            arguments = process.cmdline()
        assert secret not in " ".join(arguments)


class GatewayContract:
    kind: str

    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls, tmp_path_factory):
        running = Running(cls.kind, tmp_path_factory.mktemp("gateway") / "a home")
        try:
            yield running.start()
        finally:
            running.close()

    @pytest.fixture
    def gateway(self, shared):
        yield shared
        shared.hang_up()
        shared.settle()

    @pytest.fixture
    def new_gateway(self, tmp_path):
        made = []

        def new_gateway(env=None, **options):
            made.append(Running(self.kind, tmp_path / f"home{len(made)}", env, **options))
            return made[-1]

        yield new_gateway
        for running in made:
            running.close()

    @pytest.fixture
    def new_replica(self):
        made = []

        def new_replica(port=0):
            made.append(Replica(port))
            return made[-1]

        yield new_replica
        for replica in made:
            replica.stop()

    @pytest.fixture
    def a(self, new_replica):
        return new_replica()

    @pytest.fixture
    def b(self, new_replica):
        return new_replica()

    # Readiness

    def test_only_ready_backends_get_requests(self, gateway, a, b):
        b.health = lambda seen: 503
        gateway.route(a.backend(), b.backend())
        assert gateway.traffic().serial == gateway.serial
        wait_until(lambda: gateway.load(a).is_ready and "503" in gateway.load(b).note)
        assert shares(gateway, 4) == {a.id: 4}
        a.health, b.health = b.health, a.health
        wait_until(lambda: gateway.load(b).is_ready and not gateway.load(a).is_ready)
        assert shares(gateway, 4) == {b.id: 4}
        assert gateway.load(b).note == ""

    def test_a_backend_without_a_probe_is_ready_while_it_accepts(self, gateway, a):
        gateway.serve(a.backend(None))
        assert shares(gateway, 1) == {a.id: 1}
        assert a.probes == []

    def test_a_probe_posts_json_and_keeps_its_first_secrets(self, gateway, a, b):
        headers = {"Authorization": "Bearer $KEY"}
        probe = replace(PROBE, path="/health?key=$KEY", body='{"key": "${KEY}", "say": "it\'s 5%"}', headers=headers)
        a.health = b.health = lambda seen: 200 if seen.headers["Authorization"] == f"Bearer {SECRET}" else 401
        gateway.serve(a.backend(probe), secrets={"KEY": SECRET})
        seen = a.probes[0]
        assert (seen.method, seen.target) == ("POST", f"/health?key={SECRET}")
        assert seen.headers["Content-Type"] == "application/json"
        assert json.loads(seen.body) == {"key": SECRET, "say": "it's 5%"}
        gateway.serve(a.backend(probe), b.backend(probe), secrets={"KEY": "rotated"})
        b.health = lambda seen: 500
        wait_until(lambda: gateway.load(b).note)
        assert_kept_private(gateway, SECRET)

    def test_two_failed_probes_in_a_row_are_survived(self, gateway, a):
        gateway.serve(a.backend(), hold=0)
        failures, statuses = [500, 500], set()
        a.health = lambda seen: failures.pop() if failures else 200
        probes = len(a.probes)
        wait_until(lambda: statuses.add(gateway.ask().status) or len(a.probes) > probes + 3)
        assert (failures, statuses) == ([], {200})

    def test_an_unready_backend_is_probed_again_without_waiting_for_its_interval(self, gateway, a):
        failures = [503] * 3
        a.health = lambda seen: failures.pop() if failures else 200
        gateway.serve(a.backend(RARE_PROBE))
        assert len(a.probes) == 4

    def test_a_changed_probe_does_not_make_a_backend_blink(self, gateway, a):
        gateway.serve(a.backend(), hold=0)
        a.health = lambda seen: a.released.wait(60) and 200
        gateway.route(a.backend(replace(PROBE, path="/health/new", timeout=60)), hold=0)
        assert gateway.load(a).is_ready
        assert gateway.ask().status == 200
        a.released.set()
        wait_until(lambda: a.probes[-1].target == "/health/new")

    # Choosing

    def test_round_robin_takes_turns_whatever_the_load(self, gateway, a, b):
        gateway.serve(a.backend(), b.backend(), policy="round_robin")
        gateway.send("/wait")
        wait_until(lambda: a.requests or b.requests)
        assert shares(gateway, 6) == {a.id: 3, b.id: 3}

    def test_least_load_rotates_ties_and_avoids_the_busy(self, gateway, a, b):
        gateway.serve(a.backend(), b.backend())
        assert set(shares(gateway, 6)) == {a.id, b.id}
        gateway.serve(a.backend(), b.backend(weight=0))
        for _ in range(2):
            gateway.send("/wait")
        wait_until(lambda: gateway.load(a).in_flight == 2)
        gateway.serve(a.backend(), b.backend())
        assert shares(gateway, 4) == {b.id: 4}

    def test_instance_aware_least_load_fills_by_weight(self, gateway, a, b):
        gateway.serve(a.backend(weight=7.5), b.backend(weight=2.5), policy="instance_aware_least_load")
        for _ in range(8):
            gateway.send("/wait")
        wait_until(lambda: gateway.traffic().in_flight == 8)
        assert (gateway.load(a).in_flight, gateway.load(b).in_flight) == (6, 2)

    def test_a_canary_gets_its_share_or_all_when_alone(self, gateway, a, b):
        gateway.serve(a.backend(), b.backend(is_canary=True), canary_percent=20)
        assert shares(gateway, 100) == {a.id: 80, b.id: 20}
        gateway.serve(a.backend(), b.backend(is_canary=True), canary_percent=0)
        assert shares(gateway, 5) == {a.id: 5}
        gateway.serve(a.backend(weight=0), b.backend(is_canary=True), canary_percent=20)
        assert shares(gateway, 5) == {b.id: 5}
        gateway.serve(a.backend(), b.backend(is_canary=True, weight=0), canary_percent=100)
        assert shares(gateway, 5) == {a.id: 5}

    def test_a_request_is_held_until_a_backend_is_ready(self, new_gateway, a):
        gateway = new_gateway().start()
        gateway.route(hold=0.2)
        assert gateway.ask().status == 503
        gateway.route(hold=60)
        waiting, leaving = gateway.send("/echo", "POST", b"kept"), gateway.send()
        wait_until(lambda: (gateway.traffic().held, gateway.traffic().recent) == (2, 3))
        leaving.close()
        wait_until(lambda: gateway.traffic().held == 1)
        gateway.route(a.backend(), hold=60)
        assert waiting.getresponse().read() == b"kept"
        gateway.settle()

    # Passing on

    def test_a_request_arrives_as_it_was_sent(self, gateway, a):
        gateway.serve(a.backend())
        target, body = "/echo/a%2Fb//../%7Ec?q=a+b%20c&&x=%zz", os.urandom(3_000_000)
        headers = {"Authorization": "Bearer own", "Keep-Alive": "timeout=5", "X-Own": "1", "Host": "api.test"}
        assert gateway.ask(target, "PUT", body, headers).body == body
        [seen] = a.requests
        assert (seen.method, seen.target) == ("PUT", target)
        expected = headers | {"Keep-Alive": None, "User-Agent": None, "Content-Type": None}
        expected |= {"X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "http", "X-Forwarded-Host": "api.test"}
        assert {name: seen.headers[name] for name in expected} == expected

    def test_an_answer_arrives_as_it_was_sent(self, gateway, a):
        gateway.serve(a.backend())
        moved = gateway.ask("/moved")
        assert (moved.status, moved.headers["Location"], moved.headers["Keep-Alive"]) == (302, "/elsewhere", None)
        assert moved.headers.get_all("Set-Cookie") == ["a=1; Path=/", "b=2; Path=/"]
        assert gateway.ask("/zipped").body == ZIPPED
        assert gateway.ask("/echo", "POST", ZIPPED, {"Content-Encoding": "gzip"}).body == ZIPPED
        assert gateway.ask("/unframed").body == b"until the end"
        assert [seen.headers["Cookie"] for seen in a.requests] == [None] * 4

    def test_answers_without_a_body_keep_the_connection_usable(self, gateway, a):
        gateway.serve(a.backend())
        connection = gateway.connect()
        for method, target, status in [("HEAD", "/zipped", 200), ("GET", "/empty", 204), ("GET", "/zipped", 200)]:
            connection.request(method, target)
            response = connection.getresponse()
            assert (response.status, response.read()) == (status, ZIPPED * ((method, status) == ("GET", 200)))
            assert response.headers["Content-Length"] == (str(len(ZIPPED)) if status == 200 else None)

    def test_headers_and_each_event_arrive_before_the_next_is_sent(self, gateway, a):
        """https://github.com/dstackai/dstack/issues/4269"""
        gateway.serve(a.backend())
        response = gateway.send("/stream").getresponse()
        assert response.headers["Content-Type"] == "text/event-stream"
        for event in (b"data: 1\n\n", b"data: 2\n\n"):
            a.chunks.put(event)
            assert response.read(len(event)) == event
        a.chunks.put(None)
        assert response.read() == b""

    def test_an_upload_is_passed_on_as_it_comes(self, gateway, a):
        def pieces():
            yield b"first"
            wait_until(lambda: a.uploaded)
            yield b"second"

        gateway.serve(a.backend())
        assert gateway.ask("/echo", "POST", pieces()).body == b"firstsecond"

    def test_a_websocket_passes_and_is_in_flight_while_open(self, gateway, a):
        gateway.serve(a.backend())
        connection = open_socket(gateway)
        assert echoes(connection)
        assert echoes(connection, b"\x82\xfe\xff\xff" + os.urandom(4 + 0xFFFF))
        wait_until(lambda: gateway.load(a).in_flight == 1)
        connection.close()
        assert a.abandoned.wait(60)

    def test_the_idle_timeout_is_the_services_own(self, gateway, a):
        """https://github.com/dstackai/dstack/issues/4239"""
        gateway.serve(a.backend(), idle_timeout=3600)
        patient = gateway.send("/stream").getresponse()
        time.sleep(0.6)
        a.chunks.put(b"late")
        a.chunks.put(None)
        assert patient.read() == b"late"
        gateway.serve(a.backend(), idle_timeout=0.5)
        silent, stalled = gateway.send("/wait"), gateway.send("/stream").getresponse()
        assert silent.getresponse().status == 504
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            stalled.read()
        wait_until(lambda: (gateway.load(a).requests, gateway.load(a).errors) == (3, 2))

    # Faults

    def test_a_stream_that_breaks_does_not_look_whole(self, gateway, a):
        gateway.serve(a.backend())
        response = gateway.send("/cut").getresponse()
        assert response.read(4) == b"half"
        a.released.set()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()
        wait_until(lambda: gateway.load(a).errors == 1)

    def test_a_refused_request_goes_to_another_backend(self, gateway, a, b):
        gateway.serve(a.backend(RARE_PROBE), b.backend(RARE_PROBE), policy="round_robin")
        shares(gateway, 2)
        a.stop()
        assert [gateway.ask("/echo", "POST", b"whole").body for _ in range(4)] == [b"whole"] * 4
        wait_until(lambda: not gateway.load(a).is_ready)

    def test_only_an_idempotent_request_is_retried_after_it_was_sent(self, gateway, a, b):
        gateway.serve(a.backend(), b.backend(), policy="round_robin")
        a.drops = True
        assert shares(gateway, 2) == {b.id: 2}
        b.drops = True
        assert gateway.ask("/once", "POST", b"pay").status == 502
        assert [seen.target for seen in a.requests + b.requests].count("/once") == 1

    def test_a_request_that_kills_replicas_does_not_reach_them_all(self, gateway, new_replica):
        replicas = [new_replica() for _ in range(5)]
        for replica in replicas:
            replica.drops = True
        gateway.serve(*(replica.backend() for replica in replicas))
        assert gateway.ask().status == 502
        assert sum(len(replica.requests) for replica in replicas) == 3

    def test_a_request_with_a_body_is_not_retried_after_it_was_sent(self, gateway, a, b):
        gateway.serve(a.backend(), b.backend())
        a.drops = b.drops = True
        assert gateway.ask("/once", "PUT", b"data").status == 502
        assert len(a.requests + b.requests) == 1

    def test_a_500_is_counted_and_never_retried(self, gateway, a, b):
        gateway.serve(a.backend(), b.backend())
        assert gateway.ask("/fail")[::2] == (500, b"broken")
        [asked] = [replica for replica in (a, b) for _ in replica.requests]
        wait_until(lambda: (gateway.load(asked).requests, gateway.load(asked).errors) == (1, 1))

    def test_a_post_is_not_lost_to_a_connection_that_the_replica_closed(self, gateway, a):
        gateway.serve(a.backend(RARE_PROBE))
        for _ in range(3):
            assert gateway.ask("/echo", "POST", b"whole").body == b"whole"
            for connection in list(a.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    @pytest.mark.parametrize("target", ["/wait", "/stream"])
    def test_a_client_that_leaves_cancels_its_request(self, gateway, a, target):
        gateway.serve(a.backend())
        connection = gateway.send(target)
        wait_until(lambda: a.requests and gateway.load(a).in_flight == 1)
        connection.close()
        assert a.abandoned.wait(60)
        gateway.settle()
        assert gateway.load(a).errors == 0

    # Changes

    def test_draining_and_removing_drop_nothing_in_flight(self, gateway, a, b):
        gateway.serve(a.backend())
        stream, connection = gateway.send("/stream").getresponse(), open_socket(gateway)
        gateway.serve(a.backend(weight=0), b.backend())
        assert shares(gateway, 4) == {b.id: 4}
        wait_until(lambda: gateway.load(a).in_flight == 2)
        gateway.serve(b.backend())
        a.chunks.put(b"the rest")
        a.chunks.put(None)
        assert stream.read() == b"the rest"
        assert echoes(connection)

    def test_changes_under_load_lose_no_request(self, gateway, a, b):
        def client():
            connection, statuses = gateway.connect(), Counter()
            while not done.is_set():
                connection.request("POST", "/echo", b"x")
                response = connection.getresponse()
                statuses[response.status, response.read()] += 1
            return statuses

        gateway.serve(a.backend(), b.backend(weight=0))
        done = threading.Event()
        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(client) for _ in range(3)]
            try:
                for old, new in [(a, b), (b, a), (a, b)]:
                    gateway.serve(old.backend(weight=0), new.backend())
                    wait_until(lambda old=old: gateway.load(old).in_flight == 0)
                    drained = len(old.requests)
                    shares(gateway, 3)
                    assert len(old.requests) == drained
            finally:
                done.set()
        statuses = sum((each.result() for each in clients), Counter())
        assert set(statuses) == {(200, b"x")}
        wait_until(lambda: gateway.load(a).requests + gateway.load(b).requests == statuses.total() + 9)

    def test_a_version_that_is_never_ready_leaves_the_old_one_serving(self, gateway, a, b):
        """https://github.com/dstackai/dstack/issues/4186"""
        gateway.serve(a.backend())
        b.stop()
        gateway.route(a.backend(), b.backend(is_canary=True), canary_percent=50, hold=0)
        wait_until(lambda: gateway.load(b).note)
        assert shares(gateway, 4) == {a.id: 4}

    # The process

    def test_a_crashed_gateway_comes_back_with_its_routes(self, new_gateway, a):
        """https://github.com/dstackai/dstack/issues/2677"""

        def answers():
            with suppress(OSError, http.client.HTTPException):
                return gateway.ask().status == 200

        gateway = new_gateway().start()
        a.health = lambda seen: 200 if seen.headers["X-Key"] == SECRET else 401
        gateway.serve(a.backend(replace(PROBE, headers={"X-Key": "$KEY"})), secrets={"KEY": SECRET})
        assert {port for _, port in gateway.listeners()} == {gateway.port}
        for process, _ in gateway.listeners():
            process.kill()
        wait_until(answers)
        wait_until(lambda: gateway.traffic().serial == gateway.serial and gateway.load(a).is_ready)

    def test_sigterm_lets_requests_in_flight_finish(self, new_gateway, a):
        gateway = new_gateway().start()
        gateway.serve(a.backend())
        stream = gateway.send("/stream").getresponse()
        os.killpg(gateway.process.pid, signal.SIGTERM)
        wait_until(lambda: not gateway.listeners())
        a.chunks.put(b"the rest")
        a.chunks.put(None)
        assert stream.read() == b"the rest"
        gateway.process.wait(60)

    @pytest.mark.parametrize("fault", ["port", "certificate"])
    def test_a_gateway_that_cannot_start_says_why(self, new_gateway, a, fault):
        env = {"SKYCTL_PORT": str(a.port)} if fault == "port" else {TLS_KEY: SECRET, TLS_CERT: "no PEM"}
        gateway = new_gateway(env).launch()
        assert gateway.process.wait(60) != 0
        log = gateway.log.read_text()
        assert (str(a.port) if fault == "port" else "TLS") in log
        assert "Traceback" not in log
        assert SECRET not in log
        assert gateway.traffic() is None

    def test_tls_and_a_token_guard_the_replicas(self, new_gateway, a, tmp_path):
        key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gateway"
        options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
        subprocess.run([*command.split(), *options], check=True, capture_output=True)
        gateway = new_gateway({TOKEN: SECRET, TLS_KEY: key.read_text(), TLS_CERT: certificate.read_text()}).start()
        gateway.tls = ssl.create_default_context(cafile=certificate)
        gateway.serve(a.backend())
        for given in (None, "Bearer", f"Bearer {SECRET}x", f"Bearer {SECRET[:-1]}", f"Basic {SECRET}", "Bearer \xe9"):
            refused = gateway.ask(headers=given and {"Authorization": given})
            assert (refused.status, refused.headers["WWW-Authenticate"][:6]) == (401, "Bearer")
        assert gateway.ask(headers={"Authorization": f"Bearer {SECRET}"}).status == 200
        [seen] = a.requests
        assert (seen.headers["Authorization"], seen.headers["X-Forwarded-Proto"]) == (None, "https")
        wait_until(lambda: (gateway.traffic().recent, gateway.load(a).requests) == (1, 1))
        assert_kept_private(gateway, SECRET)
        assert_kept_private(gateway, key.read_text().splitlines()[1])
