"""The one backoff."""

import pytest

from skyctl.backoff import JITTER, Backoff

BACKOFF = Backoff(first=1, longest=60)


@pytest.mark.parametrize(("failures", "full"), [(0, 1), (1, 1), (2, 2), (6, 32), (7, 60), (10**6, 60)])
def test_delays_double_up_to_the_longest_and_jitter_only_shortens_them(failures, full):
    delays = [BACKOFF.delay(failures, f"job/{number}") for number in range(200)]
    assert full * (1 - JITTER) < min(delays) <= max(delays) <= full


def test_keys_that_fail_together_spread_over_the_whole_range():
    seconds = [int(BACKOFF.delay(9, f"job/train-{number}")) for number in range(1500)]
    assert all(50 < seconds.count(second) < 150 for second in range(45, 60))


def test_a_delay_is_the_same_in_every_process():
    assert BACKOFF.delay(3, "job/train") == pytest.approx(3.8544, abs=1e-4)
