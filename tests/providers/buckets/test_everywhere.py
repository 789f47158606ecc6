"""Mounts with no FUSE and at absolute paths, for a user who is not root: in a pod, in a container and on a host."""

import json
import shutil

from tests.e2e.support import cluster, declare, job
from tests.harness import wait_until
from tests.providers.kubernetes.conftest import kube  # noqa: F401
from tests.providers.ssh.conftest import engine, lab  # noqa: F401
from tests.providers.ssh.lab import ON_LAB

# It writes a checkpoint, and ends once the test has seen that in the bucket and answered.
TRAIN = """
set -e
cat /data/settings.txt /etc/trainer.conf /opt/code/run.txt /mnt/s3/in/old >/checkpoints/model.tmp
id -u >>/checkpoints/model.tmp
mv /checkpoints/model.tmp /checkpoints/model
rm /checkpoints/old
until [ -e /checkpoints/answer ]; do sleep 0.2; done
cp /checkpoints/answer /checkpoints/last
"""


def train(project, s3, **keys):
    """Runs that, and gives the plan and the user that it ran as."""
    name, inputs = s3.bucket({"old": "stale"}), s3.bucket({"old": "input\n"})
    for file in ("settings.txt", "code/run.txt"):
        project.write(file, f"{file}\n")
    mounts = {"/data/settings.txt": "settings.txt", "/etc/trainer.conf": "settings.txt", "/opt/code": "code"}
    mounts |= {"/checkpoints": {"source": f"s3://{name}"}, "/mnt/s3/in": f"s3://{inputs}"}
    declare(project, job("train", TRAIN, file_mounts=mounts, **keys))
    driver = project.spawn("apply", "--yes")
    wait_until(lambda: "model" in s3.objects(name) or driver.poll() is not None)
    s3.client.put_object(Bucket=name, Key="answer", Body=b"42")
    plan, said = driver.communicate()
    assert driver.returncode == 0, said + project.run("logs", "train").stdout
    objects = s3.objects(name)
    *read, user = objects.pop("model").splitlines()
    assert (read, objects) == (
        ["settings.txt", "settings.txt", "code/run.txt", "input"],
        {"answer": "42", "last": "42"},
    )
    return plan, user


def test_in_an_unprivileged_pod(project, kube, s3, s3_for_pods):  # noqa: F811
    settings = json.loads((project.root / "skyctl.yaml").read_text())
    project.write("skyctl.yaml", json.dumps(settings | {"stores": {"s3": {"node_endpoint": s3_for_pods}}}))
    spec = {"securityContext": {"runAsNonRoot": True, "runAsUser": 1234}}
    spec["volumes"] = [{"name": "rclone", "hostPath": {"path": str(s3.rclone)}}]
    spec["containers"] = [{"volumeMounts": [{"name": "rclone", "mountPath": "/usr/bin/rclone"}]}]
    plan, user = train(project, s3, config={"kubernetes": {"pod_config": {"spec": spec}}})
    assert user == "1234" and "/checkpoints is copied down and written back, as a pod has no FUSE" in plan


def test_in_a_container(project, s3, lab, engine):  # noqa: F811
    shutil.copy(s3.rclone, lab.home(1) / "bin")
    options = ["--user 61001", "--volume /home/tester/bin/rclone:/usr/bin/rclone"]
    image = {"image_id": "docker:skyctl.test/base:1"}
    plan, user = train(project, s3, resources=ON_LAB | image, config={"docker": {"run_options": options}})
    assert user == "61001" and "/checkpoints is copied down and written back, as a container has no FUSE" in plan


def test_on_a_host(project, s3, lab):  # noqa: F811
    lab.up(1, project)
    shutil.copy(s3.rclone, lab.home(1) / "bin")
    plan, user = train(project, s3, resources=ON_LAB)
    assert user == "61001" and "/checkpoints is copied down and written back on ssh/lab/host1" in plan
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()


def test_tasks_on_one_machine_each_see_their_own_files_at_one_path(project):
    (shared := project.base / "shared").mkdir()
    (shared / "name").write_text("the machine's\n")
    for name in ("dev", "other", "guest"):
        project.write(f"{name}/name", f"{name}\n")
    read = f"cat {shared}/name >>@OUT@/"
    declare(
        project,
        cluster("dev", file_mounts={str(shared): "dev"}, config={"hooks": [{"run": f"{read}dev", "events": ["down"]}]}),
        job("other", f"{read}other", file_mounts={str(shared): "other"}),
        job("guest", f"{read}dev; {read.replace('/name', '-too/name')}guest", runs_on="cluster/dev")
        | {"file_mounts": {f"{shared}-too": "guest"}},
    )
    project.apply()
    assert project.run("exec", "dev", "--", f"cat {shared}/name").stdout == "dev\n"
    project.run("destroy", "--yes")
    assert [project.lines(name) for name in ("dev", "other", "guest")] == [["dev", "dev"], ["other"], ["guest"]]
    assert (shared / "name").read_text() == "the machine's\n"
