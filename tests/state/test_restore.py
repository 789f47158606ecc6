from contextlib import closing

import pytest
from sqlalchemy import insert, update

from skyctl.model.world import LogEnd
from skyctl.state import restore as restoring
from skyctl.state import tables
from skyctl.state.database import StateError
from skyctl.state.lease import LeaseLost
from skyctl.state.restore import restore
from skyctl.state.store import Store
from tests.state.support import RUNNING, creating, located, rows_of, saying


def refuse():
    raise StateError("not approved")


@pytest.fixture
def backup(store, tmp_path):
    store.database.copy_to(tmp_path / "backup")
    return tmp_path / "backup"


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_state_moves_whole_to_postgres_and_back(path, connect, postgres_url, tmp_path):
    (first := connect(at=path)).accept(creating("job/a"), serial=0)
    connect("prod", at=path).accept(creating("job/b"), serial=0)
    assert first.lease.acquire()
    writes = saying("hello")
    writes.events *= 1500
    writes.logs.append(LogEnd("run", 0, 1 << 40, bytes(range(256))))
    first.record(writes, None)
    with first.database.writing() as db:
        db.execute(insert(tables.BlobRow), [{"digest": "aB"[n % 2], "piece": n, "data": b"\0\xff"} for n in range(30)])
        db.execute(insert(tables.RunRow).values(id="r", workspace="old", address="job/c", collected=True, record="{}"))
    before = first
    for number, target in enumerate((located(postgres_url), tmp_path / "new/state.db")):
        before.database.copy_to(file := tmp_path / f"backup{number}")
        restore(file, target, "test", refuse)
        after = connect(at=target)
        assert rows_of(after) | {"workspace": None} == rows_of(before) | {"workspace": None}
        assert after.world().serial == 1
        assert after.lease.acquire()
        after.record(saying("next"), None)
        assert [event.message for event in after.events(after=before.events()[-1].id)] == ["next"]
        before = after


def test_a_restore_needs_consent_and_no_driver_and_is_atomic(store, location, backup, connect, monkeypatch):
    store.accept(creating("job/b"), serial=1)
    (other := connect("prod")).enter()
    assert other.lease.acquire()
    with pytest.raises(StateError, match="`prod` is being driven"):
        restore(backup, location, "test", lambda: None)
    other.lease.release()
    with pytest.raises(StateError, match="being driven"):
        restore(backup, location, "test", store.lease.acquire)
    with store.database.writing() as db:
        db.execute(update(tables.WorkspaceRow).values(lease_expires=0))
    before = rows_of(store)
    with pytest.raises(StateError, match="not approved"):
        restore(backup, location, "test", refuse)
    with pytest.raises(StateError, match="belongs to the project"):
        restore(backup, location, "another", lambda: None)
    with monkeypatch.context() as patch, pytest.raises(StateError):
        patch.setattr(restoring, "copy_rows", lambda *_: refuse())
        restore(backup, location, "test", lambda: None)
    assert rows_of(store) == before

    restore(backup, location, "test", lambda: None)
    assert list(store.world().resources) == ["job/a"]
    assert connect().lease.acquire()
    with pytest.raises(LeaseLost):
        store.record(RUNNING, None)


def test_who_had_another_state_open_cannot_write_to_the_restored_one(connect, location, tmp_path):
    connect(at=tmp_path / "other").accept(creating("job/a"), serial=0)
    (old := connect()).enter()
    restore(tmp_path / "other", location, "test", refuse)
    with pytest.raises(StateError, match="replaced by a restore"):
        old.lease.acquire()
    with closing(Store.open(location, "test", "default")) as new:
        assert new.state_id != old.state_id
