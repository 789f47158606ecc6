"""Reads `lock.json`, which `python -m skyctl.runtime.relock` writes."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from skyctl.model.digest import json_digest
from skyctl.runtime.tools import INSTALLER

LOCK_FILE = Path(__file__).with_name("lock.json")


class Package(NamedTuple):
    path: str  # in the channel, or in a mirror of it
    sha256: str
    size: int


@dataclass(frozen=True, slots=True)
class Build:
    """One tool for one platform."""

    tool: str
    version: str
    packages: tuple[Package, ...]

    @property
    def folder(self) -> str:
        """Its name on a host. Other pins have another, so a newer skyctl changes nothing under a running task."""
        return f"{self.tool}-{json_digest(self.packages, 8)}"


@dataclass(frozen=True, slots=True)
class Pins:
    """All that is pinned for one platform."""

    installer: Package  # the archive that holds the program
    program: Package  # the installer's own program, under the path that it has in a cache
    builds: dict[str, Build]


@cache
def pins() -> dict[str, Pins]:
    """By platform."""
    lock = json.loads(LOCK_FILE.read_bytes())
    files = {path: Package(path, *facts) for path, facts in lock["files"].items()}

    def of_platform(tools: dict[str, dict[str, str]]) -> Pins:
        builds = {
            name: Build(name, tool["version"], tuple(files[path] for path in tool["files"]))
            for name, tool in tools.items()
        }
        [installer] = builds.pop(INSTALLER).packages
        return Pins(installer, files[program_path(installer.path)], builds)

    return {platform: of_platform(tools) for platform, tools in lock["platforms"].items()}


def why_no_build(tool: str, platform: str) -> str:
    """Why the tool cannot be provided there, or nothing."""
    if platform not in pins():
        return f"skyctl has tools only for Linux with glibc on x86-64 and Arm, and this is {platform}"
    return "" if tool in pins()[platform].builds else f"skyctl has no build of it for {platform}"


def program_path(archive: str) -> str:
    return archive.removesuffix(".tar.bz2")
