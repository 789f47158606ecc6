"""Fixtures for a real S3 server on loopback. Each test process has one, and each test its own bucket names."""

import http.client
import os
import secrets
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness import REPOSITORY, free_port, require, wait_until

TESTBED = REPOSITORY / "tests/testbed/s3"
KEY_ID, SECRET = "testbed", "testbed-s3cret"
_NODE_IP = "10.244.0.1"  # of the test cluster


def mounts_under(folder):
    table = Path("/proc/self/mounts")
    points = [line.split()[1] for line in table.read_text().splitlines()] if table.exists() else []
    return [point for point in points if point.startswith(f"{folder}/")]


def has_fuse():
    return os.access("/dev/fuse", os.R_OK | os.W_OK)


class Server:
    def __init__(self, folder, programs):
        import boto3

        self.port = free_port()
        self.endpoint, self.rclone = f"http://127.0.0.1:{self.port}", Path(programs, "rclone")
        self.process = subprocess.Popen([TESTBED, "serve", folder, str(self.port)], stdout=subprocess.DEVNULL)
        self.client = boto3.Session(KEY_ID, SECRET, region_name="us-east-1").client("s3", endpoint_url=self.endpoint)
        # All that skyctl needs to reach this server, and no other, through the AWS credential chain.
        self.env = {
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def is_ready(self):
        assert self.process.poll() is None, "the S3 server has exited"
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    def name(self, stem="data"):
        """For a bucket that is not there yet."""
        return f"{stem}-{secrets.token_hex(4)}"

    def bucket(self, objects=None):
        """Makes one, as someone other than skyctl would."""
        self.client.create_bucket(Bucket=(name := self.name()))
        for key, text in (objects or {}).items():
            self.client.put_object(Bucket=name, Key=key, Body=text.encode())
        return name

    def exists(self, name):
        return name in [bucket["Name"] for bucket in self.client.list_buckets()["Buckets"]]

    def objects(self, name):
        """Their texts by key, without skyctl's marks."""
        keys = [item["Key"] for item in self.client.list_objects_v2(Bucket=name).get("Contents", ())]
        found = {}
        for key in (key for key in keys if not key.startswith(".skyctl/")):
            with suppress(self.client.exceptions.NoSuchKey):  # a node may have deleted it since
                found[key] = self.client.get_object(Bucket=name, Key=key)["Body"].read().decode()
        return found


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    found = subprocess.run([TESTBED, "found"], capture_output=True, text=True)
    require(found.returncode == 0, "needs MinIO and rclone: tests/testbed/s3 install")
    server = Server(tmp_path_factory.mktemp("s3"), found.stdout.strip())
    try:
        wait_until(server.is_ready)
        yield server
    finally:
        server.process.kill()
        server.process.wait()


@pytest.fixture
def s3(s3_server, project):
    """Points `project` at the server, and gives its local nodes rclone. Other nodes can link to `s3.rclone`."""
    # The mock EC2's address must stay, or a command would turn to the real one.
    mock = {key: value for key, value in project.env.items() if key == "AWS_ENDPOINT_URL" and "//127." in value}
    others = {key: value for key, value in project.env.items() if not key.startswith("AWS_")}
    project.env = others | mock | s3_server.env
    (project.base / "bin/rclone").symlink_to(s3_server.rclone)
    (project.base / "tmp").mkdir()
    project.env["TMPDIR"] = str(project.base / "tmp")  # where nodes mount
    yield s3_server
    project.close()
    for point in mounts_under(project.base):
        with suppress(OSError):
            subprocess.run(["fusermount3", "-uz", point])


@pytest.fixture
def fuse():
    """For a test that mounts a bucket, rather than copying it."""
    require(has_fuse(), "needs a /dev/fuse that this user may open")


@pytest.fixture
def no_fuse(project):
    """Takes from local nodes the right to mount, as a container lacks it."""
    helper = project.base / "bin/fusermount3"
    helper.write_text("#!/bin/sh\necho 'fusermount3: Operation not permitted' >&2; exit 1\n")
    helper.chmod(0o755)
    helper.with_name("fusermount").symlink_to(helper)  # what an older rclone calls


@pytest.fixture
def s3_for_pods(s3, tmp_path_factory):
    """The server's address for pods, which have no route out. Give it as `stores.s3.node_endpoint`."""
    path, port = tmp_path_factory.mktemp("relay") / "socket", s3.port
    in_cluster = [REPOSITORY / "tests/testbed/kube", "exec"]
    commands = (
        ["socat", f"UNIX-LISTEN:{path},fork", f"TCP:127.0.0.1:{port}"],
        [*in_cluster, "socat", f"TCP-LISTEN:{port},bind={_NODE_IP},reuseaddr,fork,backlog=128", f"UNIX-CONNECT:{path}"],
    )
    relays = [subprocess.Popen(command, start_new_session=True) for command in commands]
    try:
        probe = [*in_cluster, "socat", "/dev/null", f"TCP:{_NODE_IP}:{port}"]
        wait_until(lambda: path.exists() and subprocess.run(probe, capture_output=True).returncode == 0)
        yield f"http://{_NODE_IP}:{port}"
    finally:
        for relay in relays:
            os.killpg(relay.pid, signal.SIGKILL)
            relay.wait()
