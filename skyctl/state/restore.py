"""Loads a backup into state, whole or not at all."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection

from skyctl.spec.settings.state_location import StateLocation
from skyctl.state import tables
from skyctl.state.copying import copy_rows
from skyctl.state.creating import create_database
from skyctl.state.database import Database, StateError, named
from skyctl.state.lease import Lease
from skyctl.state.sql import Sql, sql_on
from skyctl.state.store import Store
from skyctl.state.writer import Conflict


def restore(file: Path, location: StateLocation, project: str, confirm: Callable[[], None]) -> None:
    """`confirm` is called before a state that is not empty is replaced, and raises to keep it."""
    if file == location:
        raise StateError(f"{file} is the state itself", "Set $SKYCTL_STATE to where it should go.")
    with closing(_open_backup(file, project)) as backup:
        if create_database(location, lambda db: _load(backup.database, db)):
            return
        if (store := Store.open(location, project, "", writable=True)) is None:
            raise Conflict
        with closing(store):
            with store.querying() as sql:
                _check_undriven(store.database, sql)
                seen = _contents(sql)
            if seen:
                confirm()
            with store.database.transaction(write=True) as db:
                _check_undriven(store.database, sql_on(db))
                if _contents(sql_on(db)) != seen:
                    raise StateError(f"{named(location)} changed in the meantime", "Nothing was restored. Try again.")
                _load(backup.database, db)


def _open_backup(file: Path, project: str) -> Store:
    fix = "Nothing was restored. Name a file that `skyctl state backup` wrote for this project."
    try:
        backup = Store.open(file, project, "")
    except StateError as error:
        raise StateError(error.cause, fix) from None
    if backup is None:
        raise StateError(f"there is no file {file}", fix)
    return backup


def _contents(sql: Sql) -> dict[str, int]:
    """The serial of each workspace in which anything was ever accepted."""
    return dict(sql("SELECT name, serial FROM workspace WHERE serial > 0"))


def _check_undriven(database: Database, sql: Sql) -> None:
    for (workspace,) in sql("SELECT name FROM workspace"):
        if holder := Lease(database, workspace).holder_in(sql):
            cause = f"the workspace `{workspace}` is being driven ({holder})"
            raise StateError(cause, "Nothing was restored. Stop that skyctl first.")


def _load(backup: Database, db: Connection) -> None:
    sql = sql_on(db)
    [(token, revision)] = sql("SELECT max(lease_token), max(revision) FROM workspace")
    for name in tables.ALL:
        sql(f"DELETE FROM {name}")
    copy_rows(backup, db, list(tables.ALL.values()))
    # Past both states' counts, so that nothing which a paused skyctl remembers can match again.
    sql(
        "UPDATE workspace SET lease_holder = NULL, lease_expires = 0,"
        " lease_token = lease_token + :tokens, revision = revision + :revisions",
        tokens=(token or 0) + 1,
        revisions=(revision or 0) + 1,
    )
