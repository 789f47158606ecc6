"""`state recover` takes running work back after state is lost."""

import pytest

from tests.simulation.history import History, at_rest
from tests.simulation.manifests import Manifests


@pytest.mark.parametrize("is_applied_first", [False, True])
def test_a_bucket_is_recovered_as_one_that_may_be_deleted(stage, is_applied_first):
    history = at_rest(stage, ("edit", "bucket", "filled"))
    history.lose_state()
    if is_applied_first:
        history.apply(history.manifests)
        history.settle()
    assert history.recover().keys() == {"bucket/bucket"}
    history.settle()
    assert history.recover() == {}
    history.apply(Manifests())
    history.settle()
    assert history.cloud.stores.buckets == {}


def test_a_service_that_was_renamed_and_then_rolled_is_recovered_whole(stage):
    history = at_rest(stage, ("edit", "service", "two"))
    history.take(("rename", "service"), ("edit", "service", "two"))
    history.settle()
    before = {key: unit.address for key, unit in stage.store.world().units.items()}
    history.lose_state()
    history.recover()
    history.settle()
    assert {key: unit.address for key, unit in stage.store.world().units.items()} == before


def test_a_sweep_that_was_renamed_half_way_is_recovered_under_one_name(stage):
    sweep = {"kind": "Job", "run": "serve", "num_jobs": 2, "max_parallel": 1, "resources": {"cpus": 2}}
    history = History(stage)
    history.take(("edit", "next", sweep), ("run", 10), ("rename", "next"))
    history.take(("edit", "next", sweep | {"max_parallel": 2}, False), ("run", 10))
    history.lose_state()
    assert [address.split("/")[1] for address in history.recover()] == ["nextx"] * 2
