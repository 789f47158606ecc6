"""A worker's link, against a head that the test plays: only an orderly close by a running head ends its rank."""

import socket
import struct
import time
from dataclasses import replace

import pytest

from skyctl.model.observed import Stage
from skyctl.node.bundle import Bundle
from skyctl.providers import gang
from skyctl.testing.contract import ProviderContract, rank_of, seen
from tests.harness import wait_until


@pytest.fixture
def provider(local):
    return local


class Head:
    def __init__(self, port):
        self.port = port

    def run(self, script, stdin=()):
        return gang.new_credentials(self.port)


class TestWorker:
    new_unit = ProviderContract.new_unit

    @pytest.mark.parametrize(
        ("said", "then", "is_ended"),
        [
            ("running", "close", True),
            ("failed", "silence", True),
            ("running", "reset", False),
            ("running", "silence", False),
            ("ok", "close", False),
            ("", "close", False),
        ],
    )
    def test_what_ends_its_rank(self, provider, new_unit, monkeypatch, said, then, is_ended):
        monkeypatch.setattr(gang, "RECONNECT_SECONDS", 1)
        provider.create(unit := new_unit())
        [unit] = seen(provider, unit)
        [node] = unit.nodes
        provider.operator.deliver(unit, Bundle("r", unit.nodes, "w", run="sleep 600"))
        wait_until(lambda: rank_of(provider, node, "r").stage is Stage.RUNNING)
        with socket.create_server(("127.0.0.1", 0)) as server:
            runners = {replace(node, host="head"): Head(server.getsockname()[1]), node: provider.runner(node)}
            gang.link_ranks(runners.get, list(runners), "127.0.0.1", "r")
            server.settimeout(60)
            caller = server.accept()[0]
        with caller:  # from here on, a call is refused
            with caller.makefile() as lines:
                assert lines.readline().split()[1] == "1"
                assert [lines.readline() for _ in range(2)] == ["state running\n"] * 2
            caller.sendall(f"state {said}\n".encode() * 2)
            if then == "reset":
                caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if then != "silence":
                caller.close()
            if is_ended:
                assert wait_until(lambda: rank_of(provider, node, "r").ending) == "stopped"
            else:
                time.sleep(5)  # in which nothing must happen
                assert rank_of(provider, node, "r").ending is None
