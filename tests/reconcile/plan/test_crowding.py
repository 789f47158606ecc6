from types import SimpleNamespace

import pytest

from skyctl.model.capacity import Capacity, Gpu, Offer
from skyctl.model.resource import Content
from skyctl.placement.requests import FreeCapacity
from skyctl.reconcile.plan.checks.crowding import crowded_out
from skyctl.reconcile.request.request import Desired

BOX = Capacity(8, 32, tuple(Gpu(str(index), "NVIDIA L4", 24) for index in range(2)))
GPU = '"resources": {"accelerators": "L4"}'


def manifest(kind, name, *keys, reads=()):
    return Content("{" + ", ".join([f'"kind": "{kind}", "name": "{name}"', *keys]) + "}", reads=reads)


def service(settings, *keys, name="a", reads=()):
    return manifest("Service", name, f'"service": {{{settings}}}', *keys, reads=reads)


def problems(*contents, **offer):
    """Of the last one."""
    declared = {
        each.manifest.address: SimpleNamespace(manifest=each.manifest, problem=lambda _, cause, fix: cause)
        for each in contents
    }
    desired = {each.manifest.address: Desired(each) for each in contents}
    capacity = FreeCapacity([Offer("local", "local", "here", BOX, BOX, **offer)], ["local"])
    return list(crowded_out([[*declared.values()][-1]], declared, desired, capacity))


ROOM = "service/a: there is room for 2 replicas"
NO_UPDATE = [(f"{ROOM}, so an update has no room to start the new ones", False)]
FULL = service('"replicas": 2, "update": {"max_unavailable": 1}', GPU)
FIXED = service('"ports": 8080', name="b", reads=("8080",))
SCALED = '"replica_policy": {"min_replicas": 1, "max_replicas": 3, "target_qps_per_replica": 1}'


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ([service('"replicas": 1', GPU)], []),
        ([service('"replicas": 0', GPU)], []),
        ([service('"replicas": 99')], []),
        ([FULL], []),
        ([service('"replicas": 2', GPU)], NO_UPDATE),
        ([service('"replicas": 3', GPU)], [(f"{ROOM}, and it needs 3", True)]),
        ([service(SCALED, GPU)], [(f"{ROOM}, so it cannot grow to 3", False)]),
        (
            [manifest("Pool", "w", '"pool": {"workers": 3}', GPU)],
            [("pool/w: there is room for 2 workers, and it needs 3", True)],
        ),
        ([FULL, manifest("Job", "j", GPU)], [("job/j will wait: there is no room beside service/a", False)]),
        (
            [FULL, manifest("Job", "j", GPU, '"depends_on": ["service/a"]')],
            [("job/j can never run: there is no room beside service/a", True)],
        ),
        ([service('"ports": 8080', reads=("SKYCTL_PORT", "8080")), FIXED], []),
        (
            [service('"ports": 8080', reads=("8080",)), FIXED],
            [("service/b will wait: there is no room beside service/a", False)],
        ),
        (
            [service('"gateway": {"port": 8080}'), FIXED],
            [("service/b will wait: there is no room beside service/a", False)],
        ),
    ],
)
def test_what_would_wait_for_ever_is_said_by_the_plan(contents, expected):
    assert problems(*contents) == expected


def test_a_cluster_that_schedules_for_itself_may_grow():
    assert problems(service('"replicas": 3', GPU), schedules_itself=True) == []
