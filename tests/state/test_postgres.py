"""What only a server brings: restarts, other clocks, and clients that fall silent."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psycopg
import pytest

from skyctl.model.resource import Status
from skyctl.reconcile.loop import outage
from skyctl.state import postgres as adapter
from skyctl.state.database import StateError, StateUnreachable
from skyctl.state.store import Store
from tests.harness import REPOSITORY, wait_until
from tests.postgres import run_sql
from tests.state.support import RUNNING, add_a_format, located, saying


@pytest.fixture
def location(postgres_url):
    return located(postgres_url)


def test_an_older_format_is_migrated_only_by_a_writer(store, location, connect, tmp_path, monkeypatch):
    add_a_format(tmp_path, monkeypatch)
    with closing(Store.open(location, "test", "default")) as reader:
        assert list(reader.world().resources) == ["job/migrated"]
    assert list(store.world().resources) == ["job/a"]
    assert list(connect().world().resources) == ["job/migrated"]


def test_a_wrong_clock_does_not_take_a_lease(store, connect, monkeypatch):
    assert store.lease.acquire()
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert not connect().lease.acquire()


def test_a_restart_is_felt_only_while_it_lasts(store, connect, postgres):
    idle = connect()
    assert store.lease.acquire()
    with pytest.raises(StateUnreachable), store.database.writing():
        postgres.do("crash")
    with pytest.raises(StateUnreachable, match="refused"):
        store.world()
    postgres.do("start")
    store.record(RUNNING, None)
    assert idle.world().resources["job/a"].progress.status is Status.RUNNING


def test_a_lease_whose_grant_was_not_heard_is_taken_again(store, monkeypatch):
    def commit_unheard(link):
        commit(link)
        raise psycopg.OperationalError("the connection is lost")

    commit = psycopg.Connection.commit
    with monkeypatch.context() as patch, pytest.raises(StateUnreachable) as caught:
        patch.setattr(psycopg.Connection, "commit", commit_unheard)
        store.lease.acquire()
    assert "may or may not" in caught.value.fix
    assert store.lease.acquire()


def test_a_server_that_hangs_is_given_up_on(store):
    with pytest.raises(StateUnreachable, match="does not answer"), store.database.reading() as db:
        (link := db.connection.driver_connection).answer_seconds = 0.2
        os.kill(backend := link.info.backend_pid, signal.SIGSTOP)
        try:
            db.exec_driver_sql("SELECT 1")
        finally:
            os.kill(backend, signal.SIGCONT)
    assert store.world().resources


PAUSING = """
import os, signal, sys
from skyctl.state.writer import Writer
from tests.state.support import located, saying

def pause():
    print(flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)

store = Writer.create(located(os.environ["SKYCTL_STATE"]), "test", "default")
store.database._write_idle_seconds = 1
assert store.lease.acquire()
def in_a_batch(db):
    def rows():
        yield from [("x" * 1000,)] * 1000
        pause()
    db.connection.cursor().executemany("UPDATE event SET message = %s", rows())
def in_a_long_answer(db):
    db.connection.driver_connection.pgconn.send_query(b"SELECT repeat('x', 1000000) FROM generate_series(1, 50)")
    pause()
def paused_write():
    with store.database.writing() as db:
        globals()[sys.argv[1]](db)
for write in (paused_write, lambda: store.record(saying("late"), None)):
    try:
        write()
    except Exception as error:
        print(type(error).__name__)
"""


@pytest.mark.parametrize("where", ["in_a_batch", "in_a_long_answer"])
def test_a_holder_paused_in_a_transaction_is_displaced_and_fenced(store, postgres_url, where):
    env = os.environ | {"SKYCTL_STATE": postgres_url, "SKYCTL_LEASE_SECONDS": "1"}
    before = store.events()
    command = [sys.executable, "-c", PAUSING, where]
    with subprocess.Popen(command, cwd=REPOSITORY, env=env, stdout=subprocess.PIPE, text=True) as holder:
        try:
            assert holder.stdout.readline() == "\n"
            wait_until(store.lease.acquire)
            holder.send_signal(signal.SIGCONT)
            assert holder.stdout.read().split() == ["StateUnreachable", "LeaseLost"]
        finally:
            holder.kill()
    assert store.events() == before


def test_a_wait_for_the_lock_ends(store, connect, monkeypatch):
    monkeypatch.setattr(adapter, "_STATEMENT_SECONDS", 1)
    monkeypatch.setenv("SKYCTL_LEASE_SECONDS", "1")
    rival = connect()
    with store.database.writing(), pytest.raises(StateUnreachable, match="statement timeout"):
        rival.put_value("n", 0, saying("hello").events)


def test_a_refusal_is_neither_an_outage_nor_an_absence(store, postgres, postgres_url):
    run_sql(postgres_url, f"CREATE ROLE stranger LOGIN PASSWORD '{postgres.password}'")
    for url, message in (
        (postgres_url.replace(postgres.password, "hunter2"), "password authentication failed"),
        (f"{postgres_url}_typo", "does not exist"),
        (postgres_url.replace("tester", "stranger"), "permission denied"),
    ):
        with pytest.raises(StateError, match=message) as caught:
            Store.open(located(url), "test", "default")
        assert not isinstance(caught.value, StateUnreachable)
        assert postgres.password not in caught.value.cause and "hunter2" not in caught.value.cause


@pytest.mark.parametrize("is_patient", [True, False])
def test_an_outage_is_told_once_and_only_the_patient_outlast_it(is_patient, monkeypatch):
    monkeypatch.setattr(outage, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(outage, "_PAUSE_SECONDS", 0.001)
    waiting, passes = outage.Outage((said := []).append, is_patient), 0
    try:
        for passes in range(4):
            with waiting.ridden_out():
                if passes < 3:
                    raise StateUnreachable("away")
    except StateUnreachable:
        assert not is_patient
    assert (passes == 3, len(said)) == (is_patient, 1 + is_patient)
