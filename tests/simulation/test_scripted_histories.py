"""The promises hold through hard sequences of events, each written as the shortest history that has it."""

import pytest

from tests.simulation.history import play

_TICK_WAITS = [("run", 3), ("next_tick", 0), ("run", 2)]
HISTORIES = {
    "a lease that is lost just as a mark is due to be renewed": [
        ("declare", {"bucket": "filled", "timer": "mounting", "volume": "doomed"}),
        ("run", 14),
        ("hide", 2, False),
        ("next_tick", 0),
        ("lose_lease",),
    ],
    "the rename of a Cluster that a tick waits for": [
        ("declare", {"timer": "tenant", "cluster": "small"}),
        *_TICK_WAITS,
        ("rename", "cluster"),
    ],
    "the removal of a Cluster that the tick of an older spec waits for": [
        ("declare", {"timer": "tenant", "cluster": "small"}),
        *_TICK_WAITS,
        ("edit", "timer", "gpu"),
        ("remove", "cluster"),
    ],
    "a Volume that is put back and removed again while its data is being deleted": [
        ("declare", {"volume": "doomed"}),
        ("run", 8),
        ("remove", "volume"),
        ("lose_lease",),
        ("edit", "volume", "large"),
        ("remove", "volume"),
    ],
    "the rename of a Volume that a worker has yet to mount": [
        ("declare", {"pool": "mounting", "volume": "small"}),
        ("run", 8),
        ("rename", "volume"),
    ],
    "a Job that has its machine when the one before it is run again": [
        ("edit", "job", "gang"),
        ("edit", "next", "after_job"),
        ("run", 18),
        ("replace", "job"),
    ],
    "a start that lands after a later stop": [
        ("edit", "cluster", "small"),
        ("run", 12),
        ("order", "cluster", "stop"),
        ("run", 12),
        ("mishap", "late"),
        ("order", "cluster", "start"),
        ("run", 8),
        ("order", "cluster", "stop"),
        ("run", 8),
    ],
    "a node that comes back empty after a delivery that was not recorded": [
        ("edit", "cluster", "small"),
        ("run", 12),
        ("edit", "job", "tenant"),
        ("crash", True),
        ("wipe", 0),
    ],
    "a node that comes back empty between a late delivery and its repeat": [
        ("edit", "cluster", "small"),
        ("run", 12),
        ("edit", "job", "tenant"),
        ("mishap", "late"),
        ("run", 5),
        ("arrive",),
        ("wipe", 0),
    ],
}


@pytest.mark.parametrize("name", HISTORIES)
def test_the_promises_hold_through(stage, name):
    play(stage, HISTORIES[name])
