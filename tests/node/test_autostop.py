"""What the idle watcher takes for busy."""

import psutil
import pytest

from skyctl.model.observed import Ending
from skyctl.model.unit import Node
from skyctl.node import control
from skyctl.node.bundle import Bundle
from skyctl.node.probe import probe
from skyctl.providers.local.runner import LocalRunner
from skyctl.spec.models.hooks import HookEvent, LifecycleHook
from skyctl.spec.models.resources import Autostop
from tests.e2e.support import await_lines, hold, note, release
from tests.harness import wait_until


def node_in(project):
    (home := project.base / "node").joinpath(".skyctl").mkdir(parents=True)
    return LocalRunner(), Node(project.node_id, "127.0.0.1", "local", str(home))


@pytest.mark.parametrize("is_brief", [True, False], ids=["already over", "still running"])
def test_a_job_that_comes_as_the_node_is_about_to_stop_keeps_it_up_and_restarts_its_clock(project, is_brief):
    def script(text):
        return text.replace("@OUT@", str(project.out))

    def report():
        return probe(runner, {node: ["r-1"]})[node]

    runner, node = node_in(project)
    # The hook runs once the node has been idle for long enough, so it holds the watcher just before the stop.
    hook = script(note("hooks", "idle") + hold("stop") + "rm @OUT@/stop")
    control.start(
        runner, Bundle("r-0", (node,), "w", is_job=False, hooks=(LifecycleHook(hook, (HookEvent.STOP,), 600),)), 0
    )
    wait_until(lambda: probe(runner, {node: ["r-0"]})[node].ranks["r-0"].over)
    control.set_autostop(runner, [node], Autostop(idle_minutes=0))
    await_lines(project, "hooks")

    control.start(runner, Bundle("r-1", (node,), "w", run=script(note("ran", "yes") + hold())), 0)
    await_lines(project, "ran")
    if not is_brief:
        release(project, "stop")
        wait_until(lambda: not (project.out / "stop").exists())
    release(project)
    wait_until(lambda: report().ranks["r-1"].over)
    if is_brief:
        release(project, "stop")

    await_lines(project, "hooks", 2)
    assert (report().halted, report().ranks["r-1"].exit_code) == ("", 0)
    release(project, "stop")
    assert wait_until(lambda: report().halted) == "autostop"


def test_a_run_that_died_before_it_could_note_its_end_does_not_hold_off_autostop(project):
    runner, node = node_in(project)
    script = (note("pid", "$$") + hold("never")).replace("@OUT@", str(project.out))
    control.start(runner, Bundle("r-1", (node,), "w", run=script), 0)
    [task] = await_lines(project, "pid")
    control.set_autostop(runner, [node], Autostop(idle_minutes=0))
    journal = project.base / "node/.skyctl/runs/r-1/journal"
    for pid in (journal.read_text().split()[1], task):  # the controller first
        psutil.Process(int(pid)).kill()

    assert wait_until(lambda: probe(runner, {node: []})[node].halted) == "autostop"
    assert probe(runner, {node: ["r-1"]})[node].ranks["r-1"].ending is Ending.LOST
