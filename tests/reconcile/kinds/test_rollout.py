import random
from dataclasses import replace

import pytest

from skyctl.model.member import CanaryStep
from skyctl.reconcile.kinds.service.rollout import Moves, Replica, Size, blue_green, canary, judged, rolling
from skyctl.spec.models.scaling import Canary


def replicas(text):
    """O and N are ready, o and n have never been, x is an old one that is no longer, and S and s are new spot ones."""
    return [
        Replica(number, letter in "NnSs", letter.isupper(), letter.isupper() or letter == "x", letter in "Ss")
        for number, letter in enumerate(text, 1)
    ]


def plain(count):
    return Size(count, 0, count)


@pytest.mark.parametrize(
    ("state", "leaving", "count", "surge", "unavailable", "started", "drained"),
    [
        ("", 0, 3, 1, 0, 3, ()),
        ("NNn", 0, 2, 1, 0, 0, (3,)),
        ("NNN", 0, 1, 1, 0, 0, (3, 2)),
        ("OO", 0, 2, 1, 0, 1, ()),
        ("OO", 0, 2, 5, 0, 2, ()),
        ("OOn", 0, 2, 1, 0, 0, ()),
        ("OON", 0, 2, 1, 0, 0, (2,)),
        ("ON", 1, 2, 1, 0, 0, ()),
        ("ON", 0, 2, 1, 0, 1, ()),
        ("OO", 0, 2, 0, 1, 0, (2,)),
        ("xON", 0, 2, 1, 0, 0, (1,)),
        ("xx", 0, 2, 1, 0, 1, ()),
        ("Oo", 0, 2, 1, 0, 1, (2,)),
    ],
)
def test_rolling(state, leaving, count, surge, unavailable, started, drained):
    assert rolling(replicas(state), leaving, plain(count), surge, unavailable) == Moves((False,) * started, drained)


@pytest.mark.parametrize(
    ("state", "size", "moves"),
    [
        ("", Size(2, 2, 2), Moves((False, False, True, True))),
        ("NNSs", Size(2, 2, 1), Moves(drain=(2,))),
        ("NNss", Size(2, 2, 0), Moves()),
        ("SS", Size(2, 1, 1), Moves((False,))),
    ],
)
def test_one_sort_of_replica_goes_only_once_the_other_is_ready(state, size, moves):
    assert rolling(replicas(state), 0, size, 1, 0) == moves


@pytest.mark.parametrize(
    ("state", "moves"),
    [
        ("OO", Moves((False, False), withhold=True)),
        ("OONn", Moves(withhold=True)),
        ("OONN", Moves(drain=(2, 1))),
        ("xxNn", Moves()),
    ],
)
def test_blue_green(state, moves):
    assert blue_green(replicas(state), plain(2)) == moves


@pytest.mark.parametrize(
    ("state", "percent", "started", "started_old"), [("OOOO", 10, 1, 0), ("OOOON", 50, 1, 0), ("OOON", 10, 0, 1)]
)
def test_a_canary_comes_on_top_of_the_whole_old_version(state, percent, started, started_old):
    expected = Moves((False,) * started, start_old=started_old, is_canary=True)
    assert canary(replicas(state), plain(4), percent) == expected


STEP = CanaryStep(0, since=100, requests=50, errors=5)


@pytest.mark.parametrize(
    ("settings", "now", "answered", "failed", "verdict"),
    [
        ({}, 159, 100, 0, STEP),
        ({}, 160, 100, 5, CanaryStep(1)),
        ({}, 160, 0, 0, CanaryStep(1)),
        ({"min_requests": 10}, 999, 9, 0, STEP),
        ({}, 101, 3, 3, STEP),
        ({}, 101, 20, 2, "its canary failed 2 of 20 requests, and 5% may fail"),
        ({}, 160, 3, 1, "its canary failed 1 of 3 requests, and 5% may fail"),
        ({}, 160, -40, -5, CanaryStep(0, 160, 10, 0)),
    ],
)
def test_a_canary_is_judged_by_its_error_rate(settings, now, answered, failed, verdict):
    assert judged(STEP, Canary(**settings), STEP.requests + answered, STEP.errors + failed, now) == verdict


def test_any_rolling_update_ends_and_keeps_within_its_bounds():
    chance = random.Random(5)
    for _ in range(300):
        count, surge = chance.randint(1, 6), chance.randint(0, 3)
        unavailable = chance.randint(not surge, 3)
        alive, leaving, made = replicas("O" * count), 0, count
        for _ in range(500):
            moves = rolling(alive, leaving, plain(count), surge, unavailable)
            alive = [each for each in alive if each.number not in moves.drain]
            alive += [Replica(made := made + 1, True) for _ in moves.start]
            leaving += len(moves.drain)
            assert len(alive) + leaving <= count + surge or all(each.is_new for each in alive)
            assert sum(each.is_ready for each in alive) >= count - unavailable
            alive = [replace(each, is_ready=True, was_ready=True) if chance.random() < 0.3 else each for each in alive]
            leaving -= bool(leaving) and chance.random() < 0.3
            if all(each.is_new and each.is_ready for each in alive) and len(alive) == count:
                break
        else:
            pytest.fail("it did not end")
        assert made == 2 * count
