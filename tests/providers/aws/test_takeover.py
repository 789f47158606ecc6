"""A second state beside the one that made a unit."""

from tests.e2e.support import cluster, declare
from tests.e2e.test_two_states import check_takeover


def test_a_stopped_cluster_and_a_volume_change_hands_only_when_asked(project, cloud):
    cloud.serve(project)
    volume = {"kind": "Volume", "name": "data", "size": 1, "infra": "aws/us-east-1/us-east-1b"}
    declare(project, volume | {"lifecycle": {"on_delete": "delete"}}, cluster("dev"))
    project.apply()
    project.run("stop", "dev")
    check_takeover(project, cloud.leftovers, with_state=True)
