"""A log gets all that a script prints, in whatever way, and loses none of it."""

import sys

import pytest

from skyctl.node import control
from skyctl.spec.models.hooks import HookEvent, LifecycleHook
from skyctl.spec.models.resources import Autostop
from tests.e2e.support import hold, release
from tests.harness import wait_until
from tests.node.machine import Machine

REOPENS = "seq 1000; echo a >/dev/stderr; echo b >/dev/stdout; echo c | tee /dev/stderr >/dev/null; echo d >/dev/fd/1"
PRINTED = "".join(f"{line}\n" for line in [*range(1, 1001), *"abcd"])


@pytest.mark.parametrize("secrets", [{}, {"TOKEN": "hunter22"}], ids=["plain", "masked"])
@pytest.mark.parametrize("has_console", [False, True])
def test_opening_a_standard_stream_by_name_erases_nothing(project, machine, secrets, has_console):
    console = project.out / "console"
    if has_console:
        machine.runner = Console(machine.runner, console)
    machine.start(setup="echo set up", run=REOPENS, secrets=secrets)
    machine.outcome()
    assert machine.log() == f"set up\n{PRINTED}"
    assert not has_console or console.read_text() == machine.log()


class Console:
    def __init__(self, runner, file):
        self.run = lambda script, stdin=(): runner.run(f"export SKYCTL_CONSOLE={file}\n{script}", stdin)


def test_a_clusters_daemon_goes_on_writing_after_its_setup(project, machine):
    machine.start(setup=f"echo set up; ({hold()}{REOPENS}) &", is_job=False)
    machine.outcome()
    release(project)
    wait_until(lambda: machine.log() == f"set up\n{PRINTED}")
    wait_until(lambda: not project.processes())


def test_the_autostop_hook_keeps_its_log(machine):
    machine.start(is_job=False, hooks=(LifecycleHook(REOPENS, (HookEvent.STOP,), 600),))
    control.set_autostop(machine.runner, [machine.node], Autostop(idle_minutes=0))
    wait_until(lambda: machine.report().halted)
    assert (machine.home / "sky_logs/hooks.log").read_text() == f"skyctl: running a stop hook\n{PRINTED}"


def test_output_that_is_still_in_a_filter_when_the_script_ends_is_kept(machine):
    machine.start("exec > >(sleep 0.3; tee copy) 2>&1; seq 5000")
    machine.outcome()
    assert machine.log().split() == [str(number) for number in range(1, 5001)]


@pytest.mark.parametrize(("envs", "expected"), [({}, "True\n"), ({"PYTHONUNBUFFERED": ""}, "False\n")])
def test_python_is_unbuffered_unless_the_task_says_otherwise(project, envs, expected):
    machine = Machine(project)
    machine.start(f"{sys.executable} -c 'import sys; print(sys.stdout.write_through)'", envs=(envs,))
    machine.outcome()
    assert machine.log() == expected
