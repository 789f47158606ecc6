"""A node is kept until what it wrote is in the bucket, and a bucket that was used is not made again empty."""

import json
import time
from contextlib import closing

import pytest

from skyctl.model.observed import Ending
from skyctl.model.provider import ProviderError
from skyctl.node import control
from skyctl.providers.local.runner import LocalRunner
from tests.e2e.support import (
    assert_nothing_is_left,
    await_lines,
    await_text,
    cluster,
    declare,
    finish,
    hold,
    homes,
    job,
    kill_node,
    note,
    release,
)
from tests.harness import wait_until
from tests.providers.buckets.relay import Relay
from tests.providers.buckets.test_nodes import HOLD, machine  # noqa: F401

MIB = 1024 * 1024


@pytest.fixture
def relay(s3):
    with closing(Relay(s3.port)) as relay:
        yield relay


@pytest.fixture
def impatient(machine, relay, monkeypatch):  # noqa: F811
    """A node behind the relay, whose uploads count as stuck after seconds."""
    monkeypatch.setattr("skyctl.node.buckets.PATIENCE_SECONDS", 5)
    machine.endpoint = relay.endpoint
    return machine


def size_of(s3, bucket, key):
    return s3.client.head_object(Bucket=bucket, Key=key)["ContentLength"]


def remove_bucket(s3, name):
    for item in s3.client.list_objects_v2(Bucket=name).get("Contents", ()):
        s3.client.delete_object(Bucket=name, Key=item["Key"])
    s3.client.delete_bucket(Bucket=name)


def test_a_stopped_run_waits_for_as_long_as_bytes_move(impatient, relay, s3, fuse):
    relay.bytes_a_second = 4 * MIB
    impatient.start(f"""trap 'head -c {40 * MIB} /dev/zero >"$data/big"; exit' TERM; {HOLD}""")
    impatient.await_file("there")
    (impatient.home / ".skyctl/runs/r-1/stop").write_text("timeout\n")
    assert impatient.end().ending is Ending.TIMEOUT
    assert (size_of(s3, impatient.bucket, "big"), "skyctl:" in impatient.log()) == (40 * MIB, False)


def test_a_halt_says_at_once_what_is_stuck_while_the_store_does_not_answer(impatient, relay, fuse):
    impatient.start('exec 3>"$data/new"; echo x >&3; ' + HOLD)
    impatient.await_file("there")
    relay.bytes_a_second = 0
    (impatient.home / "go").touch()
    impatient.end()
    (log,) = impatient.home.glob(".skyctl/buckets/*/log")
    with log.open("a") as writer:  # rclone itself takes minutes to give up on a silent store
        writer.write("ERROR : new: vfs cache: failed to upload try #1\n")
    began = time.monotonic()
    with pytest.raises(ProviderError, match="new could not be uploaded"):
        control.halt(LocalRunner(), impatient.node)
    assert time.monotonic() - began < 30
    relay.bytes_a_second = None
    wait_until(lambda: impatient.objects.get("new") == "x\n")


def test_an_upload_that_stands_still_fails_the_run_and_goes_on_by_itself(impatient, relay, fuse):
    impatient.start('exec 3>"$data/new"; echo x >&3; ' + HOLD)
    impatient.await_file("there")
    relay.bytes_a_second = 0
    (impatient.home / "go").touch()
    assert impatient.end().ending is Ending.FAILED and "no bytes have moved" in impatient.log()
    with pytest.raises(ProviderError, match="new could not be uploaded"):
        control.halt(LocalRunner(), impatient.node)
    relay.bytes_a_second = None
    wait_until(lambda: impatient.objects.get("new") == "x\n")
    assert impatient.halts()


def test_a_path_that_is_taken_for_another_bucket_keeps_what_the_first_lacks(machine, s3, fuse):  # noqa: F811
    options = {"mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}
    machine.start('echo x >"$data/new"; ' + HOLD, **options)
    machine.await_file("there")
    kill_node(machine.project, machine.home)
    other = s3.bucket()
    machine.start('echo y >"$data/other"', "r-2", other)
    assert machine.end("r-2").ending is Ending.OK
    wait_until(machine.halts)
    assert (machine.objects, s3.objects(other)) == ({"old": "kept", "new": "x\n"}, {"other": "y\n"})


def test_destroy_waits_for_a_slow_upload(project, s3, relay, fuse):
    name = s3.bucket()
    project.write("skyctl.yaml", json.dumps({"project": "test", "stores": {"s3": {"node_endpoint": relay.endpoint}}}))
    daemon = f"(trap 'head -c {30 * MIB} /dev/zero >~/out/big; exit' TERM; {note('up')}{hold()}) &"
    declare(project, cluster("dev", file_mounts={"~/out": {"source": f"s3://{name}"}}, setup=daemon))
    project.apply()
    await_lines(project, "up")
    relay.bytes_a_second = MIB // 4
    destroy = project.spawn("destroy", "--yes")
    await_text(destroy.stderr, f"uploading big to the bucket {name}")
    relay.bytes_a_second = None
    finish(destroy)
    assert size_of(s3, name, "big") == 30 * MIB
    assert_nothing_is_left(project)


@pytest.mark.parametrize("way_out", ["restore", "discard"])
def test_a_node_with_unsent_data_is_kept_until_that_is_sent_or_given_up(project, s3, fuse, way_out):
    name = s3.bucket()
    script = "exec 3>~/out/model; echo weights >&3\n" + note("open") + hold()
    declare(project, job("train", script, file_mounts={"~/out": {"source": f"s3://{name}"}}))
    project.apply("--detach")
    await_lines(project, "open")
    assert "is waiting for uploads" in project.run("discard", "job/train", "--yes", code=1).stderr
    remove_bucket(s3, name)
    release(project)
    [home] = homes(project, "train")
    wait_until(lambda: "over" in next(home.glob(".skyctl/runs/*/journal")).read_text())
    if way_out == "restore":  # as after a reboot, which takes rclone and its credentials
        kill_node(project, home)
        next(project.base.glob("tmp/.skyctl-bucket.*/credentials")).unlink()
    said = project.run("destroy", "--yes", code=1).stderr
    for words in (f"model could not be uploaded to the bucket {name}", str(home), "`skyctl discard job/train`"):
        assert words in said
    assert [file.read_text() for file in home.glob(f".skyctl/buckets/*/cache-*/vfs/*/{name}/model")] == ["weights\n"]

    if way_out == "restore":
        s3.client.create_bucket(Bucket=name)
        project.run("destroy", "--yes")
        assert s3.objects(name) == {"model": "weights\n"}
    else:
        project.run("discard", "job/train", code=1)
        assert home.exists()
        project.run("discard", "job/train", "--yes")
    assert_nothing_is_left(project)
    assert list((project.base / "tmp").iterdir()) == []


def test_a_bucket_with_no_manifest_is_made_only_once(project, s3):
    name = s3.name()
    mounts = {"in": {"name": name, "mode": "COPY"}}
    declare(project, job("first", note("ran"), file_mounts=mounts))
    project.apply()
    remove_bucket(s3, name)
    later = job("later", note("ran"), file_mounts=mounts)
    declare(project, later)
    assert f"the bucket {name} is gone" in project.apply(code=1).stderr
    assert (s3.exists(name), project.lines("ran"), project.units()) == (False, ["1"], [])

    declare(project, later, {"kind": "Bucket", "name": name})
    project.apply(code=None)
    project.run("retry", "job/later", code=None)
    assert (s3.exists(name), len(project.lines("ran"))) == (True, 2)
