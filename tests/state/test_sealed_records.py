"""Sealed values in both kinds of state: who can open them, and when they are deleted."""

import time
from dataclasses import replace

import pytest

from skyctl.errors import SkyctlError
from skyctl.model.resource import Progress, Status
from skyctl.model.world import Writes
from skyctl.reconcile.files.snapshot import LocalFiles
from skyctl.reconcile.secrets.keys import public_key
from skyctl.reconcile.secrets.sealing import Files, Values, seal, shared, unseal
from skyctl.spec.settings.retention import Retention
from skyctl.state.snapshots import Trimmed
from skyctl.state.trim import trim


@pytest.fixture
def become(monkeypatch, tmp_path):
    def become(name):
        monkeypatch.setenv("SKYCTL_HOME", str(tmp_path / name))
        return public_key()

    monkeypatch.delenv("SKYCTL_KEY", raising=False)
    return become


@pytest.fixture
def sealed(store, become, tmp_path):
    (file := tmp_path / "login").write_bytes(b"\0the login")
    files = LocalFiles()
    values = Values({"env:A": "caf\udce9"}, {"~/login": Files(files.trees[files.take(file)], files)})
    become("submitter")
    return seal(store.database, values, [], "/", "")


def opened(store, sealed):
    if (found := unseal(store.database, sealed)) is None:
        return None
    return found.secrets, b"".join(found.read(found.files("~/login").tree[""].content))


def test_only_a_reader_can_open_it_or_add_another(store, sealed, become):
    other = become("other")
    assert (opened(store, sealed), shared(sealed, [other])) == (None, sealed)
    become("submitter")
    store.put_sealed({"job/a": shared(sealed, [other])}, store.revision())
    become("other")
    assert opened(store, store.sealed("job/a")) == ({"env:A": "caf\udce9"}, b"\0the login")
    assert opened(store, replace(store.sealed("job/a"), values=sealed.values[4:])) is None


def test_a_failed_job_keeps_it_for_as_long_as_runs_are_kept(store, sealed):
    store.put_sealed({"job/a": sealed}, store.revision())
    assert store.lease.acquire()
    store.record(Writes(progress={"job/a": Progress(generation=1, outcome=Status.FAILED, ended_at=time.time())}), None)
    trim(store, Retention(), time.time() + 29 * 86400)
    assert opened(store, store.sealed("job/a"))[1] == b"\0the login"
    trim(store, Retention(), time.time() + 31 * 86400)
    assert (store.all_sealed(), store.blobs.names()) == ({}, set())


def test_files_that_were_trimmed_before_their_record_was_stored_are_noticed(store, sealed):
    trim(store, Retention(), time.time())
    with pytest.raises(Trimmed):
        store.put_sealed({"job/a": sealed}, store.revision())
    with pytest.raises(SkyctlError, match="damaged"):
        opened(store, sealed)
