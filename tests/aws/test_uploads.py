"""An instance with data that has yet to reach its bucket. A stand-in takes the place of the node's bucket script."""

import pytest

from skyctl.model.provider import Busy, ProviderError
from skyctl.node.bundle import Bundle
from skyctl.testing.contract import run_to_end
from tests.aws.test_provider import up
from tests.harness import wait_until
from tests.ssh.lab import HOLD, note

BUCKETS = f"""\
case $1 in
  is_sent) [ -e /tmp/sent ] ;;
  drain) {note("draining").strip()}; {HOLD.strip()}; [ -e /tmp/sent ] ;;
esac
"""


@pytest.mark.parametrize("is_sent", [True, False])
def test_it_stays_on_while_uploads_move_and_is_started_again_only_if_they_stuck(connect, cloud, unit_for, is_sent):
    provider = connect(stop_after="1s")
    unit = up(provider, unit_for("job/j"))
    [node], [instance] = unit.nodes, cloud.instances()
    run_to_end(provider, unit, Bundle("r-1", unit.nodes, "w", run="true"))
    provider.runner(node).run("cat >~/.skyctl/buckets.sh; echo finished >~/.skyctl/halted", [BUCKETS.encode()])
    cloud.hosts.await_lines("draining")
    assert instance.state == "running"
    if is_sent:
        (cloud.hosts.tmp(1) / "sent").touch()
    cloud.hosts.release()
    wait_until(lambda: instance.state == "stopped")
    operator = connect().operator
    if is_sent:
        assert (operator.disk_runner(node), instance.state) == (None, "stopped")
        return
    with pytest.raises(Busy):
        operator.disk_runner(node)
    assert (
        wait_until(lambda: operator._machines.is_reachable(node))
        and operator.disk_runner(node).run("echo hi") == b"hi\n"
    )
    wait_until(lambda: operator._machines.instance(node).state == "stopped")
    with pytest.raises(ProviderError, match="could not be uploaded"):
        operator.disk_runner(node)
    assert cloud.count("StartInstances") == 1
