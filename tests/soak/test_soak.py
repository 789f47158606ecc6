"""Random edits and kills, on real processes, Kubernetes and PostgreSQL.

$SKYCTL_SOAK_ROUNDS sets how long it goes on, and $SKYCTL_SOAK_SEED what is done. Where each kill lands is left to
chance. With `-s` it says what it did, and skyctl.log in its folder holds all that skyctl said.
"""

import os
import random

import pytest

from tests.e2e.serving import constant_load
from tests.providers.kubernetes.conftest import kube  # noqa: F401
from tests.soak.soak import PATIENCE, Soak

ROUNDS = int(os.environ.get("SKYCTL_SOAK_ROUNDS", 4))
SEED = int(os.environ.get("SKYCTL_SOAK_SEED", 0))
ROUNDS_BETWEEN_RESTS = 10


@pytest.mark.timeout(PATIENCE + 60 * ROUNDS)
def test_the_promises_hold_through_random_edits_and_kills(project, kube, postgres_url):  # noqa: F811
    soak = Soak(project, kube, postgres_url, random.Random(SEED))
    soak.come_to_rest()
    with constant_load(project.status("service/api")["endpoint"]) as callers:
        for number in range(1, ROUNDS + 1):
            soak.play_round()
            if number % ROUNDS_BETWEEN_RESTS == 0 or number == ROUNDS:
                soak.come_to_rest()
        assert callers.words() == {soak.manifests.word}
    soak.destroy()
    assert soak.done["kills of skyctl"] and soak.strikes
    print(f"\nseed {SEED}:", dict(soak.done), f"and {len(callers.answers)} requests")
