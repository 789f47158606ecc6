"""A second state beside the one that made a unit."""

from tests.e2e.support import cluster, declare
from tests.e2e.test_two_states import check_takeover


def test_a_cluster_and_a_volume_change_hands_only_when_asked(project, kube):
    volume = {"kind": "Volume", "name": "data", "size": 1, "lifecycle": {"on_delete": "delete"}}
    declare(project, volume, cluster("dev"))
    project.apply()
    check_takeover(project, lambda: kube.items("statefulsets,pvc"))
