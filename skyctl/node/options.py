"""What a task asks of its nodes beyond hardware, for a provider that makes them when their first run comes."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class VolumeUse:
    path: str  # absolute, or from the node's home
    claim: str = ""  # none for a volume that lasts as long as the node
    sub_path: str = ""
    read_only: bool = False
    size: int | None = None
    config: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class NodeOptions:
    labels: dict[str, str] = field(default_factory=dict)
    ports: tuple[str, ...] = ()
    volumes: tuple[VolumeUse, ...] = ()
    config: dict[str, Any] = field(default_factory=dict)
    serves: int = 0  # the port on which its head takes a Service's requests
    is_gateway: bool = False


@dataclass(frozen=True, slots=True)
class RegistryLogin:
    server: str
    username: str
    password: str = field(repr=False)

    def qualify(self, image: str) -> str:
        """As in SkyPilot, an image that names no registry is in this one."""
        first, slash, _ = image.partition("/")
        names_one = slash and ("." in first or ":" in first or first == "localhost")
        return image if names_one else f"{self.server.rpartition('://')[2].rstrip('/')}/{image}"
