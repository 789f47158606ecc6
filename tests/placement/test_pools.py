"""A gang on a pool of hosts."""

from skyctl.model.capacity import Capacity, Gpu, Offer
from skyctl.placement.allocate import take
from skyctl.placement.requests import CapacityRequest, FreeCapacity, Impossible, Queued
from skyctl.spec.models.resources import read_resources


def host(name, gpus, free=None, scope=None):
    def box(count):
        return Capacity(8, 32, tuple(Gpu(str(index), "NVIDIA L4") for index in range(count)))

    left = box(gpus if free is None else free)
    return Offer("ssh", f"ssh/lab/{name}", scope or name, box(gpus), left, pool="ssh/lab")


def gang_on(*hosts):
    return take(
        CapacityRequest("job/a", read_resources({"accelerators": "L4:1"}).candidates, 2),
        FreeCapacity(list(hosts), ["ssh"]),
    )


def test_a_gang_waits_for_distinct_hosts_unless_too_few_could_ever_hold_a_node():
    assert [offer.scope for offer in gang_on(host("a", 2), host("b", 2)).offers] == ["a", "b"]
    assert isinstance(gang_on(host("a", 2), host("b", 2, free=0)), Queued)
    assert [offer.scope for offer in gang_on(host("a", 2), host("b", 0)).offers] == ["a", "a"]


def test_two_names_for_one_host_do_not_double_its_gpus():
    assert isinstance(gang_on(host("a", 1), host("alias", 1, scope="a")), Impossible)
