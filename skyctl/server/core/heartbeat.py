"""What `watch` sends to its server process: at once when the configuration changes, and otherwise each second."""

from dataclasses import dataclass, field

from skyctl.reconcile.loop.meter import Meter
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.settings.project import Project


@dataclass(frozen=True)
class ServerConfig:
    """What the server needs to know of the `watch` that runs it."""

    project: Project  # of the revision in force
    inputs: Inputs
    host: str  # as --listen named it
    needs_sign_in: bool  # it listens beyond loopback, or `server.sign_in` has been set since it started
    has_state: bool  # `watch` has opened state, and so has created or migrated it
    token: str = field(default="", repr=False)  # the local token, which signs in unless `needs_sign_in`


@dataclass(frozen=True)
class Heartbeat:
    meter: Meter
    config: ServerConfig | None  # None if it has not changed
