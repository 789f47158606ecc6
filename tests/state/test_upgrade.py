"""What the released skyctl stored and left running is taken up by this one. The release's own code is run for that."""

import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.e2e.serving import constant_load, living, long_streams, service, started
from tests.e2e.support import assert_nothing_is_left, await_lines, cluster, declare, hold, job, note, release, statuses
from tests.harness import REPOSITORY, processes_under, require

RELEASE = "90f4047"


@pytest.fixture
def released(tmp_path):
    """A folder with the release's package in it."""
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", RELEASE, "skyctl"], capture_output=True)
    require(archive.returncode == 0, f"this clone lacks the commit {RELEASE}: run `git fetch --unshallow`")
    (folder := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return folder


@contextmanager
def running_from(folder, project):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(project, "real_start", True)  # a fork would have today's code
        patch.setitem(project.env, "PYTHONPATH", str(folder))
        patch.delitem(project.env, "PYTHONDONTWRITEBYTECODE", raising=False)
        yield
    assert (folder / "skyctl/state/__pycache__").exists(), "the release's code was not what ran"


def proxies_of(project, status):
    """The live proxy processes of a Service's gateway."""
    [unit] = status["gateway"]["units"]
    listeners = set()
    for process in processes_under(project.home / "local" / unit["id"]):
        with suppress(psutil.Error):
            if process.net_connections():
                listeners.add(process)
    return listeners


def test_work_that_the_release_left_running_is_driven_on(project, released):
    lasting = [
        job("done", note("done") + "echo all done"),
        job("nightly", note("nightly"), schedule={"cron": "0 0 1 1 *"}),
        cluster("dev", setup=note("dev", "set up")),
    ]
    unfinished = [
        job("train", note("train") + "echo before\n" + hold() + "echo after"),
        job("evaluate", note("evaluate"), depends_on=["job/train"]),
        job("search", note("search", "$PART") + f'[ "$PART" = a ] || {hold()}', matrix={"PART": ["a", "b"]}),
    ]
    with running_from(released, project):
        declare(project, service("old"), *lasting)
        project.apply()
        declare(project, service("old"), *lasting, *unfinished)
        project.apply("--detach")
        await_lines(project, "train")
        await_lines(project, "search", 2)
        before = {item["address"]: item for item in project.json("status")["resources"]}
    endpoint, proxies = before["service/api"]["endpoint"], proxies_of(project, before["service/api"])
    assert before["job/train"]["status"] in ("STARTING", "RUNNING") and proxies

    with constant_load(endpoint) as callers:
        with long_streams(project, endpoint):
            assert statuses(project) == {address: item["status"] for address, item in before.items()}
            assert project.changes() == {}
            release(project)
            project.apply()
        assert statuses(project) == {
            **dict.fromkeys(("job/done", "job/train", "job/evaluate", "job/search"), "SUCCEEDED"),
            "job/nightly": "SCHEDULED",
            "cluster/dev": "UP",
            "service/api": "READY",
        }
        assert started(project) == {1: "old"}
        assert project.run("logs", "train").stdout.split() == ["before", "after"]
        assert project.run("logs", "done").stdout == "all done\n"

        declare(project, service("new"), *lasting, *unfinished)
        assert project.changes().keys() == {"service/api"}
        project.apply()
        assert (callers.words(), set(living(project))) == ({"new"}, {2})
        after = project.status("service/api")
        assert (after["endpoint"], proxies_of(project, after)) == (endpoint, proxies)

    assert [project.lines(name) for name in ("done", "train", "evaluate")] == [["1"]] * 3
    assert sorted(project.lines("search")) == ["a", "b"]
    assert (project.lines("dev"), project.lines("nightly")) == (["set up"], [])
    project.run("destroy", "--yes")
    assert statuses(project) == {}
    assert_nothing_is_left(project)
