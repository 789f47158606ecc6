"""What only a file can suffer."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from skyctl.model.world import Writes
from skyctl.state.database import StateError
from skyctl.state.store import Store
from skyctl.state.writer import Writer
from tests.e2e.support import declare, job
from tests.state.support import add_a_format, creating, renaming, running


@pytest.fixture
def location(path):
    return path


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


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
        (lambda path: path.write_text("x"), "corrupt|not skyctl's state"),
        (scribble, "corrupt"),
    ],
)
def test_unusable_state_is_refused_and_left_untouched(store, path, damage, message):
    store.close()
    damage(path)
    before = files_in(path.parent)
    with pytest.raises(StateError, match=message), closing(Writer.create(path, "test", "default")) as opened:
        opened.world()
    assert files_in(path.parent) == before


def test_an_older_format_is_read_as_it_is_and_migrated_only_by_a_writer(store, path, tmp_path, monkeypatch):
    store.close()
    current = add_a_format(tmp_path, monkeypatch)
    before = files_in(path.parent)
    with closing(Store.open(path, "test", "default")) as reader:
        assert list(reader.world().resources) == ["job/migrated"]
    assert files_in(path.parent) == before
    with closing(Writer.create(path, "test", "default")) as writer:
        assert list(writer.world().resources) == ["job/migrated"]
    assert set(files_in(path.parent)) == {"state.db", f"state.db.format-{current}.backup"}


def test_a_process_that_comes_and_goes_leaves_the_log_of_one_that_has_opened_state_twice(store, path, connect):
    def serial_seen_from_outside():
        code = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); print(*db.execute(sys.argv[2])); db.close()"
        return subprocess.check_output([sys.executable, "-c", code, path, "SELECT serial FROM workspace"], text=True)

    second = connect()
    assert serial_seen_from_outside() == "(1,)\n"
    second.accept(creating("job/b"), serial=1)
    assert serial_seen_from_outside() == "(2,)\n"


@pytest.mark.real_start
@pytest.mark.parametrize("command", ["validate", "plan", "status"])
def test_with_no_state_a_command_does_not_import_sqlalchemy(project, command):
    declare(project, job("a", workdir="."))
    imports = project.run(command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " typer\n" in imports and " sqlalchemy\n" not in imports


@pytest.mark.parametrize(
    "work",
    [
        lambda store, keys: store.record(running(keys), store.revision()),
        lambda store, keys: store.accept(renaming({key: f"{key}-new" for key in keys}), serial=0),
        lambda store, keys: store.record(Writes(forgotten=keys), None),
        lambda store, keys: store.remove(keys, serial=0),
        lambda store, keys: list(map(store.runs, keys)),
    ],
    ids=["record", "rename", "forget", "remove", "read runs"],
)
def test_work_on_every_resource_is_linear(connect, tmp_path, work):
    def instructions(count):
        """How many SQLite runs, in hundreds."""
        (store := connect(at=tmp_path / str(count))).enter()
        assert store.lease.acquire()
        store.record(running(keys := [f"job/j{number}" for number in range(count)]), store.revision())
        ticks = []
        with store.reading() as db:
            db.connection.driver_connection.set_progress_handler(lambda: ticks.append(None), 100)
        work(store, keys)
        return len(ticks)

    assert 0 < instructions(200) < 5 * instructions(50)


def test_a_new_state_does_not_inherit_a_deleted_ones_log(store, path, connect):
    path.unlink()
    assert connect().world().resources == {}
    with pytest.raises(StateError, match="removed or replaced"):
        store.world()
