"""A provider that is late, fails or does not answer leaks nothing and doubles nothing."""

import shutil

from tests.e2e.support import (
    applied,
    assert_nothing_is_left,
    await_strikes,
    await_text,
    cluster,
    declare,
    finish,
    hold,
    job,
    note,
    release,
    statuses,
    use_faulty_provider,
)
from tests.harness import wait_until


def test_a_unit_that_shows_late_is_neither_forgotten_nor_doubled_after_a_kill(project):
    faults = use_faulty_provider(project)
    (faults / "units-hidden").touch()
    declare(project, cluster("dev"))
    first = project.spawn("apply", "--yes")
    [unit] = wait_until(project.units)
    first.kill()
    first.wait()

    (faults / "units-hidden.struck").unlink(missing_ok=True)
    second = project.spawn("apply", "--yes")
    await_strikes(faults, "units-hidden", 6)
    (faults / "units-hidden").unlink()
    finish(second)
    assert project.units() == [unit] == [item["id"] for item in project.status("dev")["units"]]


def test_a_create_that_errs_yet_succeeds_makes_one_tracked_unit(project):
    (use_faulty_provider(project) / "create-reply-lost").touch()
    declare(project, cluster("dev"))
    dev = applied(project)["cluster/dev"]
    assert dev["status"] == "UP"
    assert project.units() == [unit["id"] for unit in dev["units"]]


def test_a_delete_that_fails_or_is_not_confirmed_stays_in_state_and_is_tried_again(project):
    faults = use_faulty_provider(project)
    declare(project, cluster("dev"))
    project.apply()
    (faults / "delete-fails").touch()
    assert "could not delete its nodes: the network is down" in project.run("destroy", "--yes", code=1).stderr
    assert statuses(project) == {"cluster/dev": "DELETING"}

    (faults / "delete-fails").rename(faults / "delete-ignored")
    destroy = project.spawn("destroy", "--yes")
    await_strikes(faults, "delete-ignored", 2)
    (faults / "delete-ignored").unlink()
    finish(destroy)
    assert_nothing_is_left(project)


def test_removing_a_resource_while_it_is_being_created_leaves_no_unit(project):
    faults = use_faulty_provider(project)
    (faults / "create-hangs").touch()
    declare(project, cluster("dev"), job("a", hold()))
    apply = project.spawn("apply", "--yes")
    await_strikes(faults, "create-hangs")
    destroy = project.spawn("destroy", "--yes")
    await_text(destroy.stderr, "Following it")
    (faults / "create-hangs").unlink()
    finish(destroy)
    assert "another command has changed or deleted cluster/dev and job/a" in finish(apply, 1)
    assert_nothing_is_left(project)


def test_a_create_that_lands_after_its_unit_was_deleted_is_reaped(project):
    declare(project, cluster("dev"))
    project.apply()
    late = shutil.copytree(project.home / "local", project.base / "late")
    project.run("destroy", "--yes")
    shutil.copytree(late, project.home / "local", dirs_exist_ok=True)
    project.run("destroy", "--yes")
    assert_nothing_is_left(project)


def test_a_node_that_does_not_answer_is_unknown_and_its_job_is_not_relaunched(project):
    faults = use_faulty_provider(project)
    declare(project, job("a", note("a") + hold()))
    driver = project.spawn("apply", "--yes")
    await_text(driver.stderr, "RUNNING")
    (faults / "nodes-unreachable").touch()
    await_text(driver.stderr, "UNKNOWN")
    (faults / "nodes-unreachable").unlink()
    await_text(driver.stderr, "RUNNING")
    release(project)
    finish(driver)
    assert project.lines("a") == ["1"]
