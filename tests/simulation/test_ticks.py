"""A schedule's tick whose Volume is removed."""

from skyctl.model.resource import Status
from tests.simulation.history import at_rest


def test_a_tick_that_has_not_reached_its_node_is_cancelled_when_its_volume_is_removed(stage):
    history = at_rest(stage, ("declare", {"timer": "mounting", "volume": "small"}))
    history.take(("next_tick", 0))
    for _ in range(20):
        history.run(1)
        if runs := list(stage.store.world().runs.values()):
            break
    assert [run.delivered for run in runs] == [False]
    history.take(("remove", "volume"), ("mute", 4))
    history.settle()
    assert stage.store.world().resources[runs[0].address].status is Status.CANCELLED


def test_a_tick_whose_start_was_not_recorded_outlives_the_removal_of_its_volume(stage):
    history = at_rest(stage, ("declare", {"timer": "mounting", "volume": "small"}))
    history.take(("next_tick", 0))
    while not (runs := list(stage.store.world().runs.values())):
        history.run(1)
    history.kill(after_effects=True)
    [process] = [process for machine in history.cloud.ours for process in machine.processes]
    process.rounds_left = 12
    history.take(("remove", "volume"), ("mute", 6))
    history.settle()
    assert stage.store.world().resources[runs[0].address].status is Status.SUCCEEDED
