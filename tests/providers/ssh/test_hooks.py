"""Lifecycle hooks in a container on an SSH host."""

from tests.e2e.support import cluster, declare
from tests.providers.ssh.test_docker import IN_IMAGE, written


def test_hooks_have_their_secrets_again_once_a_stopped_container_is_started(project, lab):
    lab.up(1, project)
    lab.docker(1).registry()
    project.env["TOKEN"] = "hunter2-hunter2"
    hooks = {"hooks": [{"run": 'echo "$SKYPILOT_HOOK_EVENT-${#TOKEN}" >>~/events'}]}
    declare(project, cluster("dev", resources=IN_IMAGE, secrets={"TOKEN": None}, config=hooks))
    project.apply()
    for command in ("stop", "start", "stop"):
        project.run(command, "dev")
    assert written(lab, "events") == ["stop-15", "stop-15"]
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()
