"""Sorts PostgreSQL's failures into transient ones and those that need a person."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psycopg
from sqlalchemy.exc import DBAPIError

from skyctl.spec.settings.state_location import PostgresUrl
from skyctl.state.database import StateError, StateUnreachable

_READ_ONLY, _NOT_ALLOWED = "25006", "42501"
# A lost connection, a deadlock, a lack of resources, a shutdown, the time-outs, and a primary that became a standby.
_TRANSIENT = ("08", "40", "53", "57", "55P03", "25P03", "25P04", _READ_ONLY)
# libpq gives a failure to connect no code, only words.
_REFUSED = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|permission denied for|not permitted to"
    r'|invalid (\w+ value|integer)|bad value for|service ".*" not found'
)


@contextmanager
def explained(
    url: PostgresUrl, is_commit: bool = False, forget_connections: Callable[[], None] = lambda: None
) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, psycopg.Error) as wrapped:
        error = wrapped.orig if isinstance(wrapped, DBAPIError) else wrapped
        if not isinstance(error, psycopg.Error):  # the error is SQLite's, on the other side of a copy
            raise
        if error.sqlstate == _READ_ONLY:  # a new connection may lead to the new primary
            forget_connections()
        raise _explain(url, error, is_commit) from None


def _explain(url: PostgresUrl, error: psycopg.Error, is_commit: bool) -> StateError:
    code = error.sqlstate or ""
    reason = error.diag.message_primary or str(error).strip().partition("\n")[0]
    reason = re.sub(r"^.*(failed: |FATAL: +)", "", reason)
    cause = f"cannot use the state at {url}: {reason}"
    if not code and _REFUSED.search(str(error)):
        return StateError(cause, "Check the URL, and the password in it, in $PGPASSWORD or in ~/.pgpass.")
    if code.startswith(_TRANSIENT) or (not code and isinstance(error, psycopg.OperationalError)):
        fix = "Workloads keep running. Check the server and the way to it, and try again."
        doubt = " The last write may or may not have been recorded: `skyctl events` shows which." if is_commit else ""
        return StateUnreachable(cause, fix + doubt)
    if code == _NOT_ALLOWED:
        return StateError(cause, "Reading takes SELECT on the tables in the schema `skyctl`. To write, use its owner.")
    return StateError(cause, "What was recorded before is intact. The server's log may say more.")
