"""What holds for SQLite and PostgreSQL alike."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from sqlalchemy import func, select, update

from skyctl.model.codec import encode
from skyctl.model.resource import Progress, Status
from skyctl.reconcile.files.snapshot import LocalFiles
from skyctl.state import lease, tables
from skyctl.state.database import StateError
from skyctl.state.store import Store
from skyctl.state.writer import Conflict
from tests.state.support import RUNNING, creating, renaming, running, saying


def test_only_accepting_moves_the_serial_and_it_is_compared_first(store):
    assert store.lease.acquire()
    store.record(RUNNING, store.revision())
    assert store.world().serial == 1
    with pytest.raises(Conflict):
        store.accept(creating("job/b"), serial=0)
    assert list(store.world().resources) == ["job/a"]
    assert [entry.serial for entry in store.history()] == [1]


def test_a_decision_that_rests_on_an_old_revision_is_refused(store):
    assert store.lease.acquire()
    revision = store.revision()
    store.accept(creating("job/b"), serial=1)
    with pytest.raises(Conflict):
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
    with store.database.writing() as db:
        db.execute(update(tables.WorkspaceRow).values(lease_expires=0))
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
    with store.database.writing() as db:
        db.execute(update(tables.WorkspaceRow).values(lease_holder=holder))
    assert connect().lease.acquire() is taken


@pytest.mark.parametrize("size", [0, 5, 9 << 20])
def test_blobs_come_back_whole_or_not_at_all(store, tmp_path, size):
    (tmp_path / "file").write_bytes(data := b"abc" * (size // 3))
    files = LocalFiles()
    name = files.trees[files.take(tmp_path / "file")][""].content
    store.blobs.add([name], files)
    assert b"".join(store.blobs.read(name)) == data
    with store.database.writing() as db:
        db.execute(update(tables.BlobRow).where(tables.BlobRow.piece == 0).values(data=b"junk"))
    with pytest.raises(StateError, match="damaged"):
        list(store.blobs.read(name))


def test_of_those_who_race_to_make_state_and_accept_one_wins(location, connect):
    def race(number):
        store = connect()
        with suppress(Conflict):
            store.accept(creating(f"job/j{number}"), serial=0)
        return store.state_id

    assert Store.open(location, "test", "default") is None
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(race, range(4)))) == 1
    assert len(connect().world().resources) == 1


def test_a_read_sees_one_moment(store, connect):
    count = select(func.count()).select_from(tables.ResourceRow)
    with store.reading() as db:
        assert db.scalar(count) == 1
        connect().accept(creating("job/b"), serial=1)
        assert db.scalar(count) == 1


def test_a_cursor_misses_no_event_of_writers_that_overlap(store, connect):
    def write(writer):
        for _ in range(15):
            writer.put_value("n", 0, saying("hello").events * 3)

    with ThreadPoolExecutor(3) as pool:
        writing, seen = [pool.submit(write, writer) for writer in [connect() for _ in range(3)]], store.events()
        while not all(future.done() for future in writing):
            seen += store.events(after=seen[-1].id)
    seen += store.events(after=seen[-1].id)
    assert len(seen) == 1 + 3 * 15 * 3


def test_any_text_can_be_written(store):
    assert store.lease.acquire()
    plain = "é😀 %s %(a)s ' \\ ; --"
    writes = saying(odd := f"{plain}\0\udcff")
    writes.progress["job/a"] = Progress(Status.RUNNING, message=odd)
    writes.events *= 2
    store.record(writes, None)
    for _ in range(2):
        store.add_secret_files({odd})
    assert store.events()[-1].message == f"{plain}\\x00\\udcff"
    assert store.world().resources["job/a"].progress.message == f"{plain}\0\\udcff"
    assert store.events(odd) == []


def test_a_rename_takes_the_events_along(store):
    store.accept(renaming({"job/a": "job/b"}), serial=1)
    assert list(store.world().resources) == ["job/b"]
    assert len(store.events("job/b")) == 2


def test_an_address_covers_its_members_and_no_neighbour(store):
    family = ["job/a", "job/a/1", "job/a/é", "job/a/-x", "job/a/B/2"]
    others = ["job/A", "job/A/1", "job/a-2", "job/a.b/1", "job/a0", "job/a1/1", "job/ab", "job/", "pool/a"]
    assert store.lease.acquire()
    store.record(running(family + others), store.revision())
    assert sorted(run.address for run in store.runs("job/a")) == sorted(family)
    assert {event.address for event in store.events("job/a")} == set(family)


def test_renames_move_whole_families_in_their_order(store, connect):
    before = {"job/a": "job/c", "job/a/1": "job/c/1", "job/b": "job/a", "job/b/1": "job/a/1", "job/ab": "job/ab"}
    (other := connect("prod")).accept(creating("job/a"), serial=0)
    assert store.lease.acquire()
    store.record(running(before), store.revision())
    store.accept(renaming({"job/a": "job/c", "job/b": "job/a"}), serial=1)
    assert {key: unit.address for key, unit in store.units().items()} == before
    assert {run.id: run.address for run in store.runs()} == before
    assert {span.labels["was"]: span.address for span in store.spans(0)} == before
    assert {event.message: event.address for event in store.events() if event.status == "RUNNING"} == before
    assert store.world().resources.keys() == set(before.values())
    assert list(other.world().resources) == ["job/a"]


def test_nothing_is_written_to_what_a_newer_skyctl_has_migrated(store, connect):
    with store.database.writing() as db:
        db.execute(update(tables.FormatRow).values(version_num="9999"))
    for use in (store.lease.acquire, connect):
        with pytest.raises(StateError, match="newer skyctl"):
            use()
