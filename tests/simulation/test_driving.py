"""What a driver steps, when it may call itself quiet, and how it behaves once it is displaced."""

from unittest import mock

from skyctl.model.resource import Status, Wait
from skyctl.reconcile.kinds import decide
from skyctl.reconcile.loop import driver as driving
from tests.simulation.history import History, at_rest
from tests.simulation.manifests import SLOTS, Manifests


def test_a_displaced_driver_does_not_judge_its_successors_run_by_its_own_older_observation(stage):
    history = at_rest(stage, ("edit", "cluster", "small"))
    old = history.watches[-1]
    history.second_driver()
    history.watches.remove(old)
    history.take(("edit", "job", "tenant"), ("run", 3))
    assert stage.store.world().runs_of("job/job")
    history.watches.insert(0, old)
    history.run(3)
    history.settle()
    assert old not in history.watches


def test_a_driver_is_not_quiet_while_a_trial_waits_for_what_has_become_ready(stage):
    history = History(stage)
    history.take(("edit", "volume", "small"), ("run", 6), ("mishap", "sold out"), ("mishap", "sold out"))
    history.take(("edit", "next", {"kind": "Job", "run": "ok", "num_jobs": 2, "mounts": "volume"}), ("run", 8))
    history.take(("hide", 2), ("run", 8), ("hide", 0))
    driver = history.watches[-1].driver
    assert driver.world.resources["job/next"].wait is Wait.DEPENDENCY
    while not (driver.is_quiet and driver.world.resources["volume/volume"].status is Status.READY):
        history.run(1)
    assert driver.world.resources["job/next"].wait is Wait.QUEUE


def test_a_queue_of_jobs_is_left_asleep_but_for_the_one_that_gets_what_is_freed(stage):
    history, manifests, stepped = History(stage), Manifests(), set()
    for slot in "abcdef":  # the budget has room for two
        manifests = manifests.edited(slot, SLOTS["job"]["gpu"] | {"run": "serve"}, None)
    history.apply(manifests)
    history.run(14)

    def noting(situation):
        stepped.add(situation.resource.address)
        return decide(situation)

    with mock.patch.object(driving, "decide", noting):
        history.run(6)
        assert stepped == set()
        history.take(("order", "b", "cancel"), ("run", 24))
    assert stepped == {"job/b", "job/c"}
    assert history.referee.world.resources["job/c"].status is Status.RUNNING


def test_a_service_at_rest_is_left_asleep(stage):
    history = at_rest(stage, ("edit", "service", "two"))
    with mock.patch.object(driving, "decide", wraps=decide) as deciding:
        history.run(6)
    assert history.referee.world.resources["service/service"].status is Status.READY
    assert not deciding.called
