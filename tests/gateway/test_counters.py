"""A count that is one too high and another that is one too low would add up to zero, so each is looked at."""

import http.client
import shutil
from contextlib import ExitStack, closing

import pytest

from tests.gateway.replica import Replica
from tests.gateway.running import Running
from tests.harness import require, wait_until


@pytest.mark.parametrize("kind", ["embedded", "haproxy"])
def test_every_count_of_requests_in_flight_comes_back_to_zero(tmp_path, kind):
    def in_flight():
        traffic = gateway.traffic()
        return {key: load.in_flight for key, load in traffic.loads.items() if load.in_flight}, traffic.held

    require(kind == "embedded" or shutil.which("haproxy"), "haproxy is not installed")
    with ExitStack() as stack:
        gateway = stack.enter_context(closing(Running(kind, tmp_path / "home"))).start()
        a, b = Replica(0), Replica(0)
        for replica in (a, b):
            stack.callback(replica.stop)

        gateway.serve(a.backend())
        cut, stream = (gateway.send(target).getresponse() for target in ("/cut", "/stream"))
        leaver = gateway.send("/stream")
        assert gateway.ask("/fail").status == 500
        wait_until(lambda: in_flight() == ({a.id: 3}, 0))

        # Its requests end only after it has been removed and has come back.
        gateway.serve(b.backend())
        b.drops = True
        assert gateway.ask("/once", "POST", b"x").status == 502
        gateway.serve(a.backend(), b.backend())
        leaver.close()
        assert a.abandoned.wait(60)
        a.released.set()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            cut.read()
        a.chunks.put(None)
        stream.read()
        wait_until(lambda: in_flight() == ({}, 0))
        assert gateway.traffic().loads.keys() == {a.id, b.id}
