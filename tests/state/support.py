import shutil

from sqlalchemy import select

from skyctl.model.change import Action, Change, Plan
from skyctl.model.resource import Accepted, Content, Progress, Status
from skyctl.model.world import Event, Writes
from skyctl.spec.settings.state_location import read_location
from skyctl.state import migrations, tables

RUNNING = Writes(progress={"job/a": Progress(Status.RUNNING)})


def creating(address):
    return Plan((Change(address, Action.CREATE, "it's new; DROP TABLE resource", Accepted(Content("{}"))),))


def saying(message):
    return Writes(events=[Event(1.5, "job/a", "RUNNING", message)])


def located(url):
    return read_location(url, None, "the test")


def rows_of(store):
    with store.database.transaction() as db:
        return {name: set(db.execute(select(table))) for name, table in tables.ALL.items()}


def add_a_format(tmp_path, monkeypatch):
    """One that renames every resource. Gives the format before it."""
    current = migrations.known_versions()[-1]
    monkeypatch.setattr(migrations, "FOLDER", shutil.copytree(migrations.FOLDER, tmp_path / "migrations"))
    (migrations.FOLDER / "versions/v9000_next.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9000', '{current}'\n"
        "def upgrade():\n    op.execute(\"UPDATE resource SET address = 'job/migrated'\")\n"
    )
    return current
