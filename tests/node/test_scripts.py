"""The node's scripts, on a machine with few tools."""

import itertools
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from skyctl.model.observed import Ending, Stage, Unknown
from skyctl.model.provider import ProviderError
from skyctl.model.unit import Node
from skyctl.node import control
from skyctl.node.bundle import Bundle, stream
from skyctl.node.probe import probe
from skyctl.providers.disk import Disk, Space
from skyctl.providers.local.operator import LocalOperator
from skyctl.providers.local.runner import LocalRunner
from skyctl.spec.models.hooks import HookEvent, LifecycleHook
from skyctl.spec.models.resources import Autostop
from skyctl.templates import render
from tests.harness import REPOSITORY, wait_until

COREUTILS = "cat chmod comm cp date dd head ln mkdir mv rm rmdir sleep sort tail tr wc"
TEMPLATES = REPOSITORY / "skyctl/templates/node"


class Recording(LocalRunner):
    """Hides /proc from the scripts if asked, as macOS does."""

    def __init__(self, without_proc=False):
        super().__init__()
        self.without_proc = without_proc

    def run(self, script, stdin=()):
        if self.without_proc:  # the same length, so that a tar stays valid
            script = script.replace("/proc/self/stat", "/proc/self/none")
            stdin = [piece.replace(b"/proc/self/stat", b"/proc/self/none") for piece in stdin]
        return super().run(script, stdin)


@pytest.fixture
def node(project):
    (project.base / "node/.skyctl").mkdir(parents=True)
    return Node(project.node_id, "127.0.0.1", "local", str(project.base / "node"))


def rank_of(runner, node):
    return probe(runner, {node: ["r-1"]})[node].ranks["r-1"]


@pytest.mark.parametrize("without_proc", [False, True])
def test_bash_tar_and_coreutils_are_enough_to_end_a_whole_tree(project, node, monkeypatch, without_proc):
    needs_ps = without_proc or sys.platform != "linux"
    for tool in ["bash", "sh", "tar", *COREUTILS.split(), *["ps"] * needs_ps]:
        (project.base / "bin" / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(project.base / "bin"))
    runner = Recording(without_proc)
    escape = "import os, time; os.fork() and os._exit(0); os.setsid(); print(1, flush=True); time.sleep(600)"
    daemon = f"{sys.executable} -c '{escape}'"
    bundle = Bundle(
        "r-1", (node,), "sky_workdir", run=f'echo "$TOKEN"; {daemon}; sleep 600', secrets={"TOKEN": "hunter22"}
    )
    control.start(runner, bundle, 0)
    wait_until(lambda: control.read_log(runner, node, "r-1", 0, 100, False)[1] == b"***\n1\n")
    assert rank_of(runner, node).stage is Stage.RUNNING
    control.stop(runner, node, "r-1", was_delivered=True)
    wait_until(lambda: rank_of(runner, node).over)
    assert rank_of(runner, node).ending is Ending.STOPPED
    wait_until(lambda: not project.processes())
    assert "not found" not in Path(node.home, ".skyctl/runs/r-1/controller.log").read_text()


@pytest.mark.parametrize("without_proc", [False, True])
@pytest.mark.parametrize("escape", ["os.setsid()", "os.execve(sleep, [sleep, '600'], {})"], ids=["group", "mark"])
def test_a_job_that_succeeds_takes_along_a_process_that_left_its(node, escape, without_proc):
    # The pipe closes once the child has escaped, and only then does the task end.
    script = f"""
import os, time
sleep, (source, sink) = {shutil.which("sleep")!r}, os.pipe()
if child := os.fork():
    os.close(sink), os.read(source, 1), print(child)
else:
    {escape}, os.close(sink), time.sleep(600)
"""
    runner = Recording(without_proc)
    control.start(runner, Bundle("r-1", (node,), "sky_workdir", run=shlex.join([sys.executable, "-c", script])), 0)
    wait_until(lambda: rank_of(runner, node).over)
    assert rank_of(runner, node).ending is Ending.OK
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int(control.read_log(runner, node, "r-1", 0, 100, False)[1]))
        assert child.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("without_proc", [False, True])
def test_a_stop_follows_descent_whatever_a_program_is_called(project, node, without_proc):
    def sleep_called(name):
        (link := project.base / name).symlink_to(shutil.which("sleep"))
        return str(link)

    # Neither the child nor the grandchild has the mark, or is in the task's group.
    leave = "import os, sys; os.setsid(); os.execve(sys.argv[1], sys.argv[1:], {})"
    detached = [sys.executable, "-c", leave]
    grandchild = shlex.join([*detached, sleep_called("a) S 1 1\nb"), "600"])
    child = shlex.join([*detached, shutil.which("bash"), "-c", f"{grandchild} & echo $PPID $!; wait"])
    runner = Recording(without_proc)
    control.start(runner, Bundle("r-1", (node,), "sky_workdir", run=f"{child} & wait"), 0)
    task, last = map(int, wait_until(lambda: control.read_log(runner, node, "r-1", 0, 100, False)[1]).split())
    sleeper = psutil.Process(last)
    wait_until(lambda: sleeper.cmdline()[1:] == ["600"])
    with subprocess.Popen([sleep_called(f") S {task} "), "600"]) as bystander:
        control.stop(runner, node, "r-1", was_delivered=True)
        wait_until(lambda: rank_of(runner, node).over)
        is_spared = bystander.poll() is None
        bystander.kill()
    assert is_spared
    with suppress(psutil.NoSuchProcess):
        assert sleeper.status() == psutil.STATUS_ZOMBIE


def test_of_many_deliveries_at_once_one_runs(project, node):
    runner, bundle = LocalRunner(), Bundle("r-1", (node,), "sky_workdir", run="echo ran")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: control.start(runner, bundle, 0), range(8)))
    wait_until(lambda: rank_of(runner, node).over and not project.processes())
    assert control.read_log(runner, node, "r-1", 0, 100, False)[1] == b"ran\n"
    assert list(Path(node.home, ".skyctl/bundles").iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it uses the scripts")
def test_the_local_operator_reads_what_the_scripts_read_with_no_shell(node):
    disk = Disk("this machine", lambda: Space(float("inf")))
    runner, direct = LocalRunner(), LocalOperator(lambda node: pytest.fail("it asked for a shell"), disk)
    control.start(runner, Bundle("ended", (node,), "sky_workdir", run="echo 0123456789; exit 3"), 0)
    control.start(runner, Bundle("live", (node,), "sky_workdir", run="sleep 600"), 0)
    control.set_autostop(runner, [node], Autostop(idle_minutes=60))
    files = {
        "runs/lost/journal": "claimed 1 another-birth\nready\nrunni",
        "stopping": "autostop\n",
        "booted": "another-boot\n",
        "traffic": "traffic 1 2 3\nbackend a 1 0 5 0\n",
    }
    wanted = {node: ["ended", "live", "lost", "unclaimed"]}
    wait_until(
        lambda: (ranks := probe(runner, wanted)[node].ranks)["ended"].over and ranks["live"].stage is Stage.RUNNING
    )
    for name, text in files.items():
        Path(node.home, ".skyctl", name).parent.mkdir(exist_ok=True)
        Path(node.home, ".skyctl", name).write_text(text)
    assert direct.probe(wanted) == probe(runner, wanted)
    for part in itertools.product([0, 3, 50], [4, 100], [False, True]):
        assert direct.read_log(node, "ended", *part) == control.read_log(runner, node, "ended", *part)


@pytest.mark.parametrize("kept", [0.001, 0.3, 0.6])
def test_a_delivery_that_is_cut_short_starts_nothing(node, kept):
    runner, bundle = LocalRunner(), Bundle("r-1", (node,), "sky_workdir", run="true")
    whole = b"".join(stream(bundle, 0))
    with pytest.raises(ProviderError):
        runner.run(
            render("node/deliver.sh", node=node, run_id="r-1"), [whole[: int(len(whole) * kept) // 512 * 512 + 2]]
        )
    assert rank_of(runner, node).stage is Stage.UNCLAIMED


def test_a_run_starts_only_on_the_disk_that_it_was_meant_for(node):
    runner = LocalRunner()
    Path(node.home, ".skyctl/disk").write_text("new\n")
    assert probe(runner, {node: []})[node].disk == "new"
    with pytest.raises(ProviderError, match="empty disk"):
        control.start(runner, Bundle("r-1", (node,), "sky_workdir", run="true", disks=("old",)), 0)
    assert rank_of(runner, node).stage is Stage.UNCLAIMED
    control.start(runner, Bundle("r-1", (node,), "sky_workdir", run="true", disks=("new",)), 0)
    assert wait_until(lambda: rank_of(runner, node).ending) is Ending.OK


@pytest.mark.parametrize("is_old", [False, True])
def test_a_nap_starts_no_process_unless_bash_is_too_old_for_that(is_old):
    script = render("node/processes.sh").replace(">= 502", ">= 9900" if is_old else ">= 502")
    script += '\nsleep() { echo "slept $1"; }; echo "${BASH_VERSINFO[@]:0:2}"; nap 0.01; nap 0.02'
    version, *slept = LocalRunner().run(script).decode().splitlines()
    is_old |= tuple(map(int, version.split())) < (5, 2)
    assert slept == (["slept 0.01", "slept 0.02"] if is_old else [])


def test_a_reused_pid_does_not_keep_a_run_alive(node):
    journal = Path(node.home, ".skyctl/runs/r-1/journal")
    journal.parent.mkdir(parents=True)
    journal.write_text("claimed 1 another-birth\nready\nrunning\n")
    assert rank_of(LocalRunner(), node).ending is Ending.LOST


def test_a_probe_that_fails_or_is_cut_short_is_unknown(node):
    class Cut:
        def run(self, script, stdin):
            return LocalRunner().run(script, stdin).removesuffix(b"end\n")

    assert isinstance(probe(Cut(), {node: ["r-1"]})[node], Unknown)


def test_the_rendered_scripts_pass_shellcheck(node, tmp_path):
    autostop = control.autostop_script([node], Autostop(idle_minutes=1))
    hooks = (LifecycleHook("true", tuple(HookEvent), 5),)
    bundle = Bundle("r-1", (node, node), "w", setup="a", run="b", timeout=5, autostop_script=autostop, hooks=hooks)
    subprocess.run(
        ["tar", "-xf", "-", "-C", tmp_path], input=b"".join(stream(bundle, 0)).partition(b"\0")[2], check=True
    )
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--shell=bash", "--severity=error"]
    found = subprocess.run([*shellcheck, *tmp_path.glob("*.sh")], capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (0, "")


def test_the_scripts_use_nothing_that_macos_lacks():
    missing_there = r"(?<!type -P )\b(setsid|flock|mapfile|readarray|coproc|nproc|realpath)\b|readlink -f"
    missing_there += r"|(declare|local) -[An]|wait -n|&>>|\|&|,,\}"
    scripts = [*TEMPLATES.iterdir(), *TEMPLATES.with_name("account").glob("*.sh.j2")]
    assert [file.name for file in scripts if re.search(missing_there, file.read_text())] == []
