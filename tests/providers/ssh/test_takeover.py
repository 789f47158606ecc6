"""A second state beside the one that made a unit."""

from tests.e2e.support import cluster, declare
from tests.e2e.test_two_states import check_takeover
from tests.providers.ssh.lab import ON_LAB


def test_a_gang_changes_hands_only_when_asked(project, lab):
    lab.up(2, project)
    declare(project, cluster("dev", num_nodes=2, resources=ON_LAB))
    project.apply()
    check_takeover(project, lab.units)
