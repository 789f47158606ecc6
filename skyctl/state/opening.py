"""Opens state of either kind: checks it, and migrates it."""

from contextlib import closing
from pathlib import Path

from skyctl.spec.settings.state_location import StateLocation
from skyctl.state import migrations, sqlite
from skyctl.state.database import Database, StateError, named, version_in


def open_database(location: StateLocation, writable: bool) -> Database | None:
    """The state there in today's format, or None if there is none. A reader changes nothing (P1)."""
    if isinstance(location, Path):
        database = sqlite.connect(location, writable)
    else:
        from skyctl.state import postgres

        database = postgres.connect(location, writable)
    if database is None:
        return None
    try:
        if (version := _checked_version(database)) != migrations.known_versions()[-1]:
            if not writable:
                with closing(database):
                    database = sqlite.scratch_copy(database)
            elif isinstance(location, Path):
                database.copy_to(Path(f"{location}.format-{version}.backup"))
            migrations.load()
            with database.writing() as db:
                migrations.upgrade(db)
        database.pin()
    except BaseException:
        database.close()
        raise
    return database


def _checked_version(database: Database) -> str:
    with database.reading() as db:
        if not {"alembic_version", "identity"} <= database.table_names(db):
            raise StateError(f"{database.location} is a database, but not skyctl's state", "Choose another one.")
        if (version := version_in(db)) not in migrations.known_versions():
            cause = f"{named(database.location)} was written by a newer skyctl (format {version})"
            raise StateError(cause, "It was left as it is. Upgrade skyctl.")
        database.check_intact(db)
    return version
