"""Nodes that are containers, on a real engine with a real registry. Only the GPUs are fakes."""

import pytest

from tests.e2e.support import applied, await_text, cluster, declare, files_holding, finish, job
from tests.harness import wait_until
from tests.providers.ssh.engine import IMAGE, REGISTRY
from tests.providers.ssh.lab import ON_LAB

IN_IMAGE = ON_LAB | {"image_id": IMAGE}


def private(name, image, user="me", run="true", **keys):
    """A Job whose image is in the private registry, which its name does not say."""
    envs = {"SKYPILOT_DOCKER_SERVER": REGISTRY, "SKYPILOT_DOCKER_USERNAME": user}
    resources = ON_LAB | {"image_id": f"docker:{image}"} | keys.pop("resources", {})
    return job(name, run, envs=envs, secrets={"SKYPILOT_DOCKER_PASSWORD": None}, resources=resources, **keys)


def test_an_image_is_refused_without_docker_and_goes_to_the_host_that_has_it(project, lab):
    lab.up(2, project)
    keys = {"num_nodes": 2, "resources": {"accelerators": "L4:1"}}
    keys["config"] = {"docker": {"run_options": ["--ulimit nofile=999"]}}
    declare(
        project,
        private(
            "a", "small:1", run="ls /.dockerenv; ulimit -n; grep -z ^NVIDIA_V /proc/1/environ | tr -d '\\0'", **keys
        ),
    )
    project.env["SKYPILOT_DOCKER_PASSWORD"] = "open sesame"
    for host in lab.hosts:
        lab.fake_gpus(host, 2)
    assert "has no Docker" in project.run("plan", code=1).stderr
    engine = lab.docker(2)
    engine.registry("me", "open sesame")
    # Docker would keep a login in the password store, if it found one.
    for name in ("pass", "docker-credential-pass"):
        lab.install(2, name, "#!/bin/sh\ncat >>/tmp/store\n")
    project.apply()
    assert project.run("logs", "a", "--node", "1").stdout.split() == [
        "/.dockerenv",
        "999",
        "NVIDIA_VISIBLE_DEVICES=all",
    ]
    assert REGISTRY not in (lab.home(2) / ".docker/config.json").read_text()
    assert files_holding("open sesame", lab.home(2), lab.tmp(2)) == []
    assert engine("ps", "--all", "--quiet") == lab.units() == []


def test_what_a_registry_refuses_fails_the_setup_and_is_not_asked_again(project, lab):
    lab.up(1, project)
    engine = lab.docker(1)
    engine.registry("me", "open sesame")
    project.env["SKYPILOT_DOCKER_PASSWORD"] = "open sesame"
    declare(
        project,
        private("wrong", "small:1", user="you"),
        private("missing", "missing"),
        job("anonymous", resources=IN_IMAGE),
    )
    found = applied(project, code=1)
    assert {each["status"] for each in found.values()} == {"FAILED_SETUP"}
    assert f"host1: the login to {REGISTRY} failed" in found["job/wrong"]["message"]
    assert f"the image {REGISTRY}/missing could not be pulled" in found["job/missing"]["message"]
    assert "manifest unknown" in found["job/missing"]["message"]
    assert "no basic auth credentials" in found["job/anonymous"]["message"]
    asked = engine.registry_log.read_text()
    assert (asked.count('error authenticating user \\"you'), asked.count('"GET /v2/missing/manifests')) == (1, 1)
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()


def test_a_pull_outlasts_a_registry_that_is_down_and_can_be_cancelled(project, lab):
    lab.up(1, project)
    engine = lab.docker(1)
    declare(project, job("a", resources=IN_IMAGE))
    driver = project.spawn("apply", "--yes")
    wait_until(lambda: "connection refused" in engine.log.read_text())
    engine.registry()
    finish(driver)

    engine.freeze_registry()
    declare(project, job("b", resources=ON_LAB | {"image_id": f"docker:{REGISTRY}/slow"}))
    driver = project.spawn("apply", "--yes")
    await_text(driver.stderr, f"pulling the image {REGISTRY}/slow")
    wait_until(lambda: [process.name() for process in lab.processes() if "pull" in process.cmdline()] == ["docker"])
    project.run("cancel", "b")
    driver.communicate()
    assert project.status("job/b")["status"] == "CANCELLED"
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()


@pytest.fixture
def engine(project, lab):
    lab.up(1, project)
    made = lab.docker(1)
    made.registry()
    return made


def written(lab, name):
    return [line for file in lab.home(1).glob(f".skyctl-nodes/*/*/node-0/{name}") for line in file.read_text().split()]


@pytest.mark.parametrize(("mishap", "disk"), [("kill", "old"), ("restart", "old"), ("rm --force", "new")])
def test_a_cluster_keeps_its_home_whatever_befalls_its_container(project, lab, engine, mishap, disk):
    def befall():
        engine(*mishap.split(), *engine("ps", "--all", "--quiet"))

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
    engine("start", *engine("ps", "--all", "--quiet"))
    befall()
    project.run("start", "dev")
    assert project.run("exec", "dev", "--", "ls /opt/mine").stdout == "/opt/mine\n"

    befall()
    project.run("destroy", "--yes")
    assert engine("ps", "--all", "--quiet") == []
    lab.assert_nothing_is_left()


def test_a_stopped_cluster_has_no_container_running_and_keeps_its_files(project, lab, engine):
    def start():
        project.run("start", "dev")
        assert project.run("exec", "dev", "--", "cat /opt/setups").stdout == "once\n"

    dev = cluster("dev", setup="echo once | tee -a /opt/setups", resources=IN_IMAGE)
    declare(project, dev)
    project.apply()
    project.run("stop", "dev")
    assert engine("ps", "--quiet") == []
    assert (project.changes(), project.run("logs", "dev").stdout) == ({}, "once\n")
    start()

    declare(project, dev | {"resources": IN_IMAGE | {"autostop": 0}})
    project.apply("--detach")
    wait_until(lambda: not engine("ps", "--quiet"))  # with no driver
    assert applied(project)["cluster/dev"]["status"] == "STOPPED"
    project.state.unlink()
    project.run("state", "recover", "--yes")
    assert engine("ps", "--quiet") == []
    declare(project, dev)
    project.apply()
    start()

    project.run("stop", "dev")
    engine.freeze_registry()
    engine("system", "prune", "--all", "--force")
    project.run("destroy", "--yes")
    assert engine("images", "--all", "--quiet") == []
    lab.assert_nothing_is_left()


def test_a_job_whose_container_is_killed_starts_again_in_a_new_one(project, lab, engine):
    declare(project, job("a", "echo up >~/up; [ $SKYCTL_ATTEMPT = 2 ] || sleep 600", resources=IN_IMAGE))
    driver = project.spawn("apply", "--yes")
    wait_until(lambda: written(lab, "up"))
    engine("kill", *engine("ps", "--quiet"))
    assert "its container was stopped" in finish(driver)
    assert [run["status"] for run in project.status("job/a")["runs"]] == ["LOST", "SUCCEEDED"]
    assert engine("ps", "--all", "--quiet") == lab.units() == []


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
