"""A node runs its lifecycle hooks by itself: once, with the task's secrets, and never for longer than they may take."""

import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from skyctl.node import control
from skyctl.spec.models.hooks import HookEvent, LifecycleHook
from skyctl.spec.models.resources import Autostop
from skyctl.templates import render
from tests.e2e.support import await_lines, files_holding, is_alive, note
from tests.harness import wait_until
from tests.node.machine import FOREVER

SECRET = "hunter2-hunter2"


def hook(machine, script, *events, timeout=60):
    return LifecycleHook(machine.script(script), tuple(map(HookEvent, events or HookEvent)), timeout)


def test_a_jobs_down_hooks_run_in_order_past_one_that_fails_and_one_that_hangs(project, machine):
    hooks = (
        hook(machine, 'echo "$SKYPILOT_HOOK_EVENT $WHO $TOKEN ${PWD##*/}"; pkill -f no-such-program.py; exit 3'),
        hook(machine, note("wrong"), "stop", "preemption"),
        hook(machine, "sleep 600 &\n" + note("hung", "$!") + "wait", "down", timeout=1),
        hook(machine, "echo last", "down"),
    )
    machine.start("echo work", hooks=hooks, envs=({"WHO": "me"},), secrets={"TOKEN": SECRET})
    assert machine.outcome().exit_code == 0
    running = "skyctl: running a down hook"
    assert machine.log().splitlines() == [
        *("work", running, "down me *** sky_workdir", "skyctl: the down hook exited with code 3"),
        *(running, "skyctl: the down hook ran past its timeout of 1 s", running, "last"),
    ]
    assert not is_alive(*project.lines("hung")) and not project.lines("wrong")
    assert files_holding(SECRET, machine.home) == []
    wait_until(lambda: not project.processes())


def test_a_job_that_is_stopped_still_has_its_processes_during_its_hook(project, machine):
    hooks = (hook(machine, 'kill -0 "$(cat @OUT@/pid)" && ' + note("events", "hook")),)
    run = f"trap '{note('events', 'signal').strip()}; exit' TERM\n" + note("pid", "$$") + FOREVER
    machine.start(run, hooks=hooks)
    await_lines(project, "pid")
    machine.stop()
    machine.stop()
    machine.outcome()
    assert project.lines("events") == ["hook", "signal"]


def test_autostop_runs_hooks_whose_runner_was_killed_but_without_the_secrets(project, machine):
    hooks = (hook(machine, note("events", "$SKYPILOT_HOOK_EVENT [$TOKEN]")),)
    machine.start(is_job=False, hooks=hooks, secrets={"TOKEN": SECRET})
    machine.outcome()
    os.kill(int((machine.home / ".skyctl/hooks").read_text().split()[1]), signal.SIGKILL)
    wait_until(lambda: machine.report().hooks == "dead")
    control.set_autostop(machine.runner, [machine.node], Autostop(idle_minutes=0, down=True))
    wait_until(lambda: machine.report().halted and not project.processes())
    assert project.lines("events") == ["down []"]


class MetadataService(BaseHTTPRequestHandler):
    """As EC2 documents it: a token first, and 404 until there is a notice."""

    def do_PUT(self):
        self.answer(self.path == "/latest/api/token" and self.headers["X-aws-ec2-metadata-token-ttl-seconds"], b"T==")

    def do_GET(self):
        is_right = (self.path, self.headers["X-aws-ec2-metadata-token"]) == (
            "/latest/meta-data/spot/instance-action",
            "T==",
        )
        self.answer(is_right and self.server.asked, b'{"action": "terminate"}')
        self.server.asked += 1

    def answer(self, is_found, body):
        self.send_response(200 if is_found else 404)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def metadata_service():
    with HTTPServer(("127.0.0.1", 0), MetadataService) as server:
        server.asked = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_spot_notice_runs_the_preemption_hooks_and_then_no_other(project, machine, metadata_service):
    notice = render("aws/spot_notice.sh", host="127.0.0.1", port=metadata_service.server_port)
    machine.start(FOREVER, hooks=(hook(machine, note("events", "$SKYPILOT_HOOK_EVENT")),), loss_notice=notice)
    await_lines(project, "events")
    assert (metadata_service.asked, machine.rank().ending) == (2, None)
    machine.stop()
    machine.outcome()
    assert project.lines("events") == ["preemption"]
