import gc
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import update
from sqlmodel import SQLModel

from skyctl.model.change import Action, Change, Plan
from skyctl.model.codec import encode
from skyctl.model.resource import Accepted, Content, Progress, Status
from skyctl.model.world import Writes
from skyctl.reconcile.snapshot import LocalFiles
from skyctl.state import lease, migrations, tables
from skyctl.state.database import StateError
from skyctl.state.store import Store
from skyctl.state.writer import Overtaken, Writer

RUNNING = Writes(progress={"job/a": Progress(Status.RUNNING)})


def creating(address):
    return Plan((Change(address, Action.CREATE, "it's new; DROP TABLE resource", Accepted(Content("{}"))),))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a b?%#é" / "state.db"


@pytest.fixture
def connect(path):
    opened = []

    def connect(workspace="default"):
        opened.append(Writer.create(path, "test", workspace))
        return opened[-1]

    yield connect
    for store in opened:
        store.close()


@pytest.fixture
def store(connect):
    (store := connect()).accept(creating("job/a"), serial=0)
    return store


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_the_migrations_make_exactly_the_tables(store):
    with store.reading() as db:
        assert compare_metadata(MigrationContext.configure(db), SQLModel.metadata) == []


def test_only_accepting_moves_the_serial_and_it_is_compared_first(store):
    assert store.lease.acquire()
    store.record(RUNNING, store.revision())
    assert store.world().serial == 1
    with pytest.raises(Overtaken):
        store.accept(creating("job/b"), serial=0)
    assert list(store.world().resources) == ["job/a"]
    assert [entry.serial for entry in store.history()] == [1]


def test_a_decision_that_rests_on_an_old_revision_is_refused(store):
    assert store.lease.acquire()
    revision = store.revision()
    store.accept(creating("job/b"), serial=1)
    with pytest.raises(Overtaken):
        store.record(RUNNING, revision)
    assert store.world().resources["job/a"].progress.status is Status.PENDING


def test_workspaces_share_nothing(store, connect):
    (other := connect("prod")).accept(creating("job/b"), serial=0)
    assert store.lease.acquire() and other.lease.acquire()
    assert (list(store.world().resources), list(other.world().resources)) == (["job/a"], ["job/b"])
    assert [event.address for event in other.events()] == ["job/b"]


def test_a_live_holder_is_never_displaced_and_an_expired_one_cannot_write(store, connect):
    rival = connect()
    assert store.lease.acquire()
    assert not rival.lease.acquire()
    with store.database.transaction(write=True) as db:
        db.execute(update(tables.workspaces).values(lease_expires=0))
    assert rival.lease.acquire()
    for write in (lambda: store.record(RUNNING, None), store.lease.renew):
        with pytest.raises(lease.LeaseLost):
            write()
    store.lease.release()
    rival.record(RUNNING, None)


@pytest.mark.parametrize(
    ("differences", "taken"), [({"started": -5.0}, True), ({"started": -5.0, "process_table": "far"}, False)]
)
def test_a_dead_holder_is_passed_over_only_on_its_own_machine(store, connect, differences, taken):
    assert store.lease.acquire()
    holder = encode(replace(store.lease.holder(), **differences))
    with store.database.transaction(write=True) as db:
        db.execute(update(tables.workspaces).values(lease_holder=holder))
    assert connect().lease.acquire() is taken


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def scribble(path):
    data = bytearray(path.read_bytes())
    data[8192:] = b"\xff" * (len(data) - 8192)
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: run_sql(path, "UPDATE alembic_version SET version_num = '9999'"), "newer skyctl"),
        (lambda path: run_sql(path, "DROP TABLE identity"), "not skyctl's state"),
        (lambda path: run_sql(path, "UPDATE resource SET accepted = '{'"), "corrupt"),
        (lambda path: run_sql(path, "UPDATE identity SET project = 'other'"), "belongs to the project `other`"),
        (lambda path: path.write_bytes(b""), "corrupt"),
        (lambda path: path.write_text("project: test\n"), "corrupt"),
        (lambda path: path.write_bytes(path.read_bytes()[:10_000]), "corrupt"),
        (scribble, "corrupt"),
    ],
)
def test_unusable_state_is_refused_and_left_untouched(store, path, damage, message):
    store.close()
    damage(path)
    before = files_in(path.parent)
    with pytest.raises(StateError, match=message), closing(Writer.create(path, "test", "default")) as opened:
        opened.world()
    gc.collect()  # the traceback holds a cursor, which keeps the side files
    assert files_in(path.parent) == before


def test_an_older_format_is_read_as_it_is_and_migrated_only_by_a_writer(store, path, tmp_path, monkeypatch):
    store.close()
    current = migrations.known_versions()[-1]
    monkeypatch.setattr(migrations, "FOLDER", shutil.copytree(migrations.FOLDER, tmp_path / "migrations"))
    (migrations.FOLDER / "versions/v9000_next.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9000', '{current}'\n"
        "def upgrade():\n    op.execute(\"UPDATE resource SET address = 'job/migrated'\")\n"
    )
    before = files_in(path.parent)
    with closing(Store.open(path, "test", "default")) as reader:
        assert list(reader.world().resources) == ["job/migrated"]
    assert files_in(path.parent) == before
    with closing(Writer.create(path, "test", "default")) as writer:
        assert list(writer.world().resources) == ["job/migrated"]
    assert set(files_in(path.parent)) == {"state.db", f"state.db.format-{current}.backup"}


def test_a_new_state_does_not_inherit_a_deleted_ones_log(store, path, connect):
    path.unlink()
    assert connect().world().resources == {}
    with pytest.raises(StateError, match="removed or replaced"):
        store.world()


@pytest.mark.parametrize("size", [0, 5, 9 << 20])
def test_blobs_come_back_whole_or_not_at_all(store, tmp_path, size):
    (tmp_path / "file").write_bytes(data := b"abc" * (size // 3))
    files = LocalFiles()
    name = files.trees[files.take(tmp_path / "file")][""].content
    store.blobs.add([name], files)
    assert b"".join(store.blobs.read(name)) == data
    with store.database.transaction(write=True) as db:
        db.execute(update(tables.blobs).where(tables.blobs.c.piece == 0).values(data=b"junk"))
    with pytest.raises(StateError, match="damaged"):
        list(store.blobs.read(name))
