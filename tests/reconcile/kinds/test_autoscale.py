"""The autoscalers, on a clock that the tables set."""

import pytest

from skyctl.model.capacity import Gpu
from skyctl.model.member import Scale
from skyctl.reconcile.kinds.shared.autoscale import capacity_of, scale_pool, scale_service, spot_split
from skyctl.spec.models.scaling import PoolSettings, ReplicaPolicy


def policy(**settings):
    return ReplicaPolicy.model_validate({"min_replicas": 1, "max_replicas": 5, "target_qps_per_replica": 2} | settings)


# Each row is (time, requests a second, the target that follows).
SERVICE_HISTORIES = {
    "it starts at the least": ({}, [(0, 0, 1)]),
    "it grows after the delay": ({}, [(0, 0, 1), (10, 5, 1), (309, 5, 1), (310, 5, 3)]),
    "a lull starts the delay again": ({}, [(0, 0, 1), (10, 5, 1), (200, 2, 1), (210, 5, 1), (400, 5, 1), (510, 5, 3)]),
    "it takes the latest load": ({}, [(0, 0, 1), (10, 3, 1), (200, 50, 1), (310, 7, 4)]),
    "it stops at the most": ({"upscale_delay_seconds": 0}, [(0, 0, 1), (1, 100, 5)]),
    "an exact fit needs no more": ({"upscale_delay_seconds": 0}, [(0, 4, 2), (1, 4.1, 3)]),
    "it shrinks after the longer delay": ({}, [(0, 8, 1), (300, 8, 4), (310, 0, 4), (1509, 0, 4), (1510, 0, 1)]),
    "turning round starts the delay again": (
        {},
        [(0, 4, 1), (300, 4, 2), (310, 0, 2), (1000, 9, 2), (1299, 9, 2), (1300, 9, 5)],
    ),
    "it leaves zero at once": (
        {"min_replicas": 0},
        [(0, 0, 0), (5, 1 / 60, 1), (70, 0, 1), (1270, 0, 0), (1271, 9, 5)],
    ),
    "a fixed size ignores load": ({"max_replicas": None, "target_qps_per_replica": None}, [(0, 50, 1), (900, 50, 1)]),
}


@pytest.mark.parametrize(("settings", "history"), SERVICE_HISTORIES.values(), ids=SERVICE_HISTORIES)
def test_a_service_follows_its_load(settings, history):
    scale = Scale()
    for now, qps, target in history:
        scale = scale_service(scale, policy(**settings), round(qps * 60), 0, [], now)
        assert (now, scale.target) == (now, target)


def test_a_long_stream_keeps_the_last_replica():
    eager = policy(min_replicas=0, downscale_delay_seconds=0)
    assert [scale_service(Scale(1), eager, 0, streams, [], 0).target for streams in (1, 0)] == [1, 0]


def test_new_bounds_hold_at_once():
    assert scale_service(Scale(5), policy(max_replicas=2), 6000, 0, [], 0).target == 2
    assert scale_service(Scale(1), policy(min_replicas=3), 0, 0, [], 0).target == 3


@pytest.mark.parametrize(
    ("qps", "capacities", "target"), [(10, [10, 2], 1), (11, [2, 10], 2), (16, [10, 2], 4), (3, [], 2)]
)
def test_replicas_count_by_their_gpus(qps, capacities, target):
    by_gpu = policy(min_replicas=0, target_qps_per_replica={"A100": 10, "L4": 2})
    assert scale_service(Scale(), by_gpu, qps * 60, 0, capacities, 0).target == target


@pytest.mark.parametrize(("gpus", "qps"), [(["A100"], 10), (["A100", "A100"], 25), (["L4"], 2), (["T4"], 2), ([], 2)])
def test_a_replicas_capacity_is_that_of_the_closest_key(gpus, qps):
    by_gpu = policy(target_qps_per_replica={"A100": 10, "A100:2": 25, "L4": 2})
    assert capacity_of(by_gpu, [Gpu("0", f"NVIDIA {name}") for name in gpus]) == qps


@pytest.mark.parametrize(
    ("base", "dynamic", "count", "ready_spot", "split"),
    [
        (0, False, 3, 0, (3, 0)),
        (1, False, 3, 0, (2, 1)),
        (1, True, 3, 0, (2, 3)),
        (1, True, 3, 1, (2, 2)),
        (1, True, 3, 2, (2, 1)),
        (0, True, 2, 5, (2, 0)),
        (4, True, 2, 0, (0, 2)),
    ],
)
def test_on_demand_replicas_are_the_fallback_for_spot_ones(base, dynamic, count, ready_spot, split):
    settings = policy(base_ondemand_fallback_replicas=base, dynamic_ondemand_fallback=dynamic)
    assert spot_split(settings, count, ready_spot) == split


# Each row is (time, Jobs waiting, busy workers, the target that follows).
POOL_HISTORIES = {
    "it grows by one for each delay": (
        {},
        [(0, 9, 1, 1), (1, 9, 1, 1), (301, 9, 1, 2), (302, 9, 2, 2), (602, 9, 2, 3)],
    ),
    "it holds at the threshold": ({}, [(0, 0, 0, 1), (1, 1, 1, 1), (900, 1, 1, 1)]),
    "it makes no worker that no Job needs": ({"upscale_delay_seconds": 0}, [(0, 2, 0, 1), (1, 2, 0, 2), (2, 2, 0, 2)]),
    "one Job wakes it at once": ({"min_workers": 0, "queue_length_threshold": 5}, [(0, 0, 0, 0), (1, 1, 0, 1)]),
    "an empty queue takes it to the least": (
        {"upscale_delay_seconds": 0, "min_workers": 0},
        [(0, 9, 0, 1), (1, 9, 1, 2), (2, 0, 2, 2), (1202, 0, 0, 0)],
    ),
    "a short queue takes one away, but never the last": (
        {"upscale_delay_seconds": 0, "downscale_delay_seconds": 0, "min_workers": 0, "queue_length_threshold": 3},
        [(0, 9, 0, 1), (1, 9, 1, 2), (2, 1, 2, 1), (3, 1, 1, 1)],
    ),
    "it stops at the most": (
        {"upscale_delay_seconds": 0, "max_workers": 2},
        [(0, 9, 0, 1), (1, 9, 1, 2), (2, 9, 2, 2)],
    ),
}


@pytest.mark.parametrize(("settings", "history"), POOL_HISTORIES.values(), ids=POOL_HISTORIES)
def test_a_pool_follows_its_queue(settings, history):
    scale, pool = Scale(), PoolSettings.model_validate({"max_workers": 4} | settings)
    for now, queued, busy, target in history:
        scale = scale_pool(scale, pool, queued, busy, now)
        assert (now, scale.target) == (now, target)
