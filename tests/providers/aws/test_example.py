"""examples/spot, as it is but for where AWS and the store are."""

import json
import runpy
import shutil

import pytest
from ruamel.yaml import YAML

from tests.harness import REPOSITORY, wait_until

EXAMPLE = REPOSITORY / "examples/spot"
BUCKET = "acme-spot-checkpoints"
ENVS = {"STEPS": "400", "SAVE_EVERY": "100", "RCLONE_S3_PROVIDER": "Minio"}
# The first two attempts hang in their second upload, so each is reclaimed with steps that only its disk has.
RCLONE = """\
#!/bin/bash
if [[ $* == *:s3:* && $SKYCTL_ATTEMPT == [12] ]]; then
  [[ ! -e /tmp/uploaded ]] || {{ : >/tmp/held; exec sleep 600; }}
  : >/tmp/uploaded
fi
exec {} "$@"
"""


def point_at_the_mocks(project, s3, cloud):
    from moto.iam.models import iam_backends

    settings = YAML(typ="safe").load(EXAMPLE / "skyctl.yaml")
    aws = settings["providers"]["aws"]
    iam_backends[cloud.account]["aws"].create_instance_profile(aws["instance_profile"], "/", [])
    cloud.serve(project)
    settings["providers"]["aws"] = cloud.settings(**aws)
    install = f"cat >~/bin/rclone <<'END'\n{RCLONE.format(s3.rclone)}END\nchmod +x ~/bin/rclone"
    settings["stores"]["s3"] |= {"endpoint": s3.endpoint, "install": install}
    # No metadata service stands behind the profile, so the script's rclone is given a key and told not to look.
    settings["defaults"] = {
        "envs": {"RCLONE_S3_ENDPOINT": s3.endpoint, "AWS_EC2_METADATA_DISABLED": "true"},
        "secrets": {name: {"env": name} for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")},
    }
    project.write("skyctl.yaml", json.dumps(settings))
    assert project.env["AWS_ENDPOINT_URL"] == cloud.endpoint


def trained_without_a_break(monkeypatch):
    for name, value in ENVS.items():
        monkeypatch.setenv(name, value)
    script = runpy.run_path(EXAMPLE / "src/train.py")
    state = script["untrained"]()
    losses = [script["train_one_step"](state) for _ in range(400)]
    assert losses[-1] < losses[0] / 10
    return state


def test_the_spot_example_resumes_after_two_preemptions_and_moves_region_once(project, s3, cloud, monkeypatch):
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True, ignore=lambda *_: ["state"])
    point_at_the_mocks(project, s3, cloud)
    driver = project.spawn("apply", "--yes", *(f"--env={name}={value}" for name, value in ENVS.items()))

    def held():
        assert driver.poll() is None, driver.communicate()
        return [each for each in cloud.instances("running") if (cloud.hosts.tmp(each.host) / "held").exists()]

    def saved():
        [text] = s3.objects(BUCKET).values()
        return json.loads(text)

    [first] = wait_until(held, timeout=150)
    assert saved()["step"] == 100
    cloud.reclaim(first)
    [second] = wait_until(held, timeout=150)
    assert saved()["step"] == 200  # from step 0, its one upload would have been step 100 again
    cloud.full.add("us-east-1")
    cloud.reclaim(second)
    said = driver.communicate(timeout=150)
    assert driver.returncode == 0, said

    log = [line.partition(",")[0] for line in project.run("logs", "train").stdout.splitlines()]
    assert log == ["starting from step 200", "saved step 300", "saved step 400"]
    unbroken = trained_without_a_break(monkeypatch)
    assert saved()["weights"] == [pytest.approx(neuron) for neuron in unbroken["weights"]]
    zones = [each.availability_zone for each in cloud.instances("terminated")]
    assert zones == ["us-east-1a", "us-east-1a", "us-west-2a"]
    assert {asked["IamInstanceProfile.Name"] for asked in cloud.launches} == {"skyctl-spot"}

    # Its rate lies between the two regions' spot prices only if both were counted.
    cost = project.json("cost")
    [row] = cost["by_resource"]
    assert (row["resource"], cost["hourly_cost"]) == ("job/train", 0)
    assert 0.15 < round(row["cost"] / row["hours"], 6) < 0.17
    assert cloud.leftovers() == []
    project.run("destroy", "--yes")
    assert not s3.exists(BUCKET)
