"""P13: a Cluster's disks, a Volume and a Bucket are given up only by a plan that says so."""

from unittest import mock

import pytest

from skyctl.model.provider import NoCapacity
from skyctl.model.resource import Status, Wait
from tests.simulation.history import at_rest
from tests.simulation.manifests import SLOTS

GANG = SLOTS["cluster"]["gang"]


def change_for(history, slot, keys):
    [change] = history.plan(history.manifests.edited(slot, keys, None)).plan.changes
    return change


def boxes(history):
    return {key: box for machine in history.cloud.ours for key, box in machine.boxes.items()}


def same(before, after):
    return sorted(key for key, box in before.items() if after.get(key) is box)


def test_another_size_is_taken_on_the_same_disks(stage):
    history = at_rest(stage, ("edit", "cluster", "small"))
    before, change = boxes(history), change_for(history, "cluster", SLOTS["cluster"]["large"])
    assert (change.action, change.loses_data, change.cost_before, change.cost_after) == ("update", False, 0.1, 0.2)
    history.edit("cluster", "large")
    history.settle()
    [unit] = stage.store.world().units.values()
    assert (unit.rental.instance_type, unit.hourly_cost, unit.room[0].cpus) == ("large", 0.2, 4)
    assert same(before, boxes(history)) == list(before)


@pytest.mark.parametrize(
    "keys",
    [
        {"resources": {"accelerators": "L4", "cpus": 4}},
        {"resources": {"cpus": 2, "use_spot": True}},
        {"resources": {"cpus": 4, "disk_size": 100}},
        {"resources": {"cpus": 4, "infra": "aws/west"}},
        {"resources": {"cpus": 4}, "num_nodes": 2},
    ],
)
def test_a_change_that_the_disks_cannot_follow_says_that_it_loses_them(stage, keys):
    history = at_rest(stage, ("edit", "cluster", "small"))
    change = change_for(history, "cluster", SLOTS["cluster"]["small"] | keys)
    assert (change.action, change.loses_data) == ("replace", True)
    assert "its disk is lost" in change.disruption


def test_old_nodes_stay_while_the_cloud_has_none_for_the_new(stage):
    history = at_rest(stage, ("edit", "cluster", "small"))
    [old] = history.cloud.machines
    with mock.patch.object(history.cloud, "create", side_effect=NoCapacity("sold out")):
        history.take(("edit", "cluster", "gang"), ("run", 30))
    cluster = stage.store.world().resources["cluster/cluster"]
    assert (cluster.wait, list(history.cloud.machines)) == (Wait.QUEUE, [old])
    assert cluster.progress.message.startswith("its old nodes are kept: waiting for capacity")
    history.settle()
    assert old not in history.cloud.machines


def test_reverting_a_replacement_that_has_to_wait_keeps_the_old_nodes(stage):
    history = at_rest(stage, ("edit", "cluster", "small"))
    [old] = history.cloud.machines
    with mock.patch.object(history.cloud, "create", side_effect=NoCapacity("sold out")):
        history.take(("edit", "cluster", "gang"), ("run", 10))
    change = change_for(history, "cluster", SLOTS["cluster"]["small"])
    assert (change.action, change.loses_data) == ("update", False)
    history.edit("cluster", "small")
    history.settle()
    assert list(history.cloud.machines) == [old]


def test_a_stopped_cluster_is_replaced_only_when_it_starts(stage):
    history = at_rest(stage, ("edit", "cluster", "small"), ("run", 12), ("order", "cluster", "stop"))
    [old] = history.cloud.machines
    history.take(("edit", "cluster", "gang"), ("run", 20))
    assert list(history.cloud.machines) == [old]
    history.take(("order", "cluster", "start"))
    history.settle()
    assert old not in history.cloud.machines


@pytest.mark.parametrize("is_confirmed", [True, False])
@pytest.mark.parametrize("is_stopped", [True, False])
def test_a_lost_node_costs_the_other_nothing(stage, is_confirmed, is_stopped):
    history = at_rest(stage, ("edit", "cluster", GANG), ("run", 14), *[("order", "cluster", "stop")] * is_stopped)
    before = boxes(history)
    history.take(("preempt", 0, False, is_confirmed), ("run", 3), ("order", "cluster", "start"))
    history.settle()
    after = boxes(history)
    assert same(before, after) == list(before)[:1]
    assert [len(box.setups) for box in after.values()] == [2, 1]


def test_a_rebooted_cluster_keeps_its_disk_and_starts_its_run_again(stage):
    history = at_rest(stage, ("edit", "cluster", "serving"))
    before = boxes(history)
    history.reboot(0)
    [change] = history.plan(history.manifests).plan.changes
    assert (change.action, change.reason, change.loses_data) == ("repair", "a node has restarted", False)
    for _ in range(4):  # a reboot is a confirmed loss
        history.settle()
        history.reboot(0)
    history.run(60)
    assert same(before, boxes(history)) == list(before)
    assert history.cloud.is_serving(*before)


def test_a_node_that_comes_back_empty_is_told_of_once(stage):
    history = at_rest(stage, ("edit", "cluster", "small"))
    history.take(("wipe", 0), ("kill", False), ("run", 10))
    drifts = [event.message for event in stage.store.events() if event.status == "DRIFT"]
    assert drifts == ["a node has come back with an empty disk"]


def vanish(history, slot):
    (history.cloud.machines if slot == "volume" else history.cloud.stores.buckets).clear()


@pytest.mark.parametrize(("slot", "variant"), [("volume", "small"), ("bucket", "kept")])
def test_what_has_vanished_is_made_again_only_by_a_plan(stage, slot, variant):
    history = at_rest(stage, ("edit", slot, variant))
    history.take(("edit", "job", SLOTS["job"]["gpu"] | {"depends_on": slot}))
    vanish(history, slot)
    history.take(("run", 20), ("kill", False), ("run", 20))
    resources = stage.store.world().resources
    assert (resources[f"{slot}/{slot}"].status, resources["job/job"].wait) == (Status.LOST, Wait.DEPENDENCY)
    assert not (history.cloud.machines or history.cloud.stores.buckets)
    [change] = history.plan(history.manifests).plan.changes
    assert (change.action, change.loses_data) == ("repair", True)
    history.apply(history.manifests)
    history.settle()
    vanish(history, slot)
    history.run(20)
    assert stage.store.world().resources[f"{slot}/{slot}"].status is Status.LOST


def test_a_volume_that_is_restored_is_used_again(stage):
    history = at_rest(stage, ("edit", "volume", "small"))
    kept = dict(history.cloud.machines)
    vanish(history, "volume")
    history.run(10)
    history.cloud.machines |= kept
    history.settle()
    assert history.cloud.machines == kept
