"""Hosts that die, go silent and come back."""

from tests.e2e.support import applied, await_text, cluster, declare, finish, job, statuses
from tests.harness import wait_until
from tests.providers.ssh.lab import HOLD, ON_LAB, note


def test_a_gang_that_loses_a_host_starts_again_on_the_others(project, lab):
    lab.up(3, project, grace="2s")
    declare(project, job("a", note("ran") + "[ $SKYCTL_ATTEMPT = 2 ] || sleep 600", num_nodes=2, resources=ON_LAB))
    driver = project.spawn("apply", "--yes")
    lab.await_lines("ran", 2)
    lab.do("kill", 2)
    finish(driver)
    assert [lab.lines("ran", host) for host in lab.hosts] == [["1", "2"], ["1"], ["2"]]
    assert "did not answer for 2s" in project.run("events", "a").stdout
    lab.do("boot", 2)
    project.apply()
    assert lab.units() == []
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()


def test_a_job_stays_on_a_silent_host_unless_a_grace_is_stated(project, lab):
    lab.up(2, project)
    declare(project, job("a", note("ran") + HOLD, resources=ON_LAB))
    project.apply("--detach")
    lab.do("mute", 1)
    found = project.status("a", "--refresh")
    assert found["status"] == "UNKNOWN" and "recovered elsewhere if" not in found["message"]
    lab.do("listen", 1)
    lab.release()
    assert applied(project)["job/a"]["status"] == "SUCCEEDED"
    assert lab.lines("ran") == ["1"]


def test_a_host_that_returns_has_its_old_attempt_ended(project, lab):
    lab.up(3, project, grace="1s")
    lab.do("rekey", 3)  # trouble with a third host is no reason to wait
    declare(project, job("a", note("ran") + HOLD, resources=ON_LAB))
    driver = project.spawn("apply", "--yes")
    lab.await_lines("ran")
    lab.do("mute", 1)
    assert lab.await_lines("ran", 2) == ["1", "2"]
    assert lab.processes(1)
    lab.do("listen", 1)
    wait_until(lambda: not (lab.units(1) or lab.processes(1)))
    lab.release()
    finish(driver)


def test_a_host_that_returns_after_destroy_is_cleared_by_the_next(project, lab):
    lab.up(2, project, grace="1s")
    project.write("src/data", "cached")
    declare(project, job("a", HOLD, workdir="src", resources=ON_LAB))
    project.apply("--detach")
    lab.do("mute", 1)
    project.run("destroy", "--yes")
    assert "may still be running" in project.run("status").stderr
    lab.do("listen", 1)
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()


def test_an_outage_within_the_grace_time_costs_nothing_and_a_reboot_costs_an_attempt(project, lab):
    lab.up(2, project, grace="1h")
    declare(project, job("a", note("ran") + HOLD, resources=ON_LAB))
    driver = project.spawn("apply", "--yes")
    lab.await_lines("ran")
    lab.do("mute", 1)
    await_text(driver.stderr, "recovered elsewhere if this lasts 1h")
    lab.do("listen", 1)
    await_text(driver.stderr, "RUNNING")
    assert lab.lines("ran") == ["1"]
    lab.do("boot", 1)
    lab.release()
    finish(driver)
    assert (lab.lines("ran"), lab.units()) == (["1", "2"], [])


def test_with_every_sshd_stopped_nothing_is_launched_or_deleted(project, lab):
    lab.up(2, project, grace="1s")
    old = job("old", note("ran") + HOLD, resources=ON_LAB), cluster("dev", resources=ON_LAB)
    declare(project, *old)
    project.apply("--detach")
    units = lab.units()
    for host in lab.hosts:
        lab.do("mute", host)
    assert set(statuses(project, "--refresh").values()) == {"UNKNOWN"}
    declare(project, old[0], job("new", note("new"), resources=ON_LAB))
    assert "cannot be reached" in project.apply(code=1).stderr
    assert (lab.units(), lab.lines("ran"), lab.lines("new")) == (units, ["1"], [])
    for host in lab.hosts:
        lab.do("listen", host)
    lab.release()
    project.apply()
    assert statuses(project) == {"job/old": "SUCCEEDED", "job/new": "SUCCEEDED"}
    assert (lab.units(), lab.lines("ran"), lab.lines("new")) == ([], ["1"], ["1"])


def test_a_host_that_left_the_settings_is_not_given_up_on_for_the_outage_of_another(project, lab):
    lab.up(3, project, grace="1s")
    declare(project, job("a", note("ran") + HOLD, resources=ON_LAB))
    project.apply("--detach")
    lab.serve(project, grace="1s", hosts=["host2", "host3"])
    lab.do("mute", 3)
    assert "tester@host1" in project.apply(code=1).stderr
    assert lab.units(2) == []


def test_a_host_with_a_changed_key_is_never_given_up_on(project, lab):
    lab.up(2, project, grace="1s")
    declare(project, job("a", note("ran") + HOLD, resources=ON_LAB))
    project.apply("--detach")
    lab.do("rekey", 1)
    assert "the host key of host1 has changed" in project.apply(code=1).stderr
    assert (lab.lines("ran"), lab.units(2)) == (["1"], [])
    lab.known_hosts.write_text(f"[127.0.0.11]:{lab.port} {(lab.folder / 'host1/host_key.pub').read_text()}")
    lab.release()
    assert applied(project)["job/a"]["status"] == "SUCCEEDED"
    assert lab.lines("ran") == ["1"]


def test_a_job_that_could_run_nowhere_else_waits_for_its_host(project, lab):
    lab.up(2, project, grace="1s")
    declare(project, job("a", note("ran") + HOLD, resources={"infra": "ssh/lab/host2"}))
    driver = project.spawn("apply", "--yes")
    lab.await_lines("ran")
    lab.do("mute", 2)
    await_text(driver.stderr, "nowhere else could run it")
    lab.do("listen", 2)
    lab.release()
    finish(driver)
    assert lab.lines("ran") == ["1"]
