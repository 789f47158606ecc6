"""Where skyctl keeps what belongs to this machine."""

import os
from pathlib import Path


def skyctl_home() -> Path:
    if chosen := os.environ.get("SKYCTL_HOME"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser().resolve() / "skyctl"
