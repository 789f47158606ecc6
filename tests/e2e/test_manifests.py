"""What is typed in a manifest is what takes effect."""

import json

from tests.e2e.support import (
    applied,
    assert_nothing_is_left,
    cluster,
    declare,
    finish,
    job,
    note,
)


def test_protection_is_in_state_so_it_outlives_the_manifest(project):
    declare(project, cluster("dev", lifecycle={"prevent_destroy": True}), job("a"))
    project.apply()
    declare(project, job("a"))
    for command in ("apply", "destroy"):
        assert "prevent_destroy" in project.run(command, "--yes", code=1).stderr
    assert len(project.units()) == 1

    declare(project, cluster("dev"), job("a"))
    project.apply()
    project.run("destroy", "--yes")
    assert_nothing_is_left(project)


def test_env_values_reach_the_task_exactly_as_typed(project):
    plain = ["no", "on", "3.10", "010", "12:30", "1e-4", "1.0e-5"]
    quoted = ['it\'s "so"', "$HOME ${X} `id` $(id)", "back\\slash\\n", "two\nlines\n", "naïve 日本", "", "{{ x }} !"]
    envs = "".join(f"  V{index}: {text}\n" for index, text in enumerate([*plain, *map(json.dumps, quoted)]))
    values = " ".join(f'"$V{index}"' for index in range(len(plain + quoted)))
    project.env["SECRET"] = "".join(quoted)
    run = f"printf '%s\\0' {values} \"$SECRET\" >@OUT@/values"
    project.write("main.yaml", f"kind: Job\nname: a\nsecrets: {{SECRET: null}}\nenvs:\n{envs}run: |\n  {run}\n")
    project.apply()
    assert (project.out / "values").read_text().split("\0")[:-1] == [*plain, *quoted, "".join(quoted)]
    assert project.changes() == {}


def test_a_duplicate_key_or_name_is_an_error_with_its_place_and_nothing_is_applied(project):
    project.write("a.yaml", "kind: Job\nname: a\nrun: one\nrun: two\n")
    project.write("b.yaml", "kind: Job\nname: b\nrun: one\n---\nkind: Job\nname: b\nrun: two\n")
    stderr = project.apply(code=1).stderr
    assert "a.yaml:4" in stderr
    assert "b.yaml:6" in stderr or "b.yaml:5" in stderr
    assert not project.state.exists()


def test_long_names_with_one_prefix_give_short_and_distinct_units(project):
    declare(project, *(cluster("x" * 62 + last) for last in "ab"))
    nodes = [node["id"] for item in applied(project).values() for node in item["units"][0]["nodes"]]
    assert len(set(nodes)) == 2
    assert max(map(len, nodes)) <= 63


def test_a_target_does_not_start_a_dependent_that_the_next_plan_would_run_again(project):
    after = job("b", note("b"), depends_on=["job/a"])
    declare(project, job("a", "exit 1"), after)
    project.apply(code=1)
    declare(project, job("a"), after)
    project.apply("--target", "a")
    assert "job/a has changed" in project.status("b")["message"]
    project.apply()
    assert project.lines("b") == ["1"]


def test_what_could_never_start_or_never_stop_is_said_by_the_plan(project):
    project.fake_gpus("NVIDIA L4")
    box, gpu = cluster("c", resources={"accelerators": "L4"}), {"accelerators": "L4"}
    declare(project, box, job("a", resources=gpu, depends_on=["cluster/c"]))
    assert "use `runs_on: cluster/c`" in project.run("plan", code=1).stderr
    declare(project, box, job("a", resources=gpu))
    assert "job/a will wait" in project.run("plan").stderr
    declare(project, cluster("c", resources={"any_of": [{"cpus": 999}, {"cpus": 1, "autostop": 1}]}))
    assert "differ in `autostop`" in project.run("plan", code=1).stderr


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
