"""Loads a backup into state, whole or not at all."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, delete, func, select, update
from sqlmodel import col

from skyctl.spec.settings.state_location import StateLocation
from skyctl.state.copying import copy_rows
from skyctl.state.creating import create_database
from skyctl.state.database import Database, StateError, named
from skyctl.state.lease import Lease
from skyctl.state.store import Store
from skyctl.state.tables import METADATA, WorkspaceRow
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
            with store.reading() as db:
                _check_undriven(store.database, db)
                seen = _contents(db)
            if seen:
                confirm()
            with store.database.writing() as db:
                _check_undriven(store.database, db)
                if _contents(db) != seen:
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


def _contents(db: Connection) -> dict[str, int]:
    """The serial of each workspace in which anything was ever accepted."""
    rows = db.execute(select(col(WorkspaceRow.name), col(WorkspaceRow.serial)))
    return {name: serial for name, serial in rows if serial > 0}


def _check_undriven(database: Database, db: Connection) -> None:
    for workspace in db.scalars(select(col(WorkspaceRow.name))).all():
        if holder := Lease(database, workspace).holder_in(db):
            cause = f"the workspace `{workspace}` is being driven ({holder})"
            raise StateError(cause, "Nothing was restored. Stop that skyctl first.")


def _load(backup: Database, db: Connection) -> None:
    token, revision = col(WorkspaceRow.lease_token), col(WorkspaceRow.revision)
    last_token, last_revision = db.execute(select(func.max(token), func.max(revision))).one()
    for table in METADATA.sorted_tables:
        db.execute(delete(table))
    copy_rows(backup, db, METADATA)
    # The counters move past those of both states, so that a paused skyctl's token or revision can never match again.
    db.execute(
        update(WorkspaceRow).values(
            lease_holder=None,
            lease_expires=0,
            lease_token=token + (last_token or 0) + 1,
            revision=revision + (last_revision or 0) + 1,
        )
    )
