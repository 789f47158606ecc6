"""Makes a new state, of either kind."""

import secrets
from pathlib import Path

from sqlalchemy import Connection, insert

from skyctl.spec.settings.state_location import StateLocation
from skyctl.state import migrations, sqlite
from skyctl.state.database import Fill
from skyctl.state.tables import METADATA, FormatRow, IdentityRow


def create_database(location: StateLocation, fill: Fill) -> bool:
    """Makes a state, whole or not at all, with the rows that `fill` writes. False if there is one already."""

    def make(db: Connection) -> None:
        METADATA.create_all(db, checkfirst=False)
        db.execute(insert(FormatRow).values(version_num=migrations.known_versions()[-1]))
        fill(db)

    if isinstance(location, Path):
        return sqlite.create(location, make)
    from skyctl.state import postgres

    return postgres.create(location, make)


def add_identity(project: str, db: Connection) -> None:
    db.execute(insert(IdentityRow).values(state_id=secrets.token_hex(8), project=project, salt=secrets.token_hex(16)))
