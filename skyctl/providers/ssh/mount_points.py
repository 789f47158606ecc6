"""Gives a container's user somewhere to write at each absolute path that its task mounts."""

import shlex

from skyctl.model.provider import Runner
from skyctl.node.buckets import RESERVED_LIST
from skyctl.node.bundle import Bundle
from skyctl.node.outside import outside_paths
from skyctl.templates import render


def make_mount_points(host: Runner, container: str, bundle: Bundle) -> None:
    if paths := outside_paths(bundle):
        script = render("ssh/mount_points.sh", paths=paths, reserved_list=RESERVED_LIST)
        host.run(shlex.join(["docker", "exec", "--user", "0", container, "bash", "-c", script]))
