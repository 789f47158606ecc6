"""Where state is kept: a file's path, or a PostgreSQL URL. Either is safe to compare and to print."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from skyctl.errors import SkyctlError

# Stricter than libpq, which takes the rest of a password with a bare `/` or `@` for a host, and prints it.
_HOST = r"(?:\[[\w:.%]+\]|[\w.%~-]*)(?::[0-9]{1,5})?"
_PAIR = r"[\w%]+=[^&=@\s\0]*"
_URL = re.compile(
    rf"postgres(?:ql)?://(?:(?P<user>[^:/?@\s\0]*)(?::(?P<password>[^/@\s\0]*))?@)?(?P<hosts>{_HOST}(?:,{_HOST})*)"
    rf"(?P<database>/[\w.%~$+-]*)?(?:\?(?P<query>{_PAIR}(?:&{_PAIR})*))?"
)
_NOT_A_PATH = re.compile(r"://|^\s*postgres(ql)?:|password\s*=|^[^/]*:.*@", re.IGNORECASE | re.DOTALL)
_NAMING = ("host", "hostaddr", "port", "dbname", "user", "service")
URL_FIX = (
    "Write it like `postgresql://USER@HOST:5432/DATABASE?sslmode=require`, with the password in $PGPASSWORD or "
    "~/.pgpass. In a URL, a symbol in a name or a password must be percent-encoded: `%40` for `@`."
)


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    shown: str  # only the parts that say which database it is
    with_secrets: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.shown


StateLocation = Path | PostgresUrl


def read_location(text: str, base: Path, origin: str) -> StateLocation:
    """No error repeats the text, as any part of it may be a password."""
    if url := _URL.fullmatch(text.strip()):
        user = f"{url['user']}@" if url["user"] else ""
        query = "&".join(f"{key}={value}" for key, value in _pairs(url) if key in _NAMING)
        return PostgresUrl(f"postgresql://{user}{url['hosts']}{url['database'] or ''}{query and '?'}{query}", url[0])
    if _NOT_A_PATH.search(text):
        raise SkyctlError(f"{origin} is neither a file's path nor a valid PostgreSQL URL", URL_FIX)
    return (base / os.path.expanduser(text)).resolve()


def has_password(text: str) -> bool:
    url = _URL.fullmatch(text.strip())
    return bool(url and (url["password"] or any(key.endswith("password") for key, _ in _pairs(url))))


def _pairs(url: re.Match[str]) -> list[tuple[str, str]]:
    pairs = (pair.partition("=") for pair in (url["query"] or "").split("&"))
    return [(unquote(key), value) for key, _, value in pairs]
