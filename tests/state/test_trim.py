import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from skyctl.model.codec import encode
from skyctl.model.resource import Accepted, Content, Resource, decode_progress
from skyctl.model.tree import blobs_of
from skyctl.model.unit import Marks, Phase, Run, Unit
from skyctl.model.world import Event, LogEnd, Writes
from skyctl.reconcile.plan import plan_file
from skyctl.reconcile.plan.accept import accept
from skyctl.reconcile.plan.planning import propose
from skyctl.reconcile.request.request import Request
from skyctl.reconcile.session import Session
from skyctl.spec.loading.loader import load_revision
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.settings.project import load_project
from skyctl.spec.settings.retention import Retention
from skyctl.state import trim as trimming
from skyctl.state.lease import LeaseLost
from skyctl.state.trim import trim

DAY = 86400


@pytest.fixture(params=["sqlite", "postgres"])
def connect(project, monkeypatch, request):
    monkeypatch.delenv("CI", raising=False)
    location = request.getfixturevalue("postgres_url") if request.param == "postgres" else project.state
    monkeypatch.setenv("SKYCTL_STATE", str(location))
    monkeypatch.setenv("SKYCTL_HOME", str(project.home))
    project.write("skyctl.yaml", "project: test\nworkspaces: {other: {}}")
    project.write("job.yaml", "{kind: Job, name: a, workdir: src, run: 'true'}")
    project.write("src/shared", "in every version")
    with ExitStack() as stack:
        yield lambda workspace="default": stack.enter_context(Session(load_project(project.root, workspace)))


@pytest.fixture
def session(connect):
    return connect()


@pytest.fixture
def store(session):
    (store := session.writer()).enter()
    assert store.lease.acquire()
    return store


def planned(session, version):
    (session.project.root / "src/version").write_text(version)
    return propose(session, Request(), lambda known: load_revision(session.project, Inputs(accepted=known)), False)


def applied(session, version):
    accept(session, planned(session, version))
    return session.writer().accepted("job/a")


def needed_by(store, *accepted):
    return blobs_of(store.blobs, {tree for item in accepted for tree in item.content.files.values()})


def test_old_events_and_history_go_but_never_the_newest_nor_another_workspaces(connect, session, store):
    applied(other := connect("other"), "1")
    applied(other, "2")
    for version in "123":
        applied(session, version)
    store.put_value("test", 0, [Event(0, "job/a", "OLD", "")] * 1200 + [Event(time.time(), "job/a", "NEW", "")])
    trim(store, Retention(), time.time())
    assert [event.status for event in store.events()] == ["ACCEPTED"] * 3 + ["NEW"]
    trim(store, Retention(history="1d"), time.time() + 31 * DAY)
    assert [event.status for event in store.events()] == ["NEW"]
    assert [entry.serial for entry in store.history()] == [3]
    assert len(other.writer().events()) == len(other.writer().history()) == 2


def test_old_runs_go_with_their_logs_but_never_the_latest_nor_a_live_one(store):
    def run(key, address, attempt, ended_at=0, collected=True):
        return Run(key, address, "u", 1, attempt, (0,), (), 0, ended_at=ended_at, collected=collected)

    runs = [
        run("old", "job/a", 1),
        run("uncollected", "job/a", 2, collected=False),
        run("live", "job/a", 3, None, collected=False),
        run("recent", "job/a", 4, 99 * DAY),
        run("latest", "job/a", 5),
        run("members", "job/a/1", 1),
    ]
    logs = [LogEnd(run.id, 0, 0, b"log") for run in runs]
    store.record(Writes(runs={run.id: run for run in runs}, logs=logs), store.revision())
    trim(store, Retention(), 100 * DAY)
    assert {run.id for run in store.runs()} == {run.id for run in runs[1:]}
    assert [run.id for run in runs if not store.log_end(run.id, 0)] == ["old"]


def test_a_tombstone_goes_a_week_after_it_was_first_seen_and_an_abandoned_one_never(store):
    unit = Unit("", "job/a", "local", "local", (), Marks(*"abcdef"), (), (), generation=1, hardware=1, created_at=0)
    store.record(Writes(units={key: replace(unit, id=key.value, phase=key) for key in Phase}), store.revision())
    for day in (100, 106):
        trim(store, Retention(), day * DAY)
        assert set(store.units()) == set(Phase)
    revision = store.revision()
    trim(store, Retention(), 107 * DAY)
    assert set(store.units()) == set(Phase) - {Phase.GONE}
    assert store.revision() > revision


def test_a_snapshot_stays_while_any_workspace_member_or_fallback_refers_to_it(connect, session, store):
    elsewhere = applied(connect("other"), "elsewhere")
    member, stable, unused, current = (applied(session, version) for version in "1234")
    lost = Accepted(Content("{}", {"workdir": "0" * 64}))
    members = [
        Resource("job/a/1", 0, member),
        Resource(
            "service/b",
            0,
            lost,
            progress=decode_progress("service/b", lost, f'{{"fleet":{{"stable":{encode(stable)}}}}}'),
        ),
    ]
    store.record(Writes(members={item.address: item for item in members}), store.revision())
    kept = needed_by(store, elsewhere, member, stable, current)
    assert len(needed_by(store, unused) - kept) == 2
    trim(store, Retention(), time.time())
    assert store.blobs.names() == kept


def test_an_apply_puts_back_what_is_trimmed_just_before_it_accepts(session, store, monkeypatch):
    applied(session, "old")
    applied(session, "new")
    real, trims = store.accept, [trim, trim]

    def accept_after_a_trim(*args, **options):
        if trims:
            trims.pop()(store, Retention(), time.time())
        real(*args, **options)

    monkeypatch.setattr(store, "accept", accept_after_a_trim)
    assert needed_by(store, applied(session, "old")) <= store.blobs.names()


def test_a_trim_spares_what_is_accepted_after_it_has_chosen(session, store, monkeypatch):
    applied(session, "old")
    applied(session, "new")
    real, versions = trimming._loads, ["old"]

    def loads_after_an_apply(*args):
        if versions:
            applied(session, versions.pop())
        return real(*args)

    monkeypatch.setattr(trimming, "_loads", loads_after_an_apply)
    trim(store, Retention(), time.time())
    assert needed_by(store, store.accepted("job/a")) == store.blobs.names()


def test_a_saved_plan_survives_a_trim(project, session, store):
    applied(session, "old")
    applied(session, "new")
    plan_file.save(session, planned(session, "old"), path := project.base / "saved.plan")
    trim(store, Retention(), time.time())
    (project.root / "src/version").unlink()
    accept(session, plan_file.reopen(session, path))
    assert needed_by(store, store.accepted("job/a")) <= store.blobs.names()


def test_a_watch_that_is_not_in_charge_trims_nothing(session, store):
    applied(session, "old")
    applied(session, "new")
    before = store.blobs.names()
    store.lease.release()
    store.lease.act_as_watch("")
    with pytest.raises(LeaseLost):
        trim(store, Retention(), time.time())
    assert store.blobs.names() == before
