"""What the `watch` tells its server, whenever it changes and at least each second."""

from dataclasses import dataclass, field

from skyctl.reconcile.loop.meter import Meter
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.settings.project import Project


@dataclass(frozen=True)
class Terms:
    """What it serves under."""

    project: Project  # of the revision in force
    inputs: Inputs
    host: str  # as --listen named it
    needs_sign_in: bool  # beyond loopback, or ever since settings have asked for it
    has_state: bool  # the `watch` has opened it, and so has made or migrated it
    token: str = field(default="", repr=False)  # signs in, unless `needs_sign_in`


@dataclass(frozen=True)
class Pulse:
    meter: Meter
    terms: Terms | None  # if they are new
