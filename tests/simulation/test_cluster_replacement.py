"""When a Cluster that is replaced gives up its old nodes."""

from skyctl.model.resource import Status, Wait
from tests.simulation.history import History, at_rest
from tests.simulation.manifests import SLOTS


def test_a_cluster_keeps_its_nodes_until_their_successors_can_be_placed(stage):
    history = History(stage)
    history.take(("hide", 1), ("edit", "cluster", "small"), ("run", 10))  # so it goes to the west
    [old] = history.cloud.machines
    history.take(("edit", "cluster", SLOTS["cluster"]["large"] | {"resources": {"cpus": 4, "infra": "aws/east"}}))
    history.run(20)
    cluster = stage.store.world().resources["cluster/cluster"]
    assert (cluster.status, cluster.progress.message) == (Status.UNKNOWN, "its old nodes are kept: it is down")
    assert list(history.cloud.machines) == [old]
    history.settle()
    assert old not in history.cloud.machines


def test_a_cluster_keeps_its_nodes_if_no_successors_can_ever_be_had(stage):
    history = History(stage)
    history.take(("edit", "cluster", "small"), ("run", 10), ("hide", 2))  # so the plan cannot tell
    [old] = history.cloud.machines
    history.take(("edit", "cluster", SLOTS["cluster"]["large"] | {"resources": {"cpus": 64}}), ("hide", 0), ("run", 9))
    cluster = stage.store.world().resources["cluster/cluster"]
    assert (cluster.status, cluster.wait, list(history.cloud.machines)) == (Status.FAILED, Wait.NOTHING, [old])
    assert cluster.progress.message.startswith("its old nodes are kept: no machine with 64 CPUs")


def test_a_cluster_gives_up_its_nodes_where_their_successors_need_its_part_of_the_budget(stage):
    gpus = {"kind": "Cluster", "resources": {"accelerators": "L4", "cpus": 4}, "num_nodes": 2}
    history = at_rest(stage, ("edit", "cluster", gpus))
    [old] = history.cloud.machines
    history.replace("cluster")
    history.settle()
    assert old not in history.cloud.machines
