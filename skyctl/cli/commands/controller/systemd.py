"""A `watch` as a systemd unit, which holds no credential."""

import getpass
import os
import re
import sys
from pathlib import Path

from skyctl.cli.commands.controller.daemon import Daemon
from skyctl.errors import SkyctlError
from skyctl.home import skyctl_home
from skyctl.spec.settings.state_location import read_location
from skyctl.templates import render

_USER = re.compile(r"\w[\w.@-]*", re.ASCII)


def systemd_unit(daemon: Daemon, user: str | None) -> str:
    daemon.public_port()  # raises if the server would be open with no sign-in
    me = getpass.getuser()
    if not _USER.fullmatch(user := user or me):
        raise SkyctlError("--user is not a valid user name")
    # These variables let the daemon find the programs, clusters and local nodes that this shell finds.
    environment = {key: os.environ[key] for key in ("PATH", "KUBECONFIG") if user == me and key in os.environ}
    if user == me or os.environ.get("SKYCTL_HOME"):
        environment["SKYCTL_HOME"] = str(skyctl_home())
    state = read_location(text, Path.cwd(), "$SKYCTL_STATE") if (text := os.environ.get("SKYCTL_STATE")) else None
    if isinstance(state, Path):
        environment["SKYCTL_STATE"] = str(state)
    return render(
        "controller/systemd.service",
        name=daemon.name,
        user=user,
        environment=environment,
        needs_state_url=state is not None and not isinstance(state, Path),
        python=sys.executable,
        arguments=daemon.arguments,
    )
