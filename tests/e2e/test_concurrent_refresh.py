"""A command that looks at the providers while a driver is at work must not take that work for a loss."""

import pytest

from skyctl.providers.local import LocalProvider
from skyctl.reconcile.ops.recover import find_lost
from skyctl.reconcile.report.status import status_of
from skyctl.reconcile.session import Session
from skyctl.spec.settings.project import load_project
from tests.e2e.support import cluster, declare, hold, job, release


@pytest.fixture
def overtaken(project, monkeypatch):
    """A session that reads state, and then sees a world in which job/a has ended and cluster/b has been made."""
    declare(project, job("a", hold()))
    project.apply("--detach")
    sweep = LocalProvider.sweep

    def late_sweep(*arguments):
        declare(project, job("a", hold()), cluster("b"))
        release(project)
        project.apply()
        return sweep(*arguments)

    monkeypatch.setattr(LocalProvider, "sweep", late_sweep)
    monkeypatch.setenv("SKYCTL_HOME", str(project.home))
    monkeypatch.delenv("SKYCTL_STATE", raising=False)
    with Session(load_project(project.root)) as session:
        yield session


def test_status_shows_neither_a_lost_node_nor_an_unknown_unit(overtaken):
    report = status_of(overtaken, None, True)
    assert {item["address"]: item["status"] for item in report["resources"]} == {
        "job/a": "SUCCEEDED",
        "cluster/b": "UP",
    }
    assert report["warnings"] == []


def test_recover_finds_nothing_to_adopt(overtaken):
    assert find_lost(overtaken, None).notes == {}
