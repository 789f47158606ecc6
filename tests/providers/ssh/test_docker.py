"""Nodes that are containers. A stand-in plays the registry and the GPUs, and a real engine does the rest."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.e2e.support import applied, await_text, cluster, declare, job
from tests.harness import REPOSITORY, require, wait_until
from tests.providers.ssh.lab import ON_LAB

ON_GPU = ON_LAB | {"accelerators": "L4:1"}
IN_IMAGE = ON_LAB | {"image_id": "docker:skyctl.test/base:1"}
CLIENT = Path(os.environ.get("TESTBED_HOME", "/var/tmp/skyctl-testbed"), "docker/deb/usr/bin/docker")


def with_docker(lab, host):
    lab.install(host, "docker", Path(__file__).with_name("docker").read_text())
    return lab.home(host) / "docker"


def test_an_image_is_refused_without_docker_and_goes_to_the_host_that_has_it(project, lab):
    lab.up(2, project)
    login = {"SKYPILOT_DOCKER_SERVER": "registry.test", "SKYPILOT_DOCKER_USERNAME": "me"}
    keys = {"envs": login, "secrets": {"SKYPILOT_DOCKER_PASSWORD": None}, "num_nodes": 2}
    keys["config"] = {"docker": {"run_options": ["--ulimit nofile=9"]}}
    declare(project, job("a", 'echo "in $IMAGE"', resources=ON_GPU | {"image_id": "docker:team/tool:1"}, **keys))
    project.env["SKYPILOT_DOCKER_PASSWORD"] = "open sesame"
    for host in lab.hosts:
        lab.fake_gpus(host, 2)
    assert "has no Docker" in project.run("plan", code=1).stderr
    docker = with_docker(lab, 2)
    project.apply()
    assert project.run("logs", "a", "--node", "1").stdout == "in registry.test/team/tool:1\n"
    calls = (docker / "calls").read_text()
    assert "--gpus all" in calls and "--ulimit nofile=9" in calls and "sesame" not in calls
    assert (docker / "password").read_text() == "open sesame"
    assert list(docker.glob("skyctl-*")) == lab.units() == []


def test_a_job_can_be_cancelled_while_its_image_is_pulled(project, lab):
    lab.up(1, project)
    docker = with_docker(lab, 1)
    declare(project, job("a", resources=ON_LAB | {"image_id": "docker:slow"}))
    driver = project.spawn("apply", "--yes")
    await_text(driver.stderr, "pulling the image slow")
    project.run("cancel", "a")
    driver.communicate()
    assert project.status("job/a")["status"] == "CANCELLED"
    assert (docker / "calls").read_text().count("pull ") == 1
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()


def test_a_pull_is_tried_again_only_for_an_error_that_may_pass(project, lab):
    lab.up(1, project)
    docker = with_docker(lab, 1)
    declare(project, *(job(name, resources=ON_LAB | {"image_id": f"docker:{name}"}) for name in ("missing", "flaky")))
    found = applied(project, code=1)
    assert (found["job/missing"]["status"], found["job/flaky"]["status"]) == ("FAILED_SETUP", "SUCCEEDED")
    assert "host1: the image missing could not be pulled: pull access denied" in found["job/missing"]["message"]
    pulls = [call.split()[-1] for call in (docker / "calls").read_text().splitlines() if call.startswith("pull")]
    assert sorted(pulls) == ["flaky", "flaky", "missing"]
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()


@pytest.fixture
def engine(project, lab):
    """Runs Docker's client against a real engine, which is that of the only host."""
    require(CLIENT.exists(), "needs `tests/testbed/docker install`")
    lab.up(1, project)
    folder = tempfile.mkdtemp()  # short, as it holds a socket

    def testbed(*args):
        env = os.environ | {"TESTBED_DOCKER_RUN": f"{folder}/run"}
        subprocess.run([REPOSITORY / "tests/testbed/docker", *args], env=env, check=True, stdout=subprocess.DEVNULL)

    def client(*args):
        command = [CLIENT, "--host", f"unix://{folder}/run/socket", *args]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()

    try:
        testbed("up")
        testbed("share", lab.home(1).parent)
        yield client
    finally:
        testbed("down")
        shutil.rmtree(folder)


def written(lab, name):
    return [line for file in lab.home(1).glob(f".skyctl-nodes/*/*/node-0/{name}") for line in file.read_text().split()]


@pytest.mark.parametrize(("mishap", "disk"), [("kill", "old"), ("restart", "old"), ("rm --force", "new")])
def test_a_cluster_keeps_its_home_whatever_befalls_its_container(project, lab, engine, mishap, disk):
    def befall():
        engine(*mishap.split(), *engine("ps", "--quiet"))

    setup = "[ -e /opt/mine ] && echo old >>~/setups || echo new >>~/setups; touch /opt/mine"
    run = "pkill sleep; kill -9 1; echo ran >>~/runs; sleep 600"  # a task cannot end its container
    declare(project, cluster("dev", setup=setup, run=run, resources=IN_IMAGE))
    project.apply()
    wait_until(lambda: written(lab, "runs"))
    assert project.changes() == {}
    befall()
    assert applied(project)["cluster/dev"]["status"] == "UP"
    wait_until(lambda: len(written(lab, "runs")) == 2)
    assert written(lab, "setups") == ["new", disk]

    project.run("stop", "dev")
    befall()
    project.run("start", "dev")
    assert project.run("exec", "dev", "--", "ls /opt/mine").stdout == "/opt/mine\n"

    befall()
    project.run("destroy", "--yes")
    assert engine("ps", "--all", "--quiet") == []
    lab.assert_nothing_is_left()


def test_a_job_keeps_its_result_and_its_log_when_its_container_has_gone(project, lab, engine):
    declare(
        project,
        *(
            job(name, "until [ -e ~/go ]; do sleep 0.1; done; echo attempt $SKYCTL_ATTEMPT; exit 7", resources=IN_IMAGE)
            for name in "ab"
        ),
    )
    project.apply("--detach")
    for home in lab.home(1).glob(".skyctl-nodes/*/*/node-0"):
        (home / "go").touch()
    wait_until(lambda: len(written(lab, ".skyctl/halted")) == 2)
    for container, mishap in zip(engine("ps", "--quiet"), (["kill"], ["rm", "--force"]), strict=True):
        engine(*mishap, container)
    for address, found in applied(project, code=1).items():
        assert (found["status"], found["message"]) == ("FAILED", "run exited with code 7")
        assert project.run("logs", address, code=None).stdout == "attempt 1\n"
    assert engine("ps", "--all", "--quiet") == lab.units() == []


def test_a_delete_lets_a_container_save_and_spares_what_is_mounted_in_it(project, lab, engine):
    (shared := lab.home(1) / "shared").mkdir()
    run = "trap 'sleep 1; echo saved >/shared/file; exit' TERM; echo up >~/up; while :; do sleep 1; done"
    config = {"docker": {"run_options": ["--volume /home/tester/shared:/shared"]}}
    bad = {"docker": {"run_options": ["--no-such-flag"]}}
    dev = cluster("dev", setup=f"({run}) &", resources=IN_IMAGE, config=config)
    declare(project, dev, job("bad", resources=IN_IMAGE, config=bad))
    found = applied(project, code=1)["job/bad"]
    assert found["status"] == "FAILED_SETUP" and "unknown flag: --no-such-flag" in found["message"]
    wait_until(lambda: written(lab, "up"))
    project.run("destroy", "--yes")
    assert (shared / "file").read_text() == "saved\n"
    lab.assert_nothing_is_left()
