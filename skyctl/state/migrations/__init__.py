"""State's format versions, as Alembic revisions. A file in versions/ is named `v<revision>_<what>.py`."""

from pathlib import Path

from sqlalchemy import Connection

FOLDER = Path(__file__).parent


def known_versions() -> list[str]:
    """Oldest first. Read from file names, as importing Alembic would slow every command."""
    return sorted(path.name[1:].partition("_")[0] for path in (FOLDER / "versions").glob("v*.py"))


def load() -> None:
    """Imports Alembic. That is slow, so callers do it before they take the write lock."""
    import alembic.command  # noqa: F401


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
