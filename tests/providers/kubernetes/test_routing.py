"""The handover from one set of pods to another."""

from types import SimpleNamespace

import pytest

from skyctl.model.provider import Busy
from skyctl.providers.kubernetes.endpoint import Endpoint, Target
from skyctl.providers.kubernetes.routing import _HANDOVER_SECONDS, _check_handover


def pod(is_ready):
    containers = [{"name": "main", "state": {"running": {}}}]
    conditions = [{"type": "Ready", "status": str(is_ready)}]
    return {"metadata": {}, "status": {"containerStatuses": containers, "conditions": conditions}}


def test_a_ready_pod_stays_until_its_successor_is_ready_or_time_is_up():
    site = SimpleNamespace(handovers={})

    def hand_over(to):
        _check_handover(site, Endpoint("e", {}, {"new": to}), [Target("b", "new", 80, "key", True)], [pod(True)])

    with pytest.raises(Busy):
        hand_over(pod(False))
    hand_over(pod(True))
    with pytest.raises(Busy):
        hand_over(pod(False))
    site.handovers["e"] -= _HANDOVER_SECONDS
    hand_over(pod(False))
    assert site.handovers == {}
