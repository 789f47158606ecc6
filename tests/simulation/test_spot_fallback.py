"""A Service on spot machines, with on-demand fallbacks, under a budget and through updates."""

import pytest

from skyctl.model.resource import Status, Wait
from tests.simulation.history import History, at_rest
from tests.simulation.manifests import spot_service


def serving(history):
    """Whether each replica that serves is on spot."""
    replicas = (machine for machine in history.cloud.ours if not machine.unit.address.endswith("gateway"))
    return [each.unit.rental.is_spot for each in replicas if any(p.is_serving for p in each.processes)]


@pytest.mark.parametrize(("unavailable", "spot"), [(0, 0), (1, 2)])
def test_fallbacks_that_fill_the_budget_give_way_to_spot_replicas_if_one_may_be_missing(stage, unavailable, spot):
    history = History(stage)
    history.cap({"max_hourly_cost": 0.31})
    history.take(("edit", "service", spot_service(2, update={"max_unavailable": unavailable})))
    history.drought(True)
    history.run(30)
    assert serving(history) == [False, False]
    history.drought(False)
    for _ in range(90):
        history.take(("run", 1, 10))
        assert len(serving(history)) >= 2 - unavailable
    service = stage.store.world().resources["service/service"]
    assert (len(serving(history)), sum(serving(history)), service.status, service.wait) == (
        2,
        spot,
        Status.READY,
        Wait.NOTHING,
    )
    assert ("max_unavailable" in service.progress.message) == (not spot)


@pytest.mark.parametrize("is_sold_out", [False, True])
@pytest.mark.parametrize(
    "update", [{}, {"strategy": "blue_green"}, {"strategy": "canary", "canary": {"steps": [50], "interval": "2s"}}]
)
def test_an_update_ends_on_fallbacks_if_spot_is_sold_out_and_rents_none_otherwise(stage, update, is_sold_out):
    history = at_rest(stage, ("edit", "service", spot_service(2, update=update)))
    history.drought(is_sold_out)
    history.take(("edit", "service", spot_service(2, update=update)))
    for _ in range(80):
        history.take(("run", 1, 20))
        assert len(serving(history)) >= 2
        assert is_sold_out or all(serving(history))
    service = stage.store.world().resources["service/service"]
    assert (service.status, service.replica_set.stable.version) == (Status.READY, service.accepted.version)
    assert serving(history) == [not is_sold_out] * 2


@pytest.mark.parametrize(("surge", "budget", "is_sold_out"), [(0, 0.51, False), (1, 0.56, True)])
def test_an_update_under_a_budget_is_short_of_no_more_than_it_may_be(stage, surge, budget, is_sold_out):
    probe = {"path": "/", "initial_delay_seconds": 200}
    spec = spot_service(4, update={"max_surge": surge, "max_unavailable": 1}, readiness_probe=probe)
    history = at_rest(stage, ("cap", {"max_hourly_cost": budget}), ("edit", "service", spec))
    history.take(("drought", is_sold_out), ("edit", "service", spec))
    for _ in range(110):
        history.take(("run", 1, 10))
        replica_set = (service := stage.store.world().resources["service/service"]).replica_set
        assert sum(post.is_ready for post in replica_set.members.values()) >= 3
    assert replica_set.stable.version == service.accepted.version
