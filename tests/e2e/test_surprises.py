"""Where two features meet, and a user would not think to look."""

import json
import sqlite3
import subprocess
import zlib
from contextlib import closing

import psutil

from tests.e2e.support import cluster, declare, finish, job, note
from tests.harness import wait_until


def stored(project):
    with closing(sqlite3.connect(project.state)) as db:
        return b"".join(
            zlib.decompress(data) for (data,) in db.execute("SELECT data FROM blob UNION ALL SELECT data FROM log")
        )


def test_no_snapshot_holds_another_manifests_secret(project):
    project.write("token.txt", "marker-in-a-file")
    project.write("code.py", "the code")
    owner = job("owner", secrets={"A": {"file": "token.txt"}, "B": "marker-inline"})
    neighbours = [job("here", workdir="."), job("from-git", workdir={"url": "."})]
    declare(project, owner, *neighbours)
    for step in (
        "init -q",
        "add .",
        "-c user.name=t -c user.email=t@example.invalid -c commit.gpgsign=false commit -qm x",
    ):
        subprocess.run(["git", *step.split()], cwd=project.root, check=True)
    (one_off := project.base / "one.yaml").write_text("workdir: .\nrun: ls\n")
    project.run("run", one_off, "--yes")
    project.apply()
    declare(project, *neighbours)
    assert project.changes() == {"job/owner": "delete"}
    project.apply()
    assert project.changes() == {}
    assert b"the code" in stored(project)
    assert b"marker" not in stored(project)


def test_a_target_does_not_start_a_dependent_that_the_next_plan_would_run_again(project):
    after = job("b", note("b"), depends_on=["job/a"])
    declare(project, job("a", "exit 1"), after)
    project.apply(code=1)
    declare(project, job("a"), after)
    project.apply("--target", "a")
    assert "job/a has changed" in project.status("b")["message"]
    project.apply()
    assert project.lines("b") == ["1"]


def test_a_retry_uses_a_corrected_token(project):
    declare(project, job("a", "[[ $TOKEN == right ]]", secrets={"TOKEN": None}))
    project.apply(env={"TOKEN": "wrong"}, code=1)
    project.run("retry", "a", env={"TOKEN": "right"})
    assert project.changes(env={"TOKEN": "right"}) == {}


def test_an_update_in_place_ends_what_the_last_one_left_in_the_background(project):
    for number in (1, 2):
        declare(project, cluster("c", setup=f"nohup sleep 600{number} >/dev/null 2>&1 &\n" + note("pids", "$!")))
        said = project.apply().stdout
    first, second = map(int, project.lines("pids"))
    assert "left in the background" in said
    wait_until(lambda: not psutil.pid_exists(first))
    assert psutil.pid_exists(second)


def test_a_cluster_keeps_its_disk_while_its_nodes_still_suit(project):
    declare(project, cluster("c", resources={"cpus": 1}))
    project.apply()
    for resources, action in [
        ({"cpus": 1, "infra": "local"}, "update"),
        ({"any_of": [{"cpus": 1}, {"cpus": 0.5}]}, "update"),
        ({"cpus": 0.5}, "update"),
    ]:
        declare(project, cluster("c", resources=resources))
        [change] = project.json("plan")["changes"]
        assert (change["action"], len(change["diff"])) == (action, 1)


def test_what_could_never_start_or_never_stop_is_said_by_the_plan(project):
    project.fake_gpus("NVIDIA L4")
    box, gpu = cluster("c", resources={"accelerators": "L4"}), {"accelerators": "L4"}
    declare(project, box, job("a", resources=gpu, depends_on=["cluster/c"]))
    assert "use `runs_on: cluster/c`" in project.run("plan", code=1).stderr
    declare(project, box, job("a", resources=gpu))
    assert "job/a will wait" in project.run("plan").stderr
    declare(project, cluster("c", resources={"any_of": [{"cpus": 999}, {"cpus": 1, "autostop": 1}]}))
    assert "differ in `autostop`" in project.run("plan", code=1).stderr


def test_files_that_would_not_do_what_they_seem_to_are_pointed_out(project):
    project.write("src/a.py", "")
    (project.root / "src/data").symlink_to("../data")
    declare(project, job("a", workdir="src", lifecycle={"triggers": ["src/*.py"]}, envs={"SKYPILOT_TASK_ID": "x"}))
    warnings = " ".join(project.json("plan")["warnings"])
    assert all(text in warnings for text in ("no file matches", "the link data", "`SKYPILOT_TASK_ID` is not honoured"))
    with (project.base / "huge").open("wb") as huge:
        huge.truncate(1 << 30)
    declare(project, job("a", file_mounts={"$HOME/huge": huge.name}))
    assert "over the limit" in project.run("plan", code=1).stderr
    declare(project, job("a", workdir="src", lifecycle={"triggers": ["!"]}))
    assert "is not a pattern" in project.run("validate", code=1).stderr


def test_one_offs_can_start_at_once_and_cannot_take_what_a_manifest_owns(project):
    declare(project, cluster("prod"))
    project.apply()
    (file := project.base / "one.yaml").write_text(json.dumps({"run": f"echo x >>{project.out}/ran"}))
    for process in [project.spawn("run", file, "--name", f"t{number}", "--yes") for number in range(7)]:
        finish(process)
    assert len(project.lines("ran")) == 7
    file.write_text(json.dumps(cluster("mine", lifecycle={"renamed_from": "cluster/prod"})))
    assert "cluster/prod belongs to a manifest" in project.run("run", file, "--yes", code=1).stderr


def test_a_workspace_that_was_removed_is_reported_and_can_be_destroyed(project):
    project.write("skyctl.yaml", "project: test\nworkspaces: {prod: {}}\n")
    declare(project, cluster("c"))
    project.run("-w", "prod", "apply", "--yes")
    project.write("skyctl.yaml", "project: test\n")
    assert "skyctl -w prod destroy" in project.run("plan").stderr
    assert "has no workspace" in project.run("-w", "prod", "apply", "--yes", code=1).stderr
    project.run("-w", "prod", "destroy", "--yes")
    assert project.units() == []


def test_a_rendered_file_can_take_its_place_and_a_pipeline_can_be_renamed(project):
    project.write("jobs/src/f", "")
    file = project.write("jobs/a.yaml", "kind: Job\nname: a\nworkdir: src\nrun: ls f\n")
    project.write("steps.yaml", "name: one\nrun: 'true'\n---\nname: two\nrun: 'true'\n")
    declare(project, {"kind": "Job", "name": "old", "task": "steps.yaml"})
    project.apply()
    file.write_text(project.run("render", file).stdout)
    declare(project, {"kind": "Job", "name": "new", "task": "steps.yaml", "lifecycle": {"renamed_from": "job/old"}})
    assert project.changes() == {"job/new-one": "move", "job/new-two": "move"}


def test_a_job_on_a_cluster_hides_its_secrets_and_leaves_no_credentials_or_stale_files(project):
    for name in ("own", "shared"):
        (project.base / name).write_text(name)
    project.write("cfg/old", "")
    project.write("cfg/new", "")
    project.env["TOKEN"] = "marker-of-the-cluster"
    shared = {"~/.shared": str(project.base / "shared")}
    box = cluster("c", secrets={"TOKEN": None}, file_mounts=shared, setup='echo "T=$TOKEN" >>~/.bashrc')
    mounts = shared | {"~/.own": str(project.base / "own"), "~/cfg": "cfg"}
    declare(project, box, job("a", "echo $T $(ls ~/cfg) $(cat ~/.own)", runs_on="cluster/c", file_mounts=mounts))
    project.apply()
    (project.root / "cfg/old").unlink()
    project.apply()
    assert project.run("logs", "a").stdout == "*** new own\n"
    assert project.run("exec", "c", "--", "cat ~/.shared; [[ ! -e ~/.own ]]").stdout == "shared"
