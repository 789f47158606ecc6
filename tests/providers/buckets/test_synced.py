"""Mounts on a node with no FUSE, with real rclone."""

import os
import shutil
import subprocess
from contextlib import closing, suppress

import psutil
import pytest

from skyctl.model.observed import Ending
from skyctl.model.provider import ProviderError
from skyctl.node import control
from skyctl.providers.local.runner import LocalRunner
from tests.harness import wait_until
from tests.providers.buckets.relay import Relay
from tests.providers.buckets.test_nodes import HOLD, machine  # noqa: F401
from tests.providers.buckets.test_unsent import remove_bucket

ODD = "a b/é [1]*;'.txt"


class Synced:
    """A run that holds a synced mount, whose folder the test writes to."""

    def __init__(self, machine):  # noqa: F811
        self.machine, self.folder = machine, machine.home / "my data"

    def start(self, objects, **options):
        self.put(objects)
        self.machine.start(HOLD, **options)
        self.machine.await_file("there")

    def put(self, objects):
        for key, text in objects.items():
            self.machine.s3.client.put_object(Bucket=self.machine.bucket, Key=key, Body=text.encode())

    def call(self, *words):
        return LocalRunner().run(f"cd {self.machine.home} && bash .skyctl/buckets.sh {' '.join(words)}").decode()

    def finish(self):
        (self.machine.home / "go").touch()
        return self.machine.end().ending

    @property
    def process(self):
        return psutil.Process(int(next(self.machine.home.glob(".skyctl/buckets/*/rclone")).read_text().split()[1]))

    @property
    def files(self):
        found = (path for path in self.folder.resolve().rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder.resolve())): path.read_text() for path in found}


@pytest.fixture
def synced(machine, no_fuse):  # noqa: F811
    return Synced(machine)


def test_changes_go_both_ways_while_the_task_runs(synced, machine):  # noqa: F811
    start = {"ckpt-1": "1", "best": "good", "theirs": "a", "dropped": "x", ODD: "odd"}
    synced.start(start | {".skyctl/mark.json": "{}"})
    assert synced.files == start | {"old": "kept"}
    with (synced.folder / "best").open("w") as half:
        half.write("ha")
        half.flush()
        (synced.folder / "ckpt.tmp").write_text("2")
        (synced.folder / ODD).write_text("ODD")
        wait_until(lambda: machine.objects.get("ckpt.tmp") == "2")
        (synced.folder / "ckpt.tmp").rename(synced.folder / "ckpt-2")
        (synced.folder / "ckpt-1").unlink()
        synced.put({"theirs": "b", "new/deep": "n"})
        machine.s3.client.delete_object(Bucket=machine.bucket, Key="dropped")
        expected = {"old": "kept", "ckpt-2": "2", "theirs": "b", "new/deep": "n", ODD: "ODD"}
        wait_until(lambda: synced.files == expected | {"best": "ha"})
        synced.call("flush", "0")
        assert machine.objects == expected | {"best": "good"}
        half.write("lf")
    (synced.folder / "latest").symlink_to("ckpt-2")
    assert (synced.finish(), machine.objects) == (Ending.OK, expected | {"best": "half"})
    assert "cannot hold symbolic links" in machine.log()
    assert (os.path.lexists(synced.folder), list(machine.home.glob(".skyctl/buckets/*"))) == (False, [])


def test_what_another_wrote_later_is_neither_overwritten_nor_deleted(synced, machine):  # noqa: F811
    synced.start({"stale": "1", "removed": "1", "lost": "1", "won": "1", "path": "a file"})
    os.killpg(synced.process.pid, 9)
    (synced.folder / "path").unlink()
    (synced.folder / "path").mkdir()
    (synced.folder / "path/inner").write_text("in a folder")
    (synced.folder / "removed").unlink()
    (synced.folder / "lost").write_text("mine")
    synced.put(theirs := {"stale": "theirs", "removed": "theirs", "lost": "theirs", "won": "theirs", "unseen": "2"})
    (synced.folder / "won").write_text("mine")
    os.utime(synced.folder / "won", (0, 0))  # as `cp -p` leaves it
    synced.call("flush", "0")
    assert machine.objects == (expected := theirs | {"old": "kept", "won": "mine", "path/inner": "in a folder"})
    synced.call("catch_up")
    assert (synced.files, synced.finish()) == (expected, Ending.OK)


def test_unsent_files_keep_the_node_and_hold_back_deletions(synced, machine):  # noqa: F811
    synced.start({})
    remove_bucket(machine.s3, machine.bucket)
    (synced.folder / "new").write_text("weights")
    assert synced.finish() is Ending.FAILED and "NoSuchBucket" in machine.log()
    with pytest.raises(ProviderError, match=r"new could not be uploaded .*NoSuchBucket.*The data is kept in"):
        control.halt(LocalRunner(), machine.node)
    synced.process.kill()
    machine.s3.client.create_bucket(Bucket=machine.bucket)
    wait_until(machine.halts)
    assert machine.objects == {"new": "weights"}


def test_neither_a_copy_that_is_cut_short_nor_a_removed_home_deletes_an_object(synced, machine):  # noqa: F811
    synced.put(objects := {f"part-{index}": "x" for index in range(20)} | {"old": "kept"})
    machine.start(HOLD)
    wait_until(lambda: list(machine.home.glob(".skyctl/buckets/*/wanted")))
    control.stop(LocalRunner(), machine.node, "r-1", was_delivered=True)
    assert (machine.end().ending, machine.objects) == (Ending.STOPPED, objects)
    synced.start({}, run="r-2")
    process = synced.process
    shutil.rmtree(machine.home, ignore_errors=True)
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE)
    assert machine.objects == objects


def test_what_the_disk_cannot_hold_is_not_downloaded(synced, machine):  # noqa: F811
    df = machine.project.base / "bin/df"
    df.write_text("#!/bin/sh\necho; echo disk 9000 7000 2048 78% /\n")
    df.chmod(0o755)
    synced.start({"small": "x"})
    synced.put({"big": "x" * 3 * 1024**2})
    machine.s3.client.delete_object(Bucket=machine.bucket, Key="old")
    synced.call("catch_up || true")
    assert (synced.files, synced.finish()) == ({"small": "x"}, Ending.OK)
    assert "lacks what others last wrote" in machine.log() and "that takes 3 MiB" in machine.log()
    machine.start("true", "r-2")
    assert machine.end("r-2").ending is Ending.FAILED_SETUP
    assert "that takes more than 2 MiB, and the node's disk has room for 2 MiB" in machine.log("r-2")


def test_an_upload_is_waited_for_while_it_moves_and_not_once_it_stands_still(synced, machine, monkeypatch):  # noqa: F811
    monkeypatch.setattr("skyctl.node.buckets.PATIENCE_SECONDS", 5)
    with closing(Relay(machine.s3.port)) as relay:
        machine.endpoint = relay.endpoint
        synced.start({})
        relay.bytes_a_second = 4 * 1024**2
        (synced.folder / "big").write_text("x" * 32 * 1024**2)
        assert synced.call("flush", "0") == ""
        relay.bytes_a_second = 0
        (synced.folder / "old").rename(synced.folder / "new")
        assert synced.finish() is Ending.FAILED and "no bytes have moved" in machine.log()
        assert machine.objects.keys() == {"old", "big"}
        relay.bytes_a_second = None
        wait_until(lambda: machine.objects.keys() == {"new", "big"})
        wait_until(machine.halts)


def test_a_log_that_is_appended_to_goes_up_meanwhile_and_never_leaves_the_bucket(synced, machine):  # noqa: F811
    client, bucket = machine.s3.client, machine.bucket
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    synced.start({"log": "x" * 8 * 1024**2})
    with subprocess.Popen(["bash", "-c", "while sleep 0.01; do echo row >>log; done"], cwd=synced.folder) as writer:
        try:
            wait_until(lambda: machine.objects["log"].endswith("row\n"))
        finally:
            writer.kill()
    files = synced.files
    assert (synced.finish(), machine.objects) == (Ending.OK, files)
    assert "DeleteMarkers" not in client.list_object_versions(Bucket=bucket, Prefix="log")


def test_a_marker_never_names_a_checkpoint_that_the_bucket_lacks(synced, machine):  # noqa: F811
    def save(step):
        for part in ("a", "b"):
            (synced.folder / f"{step}{part}").write_text("x" * 100_000)
        (synced.folder / "latest").write_text(str(step))
        written = (synced.folder / "latest").stat().st_mtime_ns
        for part in ("a", "b"):  # the clock of a file system is too coarse to order these
            os.utime(synced.folder / f"{step}{part}", ns=(written - 1, written - 1))
        for part in ("a", "b"):
            (synced.folder / f"{step - 1}{part}").unlink(missing_ok=True)

    client, bucket = machine.s3.client, machine.bucket
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    with closing(Relay(machine.s3.port)) as relay:
        machine.endpoint = relay.endpoint
        synced.start({})
        relay.bytes_a_second = 0
        synced.process.suspend()
        save(1)
        synced.process.resume()
        wait_until(
            lambda: any("latest" in file.read_text() for file in machine.home.glob(".skyctl/buckets/*/held.names"))
        )
        save(2)
        relay.bytes_a_second = None
        assert synced.finish() is Ending.OK
    versions = sorted(client.list_object_versions(Bucket=bucket)["Versions"], key=lambda item: item["LastModified"])
    keys = [item["Key"] for item in versions]
    assert (keys[3::3], sorted(keys[1:3]), sorted(keys[4:6])) == (["latest"] * 2, ["1a", "1b"], ["2a", "2b"])
    first = client.get_object(Bucket=bucket, Key="latest", VersionId=versions[3]["VersionId"])["Body"].read()
    assert (first, machine.objects.keys()) == (b"1", {"old", "2a", "2b", "latest"})
