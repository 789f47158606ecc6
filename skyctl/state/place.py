"""Tells a state from its copies, which have the same id."""

import re
import socket
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from skyctl.spec.settings.state_location import StateLocation
from skyctl.state.database import Database
from skyctl.state.sqlite import SqliteFile

_LOCAL_SERVER = re.compile(r"postgresql://(localhost\b|127\.|\[::1]|%2f|[:/?]|$)", re.IGNORECASE)
_DATABASE_ID = (
    "SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()"
)


@cache
def this_machine() -> str:
    """Neither part is enough: containers of one image share an id, and strangers' machines may share a name."""
    with suppress(OSError):
        return f"{socket.gethostname()}/{Path('/etc/machine-id').read_text().strip()[:12]}"
    return socket.gethostname()


def place_of(location: StateLocation) -> tuple[str, str]:
    """The location as all its users write it, and the machine on which it means that. A remote server needs none."""
    if isinstance(location, Path):
        return str(location), this_machine()
    url = re.sub(r"(?<=//)[^/@]*@", "", location.shown, count=1)
    return url, this_machine() if _LOCAL_SERVER.match(url) else ""


@lru_cache(maxsize=4)
def storage_id(database: Database) -> str:
    """The same by any mount or host name, and after a rename. A copy has another."""
    with suppress(OSError):
        if isinstance(database.location, Path):
            return str(database.location.stat().st_ino)
    if isinstance(database, SqliteFile):  # it has been removed, or is a scratch copy of a server's older format
        return ""
    with database.querying() as sql:
        return str(sql.value(_DATABASE_ID))
