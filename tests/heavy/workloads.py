"""Real two-node workloads from SkyPilot files, on nodes that have no route out and none of their tools.

`make heavy` runs these. The file's name keeps them out of every other run.
"""

import io
import json
import secrets
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness import REPOSITORY, free_port
from tests.heavy.index import FOLDER
from tests.providers.kubernetes.conftest import kube as kube
from tests.providers.ssh.conftest import lab as lab

pytestmark = pytest.mark.timeout(1800)

TESTBED = REPOSITORY / "tests/testbed"
HERE = "198.18.77.1"  # this machine, on the LAN
BARE = "skyctl.test/bare:1"


def bed(script, *args):
    return subprocess.run([TESTBED / script, *args], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture
def serve():
    """Brings up the LAN. Calling it starts a server, for as long as the test lasts."""
    with ExitStack() as stack:

        def start(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).terminate)

        bed("lan", "up")
        stack.callback(bed, "lan", "down")
        yield start


@pytest.fixture
def index(serve):
    port = free_port(HERE)
    serve(sys.executable, "-m", "http.server", "--bind", HERE, "--directory", FOLDER, str(port))
    return f"http://{HERE}:{port}"


@pytest.fixture(params=["kubernetes", "ssh", "docker"])
def launch(request, project, serve, monkeypatch):
    """Runs a file of `tasks` to its end with these envs, and gives the head's log."""
    shutil.copytree(Path(__file__).with_name("tasks"), project.root, dirs_exist_ok=True)
    if request.param == "kubernetes":
        kube = request.getfixturevalue("kube")
        kube.configure(image=BARE)
        bed("kube", "load", bed("kube", "bare"))
        bed("lan", "join", "2", TESTBED / "kube", "exec")
        bed("lan", "route", "10.244.0.0/24", "2")
    else:
        monkeypatch.setenv("TESTBED_SSH_LAN", "1")
        lab = request.getfixturevalue("lab")
        lab.up(2, project)
        for host in lab.hosts if request.param == "docker" else ():
            lab.docker(host).load(bed("kube", "bare"))

    def run(name, **envs):
        file = project.root / f"{name}.yaml"
        if request.param == "docker":
            file.write_text(file.read_text().replace("resources:\n", f"resources:\n  image_id: docker:{BARE}\n"))
        options = [f"--env={key}={value}" for key, value in envs.items()]
        driver = project.spawn("run", file.name, "--yes", "--timeout=20m", *options, stdout=None, stderr=None)
        code = driver.wait()
        logs = [project.run("logs", name, "--node", node, code=None).stdout for node in "01"]
        print(*logs, sep="\n---- node 1 ----\n")
        assert code == 0
        found = project.status(f"job/{name}")
        assert [each["status"] for each in (found, *found["runs"])] == ["SUCCEEDED", "SUCCEEDED"]
        assert not (kube.pods() if request.param == "kubernetes" else lab.units())
        return logs[0]

    return run


def test_torchrun_in_a_conda_environment_writes_checkpoints_to_a_bucket(project, s3, serve, index, launch):
    serve("socat", f"TCP-LISTEN:{s3.port},bind={HERE},reuseaddr,fork", f"TCP:127.0.0.1:{s3.port}")
    project.env["AWS_ENDPOINT_URL_S3"] = f"http://{HERE}:{s3.port}"
    bucket = s3.bucket()
    pip = {"PIP_INDEX_URL": f"{index}/simple", "PIP_TRUSTED_HOST": HERE}
    launch("torchrun", BUCKET=bucket, CONDA_CHANNEL_ALIAS=f"{index}/conda", **pip)
    keys = [item["Key"] for item in s3.client.list_objects_v2(Bucket=bucket)["Contents"]]
    assert keys == ["rank-0.json", "rank-1.json", "step-20.pt", "step-40.pt", "step-60.pt"]
    for key in keys:
        data = s3.client.get_object(Bucket=bucket, Key=key)["Body"].read()
        if key.endswith(".json"):
            assert json.loads(data) == [2, -3, 1]
        else:
            assert len(data) > 16e6 and zipfile.ZipFile(io.BytesIO(data)).testzip() is None


def test_mpirun_starts_a_process_on_the_other_node(index, launch):
    assert "sum 3 from 2 hosts\n" in launch("mpirun", CONDA_CHANNEL_ALIAS=f"{index}/conda")


def test_ray_in_a_uv_environment_runs_actors_on_both_nodes(project, index, launch):
    project.env["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    assert "sum 25 from 2 hosts\n" in launch("ray", UV_DEFAULT_INDEX=f"{index}/simple")
