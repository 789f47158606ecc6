import json
import re

import pytest

from skyctl.spec.values import NAME_LENGTH
from tests.harness import wait_until


def test_a_one_off_outlives_apply_until_it_is_taken_down(project):
    project.write("a.yaml", "kind: Job\nname: a\nrun: 'true'")
    project.write("sky/data.txt", "from the workdir\n")
    project.write("sky/task.yaml", "workdir: .\nenvs: {B: no}\nrun: echo $A $B $(cat data.txt) >> @OUT@/ran")
    project.run("run", "task.yaml", "--name", "once", "--env", "A=added", "--yes", cwd=project.root / "sky")
    assert project.lines("ran") == ["added False from the workdir"]

    project.apply()
    assert project.status("job/once")["status"] == "SUCCEEDED"
    assert "is no one-off" in project.run("down", "job/a", "--yes", code=1).stderr
    project.run("down", "job/once", "--yes")
    assert [item["address"] for item in project.json("status")["resources"]] == ["job/a"]


def test_gpus_replace_the_files_own(project):
    project.fake_gpus("NVIDIA L4")
    project.write("task.yaml", "resources: {accelerators: [A100:8, H100]}\nrun: echo $CUDA_VISIBLE_DEVICES > @OUT@/ran")
    project.run("run", "task.yaml", "--gpus", "L4", "--yes")
    assert len(project.lines("ran")[0].split(",")) == 1


def test_a_pipeline_goes_by_its_own_name(project):
    project.write("sky/steps.yaml", "name: steps\n---\nname: first\nrun: 'true'\n---\nname: second\nrun: 'true'\n")
    project.write("a.yaml", "kind: Job\nname: nightly\ntask: sky/steps.yaml\n")
    project.write("b.yaml", "kind: Job\nname: nightly-alike\nrun: 'true'\n")
    assert list(project.changes("--target", "nightly")) == ["job/nightly-first", "job/nightly-second"]

    project.run("run", "sky/steps.yaml", "--yes")
    assert list(project.changes("--destroy", "--target", "job/steps")) == ["job/first", "job/second"]
    assert "- job/first will be deleted\n" in project.run("down", "steps", "--yes").stdout
    assert project.json("status")["resources"] == []


HELD = "envs: {LR: null}\nrun: echo LR=$LR; until [ -e @OUT@/go ]; do sleep 0.1; done\n"


def statuses(project):
    return {item["address"]: item["status"] for item in project.json("status")["resources"]}


def planned(project, *args, **options):
    return [change["address"] for change in project.json("run", *args, "--yes", "--detach", **options)["changes"]]


def test_running_a_file_again_leaves_the_first_run_and_its_log(project):
    project.write("exp.yaml", HELD)
    project.run("run", "exp.yaml", "--yes", "--detach", "--env", "LR=2")
    assert "needs a value for LR" in project.run("run", "exp.yaml", "--yes", code=1).stderr
    racing = [project.spawn("run", "exp.yaml", "--yes", "--detach", "--env", f"LR={rate}") for rate in (3, 4, 5)]
    got = [re.search(r"Submitted (job/exp-\d)\.", process.communicate(timeout=240)[1])[1] for process in racing]
    assert statuses(project) == dict.fromkeys(["job/exp", "job/exp-2", "job/exp-3", "job/exp-4"], "RUNNING")
    (project.out / "go").touch()
    for rate, address in enumerate(["job/exp", *got], 2):
        assert f"LR={rate}" in project.run("logs", "-f", address).stdout


def test_an_explicit_name_that_is_in_use_takes_replace(project):
    project.write("exp.yaml", "envs: {LR: null}\nrun: echo $LR >> @OUT@/ran\n")
    run = ("run", "exp.yaml", "--yes", "--name", "mine", "--env")
    project.run(*run, "LR=1")
    assert "--replace" in project.run(*run, "LR=2", code=1).stderr
    project.run(*run, "LR=3", "--replace")
    assert (project.lines("ran"), statuses(project)) == (["1", "3"], {"job/mine": "SUCCEEDED"})


@pytest.mark.parametrize("execution", ["serial", "parallel"])
def test_a_pipeline_or_a_group_that_is_run_again_is_a_whole_of_its_own(project, execution):
    tasks = "".join(f"---\nname: {name}\nrun: echo {name} >> @OUT@/ran\n" for name in "ab")
    project.write("steps.yaml", f"name: steps\nexecution: {execution}\n{tasks}")
    for _ in range(2):
        project.run("run", "steps.yaml", "--yes")
    assert sorted(project.lines("ran")) == ["a", "a", "b", "b"]
    project.run("down", "steps", "--yes")
    assert statuses(project) == {"job/a-2": "SUCCEEDED", "job/b-2": "SUCCEEDED"}
    assert list(project.changes("--destroy", "--target", "steps-2")) == ["job/a-2", "job/b-2"]


def test_a_files_job_runs_on_the_cluster_that_came_with_it(project):
    job = "kind: Job\nname: work\nruns_on: cluster/box\nrun: echo $SKYPILOT_CLUSTER_INFO >> @OUT@/ran\n"
    (file := project.base / "both.yaml").write_text(
        f"kind: Cluster\nname: box\n---\n{job}".replace("@OUT@", str(project.out))
    )
    for _ in range(2):
        project.run("run", file, "--yes")
    assert [json.loads(line)["cluster_name"] for line in project.lines("ran")] == ["box", "box-2"]


def test_a_default_name_leaves_a_manifests_name_to_it(project):
    project.write("a.yaml", "kind: Cluster\nname: dev\n")
    project.apply()
    project.write("sky/task.yaml", "name: dev\nrun: 'true'\n")
    assert planned(project, "sky/task.yaml") == ["job/dev-2"]
    project.write("sky/task.yaml", f"name: {'x' * NAME_LENGTH}\nrun: 'true'\n")
    assert all(len(planned(project, "sky/task.yaml")[0]) <= len("job/") + NAME_LENGTH for _ in range(2))
    assert len(statuses(project)) == 4


def test_down_does_not_take_another_persons_one_off_with_it(project):
    alice, bob = {"LOGNAME": "alice"}, {"LOGNAME": "bob"}
    (file := project.base / "one.yaml").write_text("kind: Cluster\nname: box\n")
    project.run("run", file, "--yes", env=alice)
    file.write_text("kind: Job\nname: work\nruns_on: cluster/box\nrun: 'true'\n")
    project.run("run", file, "--yes", env=bob)
    assert "job/work, which bob@" in project.run("down", "box", "--yes", env=alice, code=1).stderr
    assert "cluster/box, which alice@" in project.run("down", "box", "--yes", env=bob, code=1).stderr
    project.run("down", "box", "--yes", "--force", env=alice)
    assert statuses(project) == {}


def test_apply_neither_waits_for_a_later_one_off_nor_fails_with_it(project):
    project.write("a.yaml", "kind: Job\nname: a\nrun: echo >> @OUT@/ran; until [ -e @OUT@/a ]; do sleep 0.1; done\n")
    apply = project.spawn("apply", "--yes")
    wait_until(lambda: project.lines("ran"), 90)
    project.write("bad.yaml", "run: exit 3\n")
    project.run("run", "bad.yaml", "--yes", code=1)
    project.write("exp.yaml", HELD)
    project.run("run", "exp.yaml", "--yes", "--detach", "--env", "LR=1")
    (project.out / "a").touch()
    assert apply.wait(120) == 0
    assert statuses(project) == {"job/a": "SUCCEEDED", "job/bad": "FAILED", "job/exp": "RUNNING"}


def test_a_one_off_does_not_make_a_saved_plan_stale(project):
    project.write("a.yaml", "kind: Job\nname: a\nrun: 'true'\n")
    project.write("exp.yaml", "run: 'true'\n")
    project.run("plan", "--out", saved := project.base / "saved.plan")
    project.run("run", "exp.yaml", "--yes")
    project.run("apply", saved)
    assert statuses(project) == {"job/a": "SUCCEEDED", "job/exp": "SUCCEEDED"}
    assert "is stale" in project.run("apply", saved, code=1).stderr


def test_a_one_off_makes_way_for_a_manifest_that_wants_its_name(project):
    first = (
        "name: train\nsecrets: {KEY: null}\nrun: echo one-off >> @OUT@/ran; until [ -e @OUT@/go ]; do sleep 0.1; done"
    )
    second = "name: after\nsecrets: {KEY: null}\nrun: echo $KEY >> @OUT@/ran"
    project.write("steps.yaml", f"name: steps\n---\n{first}\n---\n{second}\n")
    run = project.spawn("run", "steps.yaml", "--yes", env={"KEY": "sealed"})
    wait_until(lambda: project.lines("ran"), 90)
    project.write("a.yaml", "kind: Job\nname: train\nrun: echo manifest >> @OUT@/ran; exit 3\n")
    assert project.changes() == {"job/train-2": "move", "job/after": "update", "job/train": "create"}
    project.apply(code=1)
    (project.out / "go").touch()
    _, said = run.communicate(timeout=120)
    assert run.returncode == 0 and "job/train is now job/train-2" in said and "Done: 2 SUCCEEDED" in said
    assert (project.lines("ran"), project.changes()) == (["one-off", "manifest", "sealed"], {})
    assert statuses(project) == {"job/train": "FAILED", "job/train-2": "SUCCEEDED", "job/after": "SUCCEEDED"}


def test_a_one_off_waits_for_what_it_depends_on(project):
    project.write("a.yaml", "kind: Job\nname: a\nrun: until [ -e @OUT@/go ]; do sleep 0.1; done\n")
    project.apply("--detach")
    (file := project.base / "b.yaml").write_text("kind: Job\nname: b\ndepends_on: job/a\nrun: 'true'\n")
    run = project.spawn("run", file, "--yes")
    wait_until(lambda: "job/b" in statuses(project) and project.status("b")["message"], 90)
    (project.out / "go").touch()
    assert (run.wait(120), statuses(project)["job/b"]) == (0, "SUCCEEDED")
