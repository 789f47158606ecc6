"""Tells a state from its copies, which have the same id."""

import re
import socket
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from skyctl.spec.settings.state_location import StateLocation

if TYPE_CHECKING:
    from skyctl.state.database import Database

_LOCAL_SERVER = re.compile(r"postgresql://(localhost\b|127\.|\[::1]|%2f|[:/?]|$)", re.IGNORECASE)


@cache
def this_machine() -> str:
    """The host name and the machine id. Containers of one image share an id, and two machines may share a name."""
    with suppress(OSError):
        return f"{socket.gethostname()}/{Path('/etc/machine-id').read_text().strip()[:12]}"
    return socket.gethostname()


def place_of(location: StateLocation) -> tuple[str, str]:
    """The location with no login in it, and the machine that it is local to, which is empty for a remote server."""
    if isinstance(location, Path):
        return str(location), this_machine()
    url = re.sub(r"(?<=//)[^/@]*@", "", location.shown, count=1)
    return url, this_machine() if _LOCAL_SERVER.match(url) else ""


@lru_cache(maxsize=4)
def storage_id(database: "Database") -> str:
    """`Database.storage_id`, asked only once."""
    return database.storage_id()
