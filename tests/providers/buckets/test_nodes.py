"""The node's part, with real rclone and FUSE."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from skyctl.model.observed import Ending
from skyctl.model.provider import ProviderError
from skyctl.model.unit import Node
from skyctl.node import control
from skyctl.node.buckets import BucketUse, mount_flags
from skyctl.node.bundle import Bundle, stream
from skyctl.node.probe import probe
from skyctl.providers.local.runner import LocalRunner
from skyctl.spec.models.mounts import BucketMount
from tests.e2e.support import kill_node
from tests.harness import wait_until
from tests.s3 import KEY_ID, SECRET, mounts_under

TOOLS = "bash sh tar cat comm cp date dd head ln mkdir mv rm rmdir sleep sort tail tr wc grep env mktemp readlink chmod"


def _name_of(process):
    with suppress(psutil.Error):  # a `sleep` may have ended since it was listed
        return process.name()


class Machine:
    def __init__(self, project, s3):
        self.project, self.s3, self.home = project, s3, project.base / "node"
        (self.home / ".skyctl").mkdir(parents=True)
        self.node = Node(project.node_id, "127.0.0.1", "local", str(self.home))
        self.bucket, self.endpoint = s3.bucket({"old": "kept"}), s3.endpoint

    def start(self, script, run="r-1", remote=None, install="", **mount):
        flags = mount_flags(BucketMount.model_validate({"name": "any", **mount}))
        settings = {"TYPE": "s3", "PROVIDER": "Other", "ENV_AUTH": "true", "NO_CHECK_BUCKET": "true"}
        settings["ENDPOINT"] = self.endpoint
        use = BucketUse("my data", "s3", remote or self.bucket, flags, tuple(settings.items()), install=install)
        keys = {"SKYCTL_STORE_S3_ACCESS_KEY_ID": KEY_ID, "SKYCTL_STORE_S3_SECRET_ACCESS_KEY": SECRET}
        script = f"cd; data='my data'; {script}"
        control.start(LocalRunner(), Bundle(run, (self.node,), "w", run=script, secrets=keys, buckets=(use,)), 0)

    def end(self, run="r-1"):
        def over():
            rank = probe(LocalRunner(), {self.node: [run]})[self.node].ranks[run]
            return rank.over and rank

        return wait_until(over)

    def log(self, run="r-1"):
        return (self.home / f"sky_logs/{run}.log").read_text()

    def await_file(self, name):
        wait_until((self.home / name).exists)

    def rclone(self):
        return next(process for process in self.project.processes() if _name_of(process) == "rclone")

    def halts(self):
        with suppress(ProviderError):
            control.halt(LocalRunner(), self.node)
            return True

    @property
    def objects(self):
        return self.s3.objects(self.bucket)


HOLD = ": >there; until [ -e go ]; do sleep 0.05; done; "


@pytest.fixture
def machine(project, s3, monkeypatch):
    for name in ("PATH", "TMPDIR"):
        monkeypatch.setenv(name, project.env[name])
    return Machine(project, s3)


def test_runs_share_a_mount_and_the_last_one_undoes_it(machine, fuse):
    machine.start(HOLD + '{ echo a; /bin/echo b; /bin/echo c; } >"$data/late"')
    machine.await_file("there")
    machine.start('ls -A "$data"; env | grep -i -e s3cret -e aws_; echo x >"$data/early"; exit 3', "r-2")
    assert (machine.end("r-2").exit_code, machine.log("r-2"), machine.objects["early"]) == (3, "old\n", "x\n")
    assert SECRET not in " ".join(machine.rclone().cmdline())
    (machine.home / "go").touch()
    assert (machine.end().ending, machine.objects["late"]) == (Ending.OK, "a\nb\nc\n")
    assert (mounts_under(machine.project.base), list((machine.project.base / "tmp").iterdir())) == ([], [])


def test_what_a_stopped_run_saves_or_holds_open_is_uploaded(machine, fuse):
    machine.start(
        """exec 3>"$data/open"; echo 1 >&3; trap 'echo 2 >"$data/saved"; exit' TERM; """ + HOLD, mode="MOUNT_CACHED"
    )
    machine.await_file("there")
    control.stop(LocalRunner(), machine.node, "r-1", was_delivered=True)
    assert (machine.end().ending, machine.objects) == (Ending.STOPPED, {"old": "kept", "open": "1\n", "saved": "2\n"})


@pytest.mark.parametrize("fault", ["has exited", "NoSuchBucket", "was replaced"])
def test_a_failed_flush_fails_the_run_and_loses_nothing(machine, fuse, fault):
    if fault == "has exited":
        options = {"mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}
        machine.start('echo x >"$data/new"; ' + HOLD, **options)
        machine.await_file("there")
        machine.rclone().kill()
    elif fault == "NoSuchBucket":
        machine.start('exec 3>"$data/new"; echo x >&3; ' + HOLD)
        machine.await_file("there")
        machine.s3.client.delete_object(Bucket=machine.bucket, Key="old")
        machine.s3.client.delete_bucket(Bucket=machine.bucket)
    else:
        machine.start('rm -rf "$data"; mkdir "$data"; echo x >"$data/new"')
    (machine.home / "go").touch()
    assert machine.end().ending is Ending.FAILED and fault in machine.log()
    if fault == "NoSuchBucket":
        with pytest.raises(ProviderError, match=r"new could not be uploaded .*NoSuchBucket.*The data is kept in"):
            control.halt(LocalRunner(), machine.node)
        machine.s3.client.create_bucket(Bucket=machine.bucket)
    wait_until(machine.halts)
    assert (machine.objects["new"], list((machine.project.base / "tmp").iterdir())) == ("x\n", [])


def test_removing_a_home_cannot_reach_a_bucket_that_is_still_mounted(machine, fuse):
    machine.start(HOLD)
    machine.await_file("there")
    rclone = machine.rclone()
    others = [process for process in machine.project.processes() if process != rclone]
    for step in (psutil.Process.suspend, psutil.Process.kill):
        for process in others:
            with suppress(psutil.NoSuchProcess):
                step(process)
    [point] = mounts_under(machine.project.base)
    LocalRunner().run(f'rm -rf {machine.home} "$TMPDIR"/*')
    assert (Path(point, "old").read_text(), machine.objects) == ("kept", {"old": "kept"})
    kill_node(machine.project, machine.home)
    control.halt(LocalRunner(), machine.node)
    assert (mounts_under(machine.project.base), machine.objects) == ([], {"old": "kept"})


def test_the_scripts_pass_shellcheck(tmp_path):
    uses = tuple(BucketUse("/a b", "s3", "it's", flags, (("TYPE", "s3"),)) for flags in (None, ("--read-only",)))
    bundle = Bundle("r-1", (Node("n", "", "", "/h"),), "w", is_job=False, confined=False, buckets=uses)
    subprocess.run(["tar", "-xf", "-", "-C", tmp_path], input=b"".join(stream(bundle, 0)).partition(b"\0")[2])
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--shell=bash", "--severity=error"]
    found = subprocess.run([*shellcheck, tmp_path / "controller.sh", tmp_path / "buckets.sh"], capture_output=True)
    assert (found.returncode, found.stdout) == (0, b"")


def test_a_node_says_what_it_lacks(machine, monkeypatch):
    tools = machine.project.base / "bin"
    for tool in TOOLS.split():
        (tools / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tools))
    machine.start("true")
    assert machine.end().ending is Ending.FAILED_SETUP and "has no FUSE, and lacks awk" in machine.log()
    (tools / "rclone").rename(tools / "hidden")
    machine.start("true", "r-2", mode="COPY")
    assert machine.end("r-2").ending is Ending.FAILED_SETUP and "lacks rclone" in machine.log("r-2")
    remote = f"{machine.bucket}/$(touch ran) 'x"
    machine.start("true", "r-3", remote, install=f"mv {tools}/hidden {tools}/rclone", mode="COPY")
    assert machine.end("r-3").ending is Ending.FAILED_SETUP
    assert f"nothing can be read at {remote}" in machine.log("r-3")
