"""Ranks on several hosts, with no skyctl running."""

import socket
import time
from contextlib import suppress

import psutil
import pytest

from skyctl.providers.gang import RECONNECT_SECONDS
from tests.e2e.support import applied, cluster, declare, job, statuses
from tests.harness import wait_until
from tests.providers.ssh.lab import HOLD, ON_LAB, note


def start(project, lab, run, **keys):
    declare(project, job("a", note("up") + run, num_nodes=len(lab.hosts), resources=ON_LAB, **keys))
    project.apply("--detach")
    lab.await_lines("up", len(lab.hosts))


def on_rank(rank, script):
    return f"if [ $SKYPILOT_NODE_RANK = {rank} ]; then\n{script}\nfi\n"


def link_file(lab, host, name):
    return next(lab.home(host).glob(f".skyctl-nodes/*/*/node-*/.skyctl/runs/*/link/{name}"), None)


def running(lab, text, *hosts):
    found = []
    for process in lab.processes(*hosts):
        with suppress(psutil.Error):
            found += [process] if text in " ".join(process.cmdline()) else []
    return found


@pytest.mark.parametrize(("rank", "without"), [(0, "python3"), (1, "perl")])
def test_a_rank_that_fails_ends_the_others(project, lab, rank, without):
    lab.up(3, project)
    lab.install(1, without, "#!/bin/sh\nexit 127\n")
    start(project, lab, on_rank(rank, HOLD + "exit 7") + "sleep 600")
    lab.release()
    wait_until(lambda: not lab.processes())
    assert f"exited with code 7 on rank {rank}" in project.status("a", "--refresh")["message"]
    assert applied(project, code=1)["job/a"]["status"] == "FAILED"


@pytest.mark.parametrize(("setup_code", "status"), [(0, "SUCCEEDED"), (3, "FAILED_SETUP")])
def test_run_starts_once_every_setup_has_succeeded(project, lab, setup_code, status):
    lab.up(2, project)
    setup = note("set-up") + on_rank(1, HOLD + f"exit {setup_code}")
    declare(project, job("a", note("ran"), setup=setup, num_nodes=2, resources=ON_LAB))
    project.apply("--detach")
    assert (len(lab.await_lines("set-up", 2)), lab.lines("ran")) == (2, [])
    lab.release()
    wait_until(lambda: not lab.processes())
    assert len(lab.lines("ran")) == (0 if setup_code else 2)
    assert applied(project, code=None)["job/a"]["status"] == status


def test_a_rank_that_fails_at_once_ends_the_others(project, lab):
    lab.up(2, project)
    declare(project, job("a", on_rank(0, "exit 7") + "sleep 600", num_nodes=2, resources=ON_LAB))
    project.apply("--detach", code=None)
    wait_until(lambda: not lab.processes())
    assert applied(project, code=None)["job/a"]["message"] == "run exited with code 7 on rank 0"


@pytest.mark.parametrize("host", [1, 2])
def test_a_rank_that_is_killed_with_its_host_ends_the_other(project, lab, host):
    lab.up(2, project)
    start(project, lab, "[ $SKYCTL_ATTEMPT = 2 ] || sleep 600")
    wait_until(lambda: link_file(lab, 2, "met") and link_file(lab, 1, "met-1"))
    lab.do("boot", host)
    wait_until(lambda: not lab.processes())
    assert applied(project)["job/a"]["status"] == "SUCCEEDED"


def test_a_daemon_stays_until_every_rank_has_ended_and_no_longer(project, lab):
    lab.up(3, project)
    start(project, lab, on_rank(2, HOLD + "exit") + "setsid sleep 601 &")
    wait_until(lambda: link_file(lab, 1, "ok-1"))
    time.sleep(2)  # in which nothing must happen
    assert len(running(lab, "sleep 601")) == 2
    lab.release()
    wait_until(lambda: not lab.processes())
    assert applied(project)["job/a"]["status"] == "SUCCEEDED"


def test_a_healthy_run_outlives_wrong_callers_a_killed_link_and_a_finished_host(project, lab):
    lab.up(3, project)
    start(project, lab, on_rank(2, "exit") + HOLD)
    wait_until(lambda: link_file(lab, 1, "ok-2") and link_file(lab, 1, "met-1"))
    assert link_file(lab, 1, "").stat().st_mode & 0o077 == 0
    with socket.create_connection(("127.0.0.11", int(link_file(lab, 1, "head.port").read_text()))) as caller:
        caller.sendall(b"wrong-token 1 127.0.0.12,22,tester,host2\nstate failed\n")
    lab.do("boot", 3)
    for process in running(lab, "/link", 1, 2):
        with suppress(psutil.Error):
            process.kill()
    time.sleep(RECONNECT_SECONDS + 4)  # in which nothing must happen
    lab.release()
    wait_until(lambda: not lab.processes())
    assert applied(project)["job/a"]["status"] == "SUCCEEDED"
    assert lab.lines("up") == ["1"] * 3


def test_autostop_waits_for_the_run_of_a_cluster_on_another_host(project, lab):
    lab.up(2, project)
    resources = ON_LAB | {"autostop": {"idle_minutes": 0.05, "down": True}}
    declare(project, cluster("dev", run=on_rank(1, HOLD), num_nodes=2, resources=resources))
    project.apply()
    time.sleep(7)  # twice the idle time
    assert statuses(project, "--refresh") == {"cluster/dev": "UP"}
    lab.release()
    wait_until(lambda: not lab.processes())
    assert statuses(project, "--refresh") == {"cluster/dev": "STOPPED"}


def test_every_host_autostops_after_a_job_that_no_driver_saw_end(project, lab):
    lab.up(2, project)
    dev = cluster("dev", num_nodes=2, resources=ON_LAB | {"autostop": {"idle_minutes": 0.05}})
    declare(project, dev, job("a", on_rank(1, HOLD), num_nodes=2, runs_on="cluster/dev"))
    project.apply("--detach")
    lab.release()
    wait_until(lambda: not lab.processes())
    marks = [next(lab.home(host).glob(".skyctl-nodes/*/*/node-*/.skyctl/halted")) for host in lab.hosts]
    assert [mark.read_text() for mark in marks] == ["autostop\n"] * 2
    assert applied(project)["job/a"]["status"] == "SUCCEEDED"


def test_a_head_that_cannot_listen_leaves_it_to_the_driver(project, lab):
    lab.up(2, project)
    for program in ("perl", "python3"):
        lab.install(1, program, "#!/bin/sh\nexit 127\n")
    declare(project, job("a", on_rank(1, "exit 7") + "sleep 600", num_nodes=2, resources=ON_LAB))
    assert applied(project, code=1)["job/a"]["message"] == "run exited with code 7 on rank 1"
