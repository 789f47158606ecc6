"""Two states that can see one unit: a second clone, a copied folder, and a backup that is restored elsewhere."""

import json
import shutil
import time

import pytest

from skyctl.state.actor import actor
from tests.e2e.support import assert_nothing_is_left, cluster, declare, files_holding, homes, job, note, statuses
from tests.e2e.watching import Watch
from tests.harness import wait_until
from tests.postgres import run_sql


def clone(project, with_state=False):
    """Gives the options that run a command in it."""
    ignored = None if with_state else shutil.ignore_patterns("state")
    return {"cwd": shutil.copytree(project.root, project.base / "clone", ignore=ignored)}


def check_takeover(project, exists, with_state=False):
    """For any provider, once `project` is applied. It ends with the second state's `destroy`."""
    second = clone(project, with_state)
    refused = project.run("state", "recover", "--yes", code=1, **second).stderr
    assert f"made by {actor()}" in refused
    assert str(project.state) in refused
    project.run("destroy", "--yes", code=1, **second)
    assert exists()
    assert project.changes() == {}
    project.run("state", "recover", "--take-over", **second)
    assert str(second["cwd"]) in project.run("destroy", "--yes", code=1).stderr
    assert exists()
    project.run("destroy", "--yes", **second)
    wait_until(lambda: not exists())


def edit_record(project, edit):
    [file] = project.home.glob("local/*.json")
    record = json.loads(file.read_text())
    edit(record["marks"])
    file.write_text(json.dumps(record))
    return lambda: json.loads(file.read_text())["marks"].get("custody", {})


@pytest.fixture
def dev(project):
    declare(project, cluster("dev", setup=note("setups")))
    project.apply()
    (work := homes(project, "dev")[0] / "thesis").touch()
    return work


@pytest.mark.parametrize("with_state", [False, True])
def test_a_unit_changes_hands_only_when_asked_and_then_for_good(project, dev, with_state):
    check_takeover(project, dev.exists, with_state)
    assert project.lines("setups") == ["1"]
    assert_nothing_is_left(project)


def test_plan_apply_and_recover_say_whose_a_unit_is_and_change_nothing(project, dev):
    moment = time.time() - 3 * 86400
    custody = edit_record(project, lambda marks: marks["custody"].update(driven_at=moment, driven_by="ann@lab"))
    second, before = clone(project), custody()
    said = [
        project.json("plan", **second)["warnings"][0],
        project.json("status", "--refresh", **second)["warnings"][0],
        project.apply(code=1, **second).stderr.partition("error")[2],
        project.json("state", "recover", code=1, **second)["left"][0]["origin"],
    ]
    for text in said:
        assert f"made by {actor()}, and ann@lab last drove it" in text
        assert time.strftime("%Y-%m-%d %H:%M", time.localtime(moment)) in text
        assert str(project.state) in text
        assert "`skyctl state recover`" not in text
    project.run("plan")
    assert (custody(), (second["cwd"] / "state").exists()) == (before, False)
    project.apply()
    assert (custody()["driven_by"], custody()["driven_at"] > moment + 86400) == (actor(), True)


def test_a_watch_whose_unit_was_taken_neither_deletes_nor_doubles_it(project, dev):
    second, units = clone(project), project.units()
    watch = Watch(project, "--prune", "--allow-empty")
    watch.await_line("SYNCED")
    project.run("state", "recover", "--take-over", **second)
    watch.await_line("UNKNOWN", "cluster/dev", str(second["cwd"]))
    declare(project)
    watch.await_line("SYNC_FAILED", text="belongs to another state")
    watch.stop()
    assert (project.units(), dev.exists(), project.changes(**second)) == (units, True, {})

    project.run("destroy", "--yes", **second)
    declare(project, cluster("dev", setup=note("setups")))
    project.apply(code=1)
    assert (project.units(), statuses(project)) == ([], {"cluster/dev": "UNKNOWN"})
    project.run("state", "rm", "dev", "--yes")
    project.apply()
    assert len(project.units()) == 1


def test_a_copy_runs_no_job_on_the_cluster_of_the_original(project, dev):
    second = clone(project, with_state=True)
    (second["cwd"] / "guest.yaml").write_text(json.dumps(job("guest", f"touch {dev}.2", runs_on="cluster/dev")))
    project.apply("--timeout", "5s", code=1, **second)
    assert statuses(project, **second)["cluster/dev"] == "UNKNOWN"
    assert list(dev.parent.glob("thesis*")) == [dev]


@pytest.mark.parametrize("keeps_inode", [True, False])
def test_a_project_that_was_moved_keeps_its_units(project, dev, keeps_inode):
    moved = project.base / "moved"
    shutil.move(project.root, moved) if keeps_inode else shutil.copytree(project.root, moved)
    shutil.rmtree(project.root, ignore_errors=True)
    project.apply(cwd=moved)
    assert statuses(project, cwd=moved) == {"cluster/dev": "UP"}
    shutil.copytree(moved, project.root, ignore=shutil.ignore_patterns("state"))
    assert str(moved) in project.run("state", "recover", code=1).stderr


def test_a_leftover_with_marks_from_before_a_takeover_is_still_the_new_state_s(project, dev):
    [file] = project.home.glob("local/*.json")
    second, before = clone(project), file.read_text()
    project.run("state", "recover", "--take-over", **second)
    project.apply(code=1)
    file.write_text(before)
    project.run("destroy", "--yes", code=1)
    project.run("destroy", "--yes", **second)
    assert_nothing_is_left(project)


def test_the_same_path_on_another_machine_is_another_state(project, dev):
    edit_record(project, lambda marks: marks["custody"].update(machine="laptop/0123", storage_id="1"))
    assert f"{project.state} on laptop" in project.run("destroy", "--yes", code=1).stderr
    shutil.rmtree(project.state.parent)
    project.run("state", "recover", code=1)


def test_an_old_backup_that_is_restored_in_place_recovers_unasked(project):
    declare(project, job("first"))
    project.apply()
    backup = project.run("state", "backup", project.base / "backup").stdout.strip()
    declare(project, job("first"), cluster("dev"))
    project.apply()
    shutil.rmtree(project.state.parent)
    project.run("state", "restore", backup)
    assert "Run `skyctl state recover`" in project.apply(code=1).stderr
    project.run("state", "recover")
    assert project.changes() == {}


def test_a_unit_of_an_older_skyctl_is_marked_when_driven_and_can_be_recovered(project, dev):
    custody = edit_record(project, lambda marks: marks.pop("custody"))
    project.apply()
    assert custody()["location"] == str(project.state)
    edit_record(project, lambda marks: marks.pop("custody"))
    shutil.rmtree(project.state.parent)
    project.run("state", "recover")
    assert (project.changes(), dev.exists()) == ({}, True)


def test_a_backup_of_a_state_in_use_is_a_copy_until_it_takes_over_but_another_login_is_not(
    project, dev, postgres, postgres_url
):
    backup = project.run("state", "backup", project.base / "backup").stdout.strip()
    server = {"env": {"SKYCTL_STATE": postgres_url}}
    project.run("state", "restore", backup, **server)
    project.apply()  # so the original is still in use
    project.run("destroy", "--yes", code=1, **server)
    project.run("state", "recover", "--take-over", **server)
    refused = project.run("destroy", "--yes", code=1).stderr
    assert postgres_url.rpartition("@")[2] in refused
    assert files_holding(postgres.password, project.home) == []

    other = {"env": {"SKYCTL_STATE": postgres.new_database()}}
    project.run("state", "restore", backup, **other)
    project.run("destroy", "--yes", code=1, **other)
    assert dev.exists()
    run_sql(postgres_url, f"CREATE ROLE colleague LOGIN PASSWORD '{postgres.password}' IN ROLE pg_read_all_data")
    by_name = postgres_url.replace("tester:", "colleague:").replace("127.0.0.1", "localhost")
    assert project.json("plan", env={"SKYCTL_STATE": by_name})["warnings"] == []


def test_a_restored_backup_succeeds_a_state_that_has_not_been_driven_since(project, dev):
    backup = project.run("state", "backup", project.base / "backup").stdout.strip()
    moved = {"env": {"SKYCTL_STATE": str(new := project.base / "new.db")}}
    project.run("state", "restore", backup, **moved)
    assert project.json("plan", **moved)["warnings"] == project.json("plan")["warnings"] == []
    copy = {"env": {"SKYCTL_STATE": str(shutil.copy(new, project.base / "copy.db"))}}
    project.run("destroy", "--yes", code=1, **copy)
    project.apply(**moved)
    assert str(new) in project.run("destroy", "--yes", code=1).stderr
    project.run("destroy", "--yes", **moved)
    assert_nothing_is_left(project)


def test_a_backup_of_a_state_that_a_watch_drives_succeeds_nothing(project, dev):
    watch = Watch(project)
    watch.await_line("SYNCED")
    backup = project.run("state", "backup", project.base / "backup").stdout.strip()
    drill = {"env": {"SKYCTL_STATE": str(project.base / "drill.db")}}
    project.run("state", "restore", backup, **drill)
    project.run("destroy", "--yes", code=1, **drill)
    assert dev.exists()
