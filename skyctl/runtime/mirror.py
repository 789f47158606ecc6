"""Where the tools' packages come from: the channel itself, or a mirror of it at a URL or in a folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from skyctl.errors import SkyctlError
from skyctl.runtime.tools import CHANNEL
from skyctl.spec.settings.project import Project
from skyctl.spec.settings.runtime import flaw_in_mirror, is_web


@dataclass(frozen=True, slots=True)
class Mirror:
    place: str = ""  # a URL, or an absolute path on the driver's machine; none for the channel itself

    def __str__(self) -> str:
        return self.place or CHANNEL

    @property
    def is_folder(self) -> bool:
        return self.place.startswith("/")

    @property
    def url(self) -> str:
        """With no slash at its end."""
        if self.place:
            return Path(self.place).as_uri() if self.is_folder else self.place.rstrip("/")
        from rattler import Channel  # slow to import

        return Channel(CHANNEL).base_url.rstrip("/")


def mirror_at(place: str, base: Path, given_by: str) -> Mirror:
    """A relative folder starts at `base`."""
    if place and (flaw := flaw_in_mirror(place)):
        raise SkyctlError(f"{given_by}: {flaw[0]}", flaw[1])
    return Mirror(place if not place or is_web(place) else str(base / os.path.expanduser(place)))


def mirror_of(project: Project) -> Mirror:
    if chosen := os.environ.get("SKYCTL_MIRROR"):
        return mirror_at(chosen, Path.cwd(), "$SKYCTL_MIRROR")
    return mirror_at(project.runtime.mirror or "", project.root, "runtime.mirror")
