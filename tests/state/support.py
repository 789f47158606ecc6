import shutil

from sqlalchemy import select

from skyctl.model.capacity import Capacity
from skyctl.model.change import Action, Change, Plan
from skyctl.model.resource import Accepted, Content, Progress, Resource, Status
from skyctl.model.unit import Marks, Phase, Run, Unit
from skyctl.model.world import Event, LogEnd, Writes
from skyctl.spec.settings.state_location import read_location
from skyctl.state import migrations, tables

RUNNING = Writes(progress={"job/a": Progress(Status.RUNNING)})


def creating(address):
    return Plan((Change(address, Action.CREATE, "it's new; DROP TABLE resource", Accepted(Content("{}"))),))


def renaming(new_by_old):
    accepted = Accepted(Content("{}"))
    return Plan(tuple(Change(new, Action.MOVE, "renamed", accepted, moved_from=old) for old, new in new_by_old.items()))


def running(addresses):
    """For each address a resource, a priced unit, a run with a log, and an event. The address is also their id."""
    writes = Writes()
    for key in addresses:
        writes.members[key] = Resource(key, 1, Accepted(Content("{}")))
        facts = {"generation": 1, "hardware": 1, "created_at": 0, "hourly_cost": 1, "labels": {"was": key}}
        writes.units[key] = Unit(
            key, key, "local", "local", (), Marks(*"abcdef"), (Capacity(),), (), phase=Phase.READY, **facts
        )
        writes.runs[key] = Run(key, key, key, 1, 1, (0,), (), 0)
        writes.logs.append(LogEnd(key, 0, 0, b"hello"))
        writes.events.append(Event(1.5, key, "RUNNING", key))
    return writes


def saying(message):
    return Writes(events=[Event(1.5, "job/a", "RUNNING", message)])


def located(url):
    return read_location(url, None, "the test")


def rows_of(store):
    with store.database.reading() as db:
        return {name: set(db.execute(select(table))) for name, table in tables.METADATA.tables.items()}


def add_a_format(tmp_path, monkeypatch):
    """One that renames every resource. Gives the format before it."""
    current = migrations.known_versions()[-1]
    monkeypatch.setattr(migrations, "FOLDER", shutil.copytree(migrations.FOLDER, tmp_path / "migrations"))
    (migrations.FOLDER / "versions/v9000_next.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9000', '{current}'\n"
        "def upgrade():\n    op.execute(\"UPDATE resource SET address = 'job/migrated'\")\n"
    )
    return current
