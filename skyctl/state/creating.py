"""Makes a new state, of either kind."""

import secrets
from pathlib import Path

from sqlalchemy import Connection

from skyctl.spec.settings.state_location import StateLocation
from skyctl.state import migrations, sqlite, tables
from skyctl.state.database import Fill
from skyctl.state.sql import sql_on


def create_database(location: StateLocation, fill: Fill) -> bool:
    """Makes a state, whole or not at all, with the rows that `fill` writes. False if there is one already."""

    def make(db: Connection) -> None:
        _create_tables(db)
        fill(db)

    if isinstance(location, Path):
        return sqlite.create(location, make)
    from skyctl.state import postgres

    return postgres.create(location, make)


def _create_tables(db: Connection) -> None:
    """What the migrations would leave, without the time that Alembic takes to import."""
    for table in tables.ALL.values():
        table.create(db)
    db.exec_driver_sql(
        "CREATE TABLE alembic_version"
        " (version_num VARCHAR(32) NOT NULL, CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num))"
    )
    sql_on(db)("INSERT INTO alembic_version VALUES (:version)", version=migrations.known_versions()[-1])


def add_identity(project: str, db: Connection) -> None:
    row = {"state_id": secrets.token_hex(8), "project": project, "salt": secrets.token_hex(16)}
    sql_on(db).insert("identity", [row])
