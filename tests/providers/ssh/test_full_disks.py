"""Hosts whose disks are full, out of inodes or read-only."""

import os

import pytest

from skyctl.model.observed import Ending
from skyctl.model.provider import NoCapacity, ProviderError
from skyctl.node.bundle import Bundle
from skyctl.testing.contract import ProviderContract, rank_of, seen
from tests.e2e.support import applied, cluster, declare, job
from tests.harness import wait_until
from tests.providers.ssh.lab import ON_LAB, note
from tests.providers.ssh.test_provider import provider_for

NODES = "/home/tester/.skyctl-nodes"
FAULTS = {
    "full": (f"cat /dev/zero >{NODES}/filler", "No space left on device"),
    "inodes": (f"for i in {{1..300}}; do : >{NODES}/filler$i; done", "No space left on device"),
    "read-only": (f"mount -o remount,ro {NODES}", "Read-only file system"),
}
each_fault = pytest.mark.parametrize("fault", FAULTS)


def give_small_disk(lab):
    lab.do("run", 1, f"mkdir {NODES} && mount -t tmpfs -o size=4m,nr_inodes=200,uid=61001 tmpfs {NODES}")


def spoil(lab, fault):
    lab.do("run", 1, f"{{ {FAULTS[fault][0]}; }} 2>/dev/null; :")


@each_fault
def test_a_job_goes_to_another_host_and_check_names_the_disk(project, lab, fault):
    lab.up(2, project)
    give_small_disk(lab)
    spoil(lab, fault)
    told = f"the disk of host1 cannot be written to: {FAULTS[fault][1]}"
    assert told in project.run("check", code=1).stdout
    declare(project, job("a", note("ran"), resources=ON_LAB))
    project.apply()
    assert (lab.lines("ran", 1), lab.lines("ran", 2)) == ([], ["1"])
    declare(project, job("a", note("ran"), resources=ON_LAB), job("pinned", resources={"infra": "ssh/lab/host1"}))
    assert told in applied(project, code=1)["job/pinned"]["message"]
    lab.do("run", 1, f"mount -o remount,rw {NODES}; rm -f {NODES}/filler*")
    assert applied(project)["job/pinned"]["status"] == "SUCCEEDED"


def test_a_job_leaves_a_host_with_too_little_room_for_its_files_and_a_smaller_one_stays(project, lab):
    lab.up(2, project)
    give_small_disk(lab)
    for name, megabytes in (("big", 6), ("small", 2.5)):  # the small one fits only without a copy in the cache
        project.write(f"{name}/data", "").write_bytes(os.urandom(int(megabytes * 2**20)))
    big = job("big", note("ran", "big"), workdir="big", resources=ON_LAB)
    declare(project, big)
    project.apply()
    assert "the disk of host1 has 4 MB free, for 6 MB of files" in project.run("events", "big").stdout
    declare(project, big, job("small", note("ran", "small"), workdir="small", resources=ON_LAB))
    project.apply()
    assert (lab.lines("ran", 1), lab.lines("ran", 2)) == (["small"], ["big"])


@pytest.mark.parametrize("fault", ["full", "inodes"])
def test_what_runs_on_a_full_host_or_waits_for_it_can_be_destroyed(project, lab, fault):
    lab.up(1, project)
    give_small_disk(lab)
    dev, busy = cluster("dev", run="sleep 600", resources=ON_LAB), job("a", "sleep 600", resources=ON_LAB)
    declare(project, dev, busy)
    project.apply("--detach")
    spoil(lab, fault)
    declare(project, dev, busy, job("guest", runs_on="cluster/dev"))
    assert "the disk of host1" in applied(project, "--detach", code=1)["job/guest"]["message"]
    project.run("destroy", "--yes")
    lab.do("run", 1, f"! ls -A {NODES} | grep -v filler")
    wait_until(lambda: not lab.processes())


class TestBetweenLookAndUse:
    new_unit = ProviderContract.new_unit

    @pytest.fixture
    def provider(self, lab):
        lab.up(1)
        give_small_disk(lab)
        return provider_for(lab)

    @each_fault
    def test_a_create_is_refused(self, lab, provider, new_unit, fault):
        unit = new_unit()
        spoil(lab, fault)
        with pytest.raises(NoCapacity, match="the disk of host1"):
            provider.create(unit)
        sweep = provider.sweep()
        assert sweep.units == () and FAULTS[fault][1] in sweep.offers[0].disk_error
        lab.do("run", 1, f"mount -o remount,rw {NODES}; rm -f {NODES}/filler*")
        wait_until(lambda: not provider.sweep().offers[0].disk_error)

    @each_fault
    def test_a_delivery_gives_the_node_back(self, lab, provider, new_unit, fault):
        provider.create(unit := new_unit())
        [unit] = seen(provider, unit)
        spoil(lab, fault)
        provider.create(unit)
        with pytest.raises(ProviderError, match="the disk of host1"):
            provider.operator.deliver(unit, Bundle("r-0", unit.nodes, "w", is_job=False))
        assert not provider.operator.deliver(unit, Bundle("r-1", unit.nodes, "w", run="true", halt_when_done=True))
        rank = rank_of(provider, unit.nodes[0], "r-1")
        assert (rank.ending, rank.is_confirmed, rank.over) == (Ending.LOST, True, True)
        provider.delete(unit)
        assert seen(provider, unit) == []

    def test_an_error_names_its_host(self, provider, new_unit):
        provider.create(unit := new_unit())
        with pytest.raises(ProviderError, match=r"^host1: it broke$"):
            provider.runner(seen(provider, unit)[0].nodes[0]).run("echo it broke >&2; exit 1")
