"""init, validate, render, graph and schema, through the real command."""

import json

import pytest
from ruamel.yaml import YAML

from tests.harness import REPOSITORY

pytestmark = pytest.mark.real_start


def test_init_makes_a_project_that_plans_and_that_editors_can_check(project):
    fresh = project.base / "my project"
    project.run("init", fresh)
    assert project.changes(cwd=fresh) == {"job/hello": "create"}
    assert (fresh / ".gitignore").read_text() == "/state/skyctl.db*\n"
    for name in ("skyctl.yaml", "hello.yaml"):
        schema = (fresh / name).read_text().splitlines()[0].partition("$schema=")[2]
        assert "$defs" in json.loads((fresh / schema).read_text())
    assert "exists" in project.run("init", fresh, code=1).stderr


def test_init_from_wraps_skypilot_files_once_and_lists_what_is_undecided(project):
    project.write("a/train.yaml", "workdir: src\nenvs: {TOKEN: }\nresources: {cloud: vast}\nrun: python x.py")
    project.write("a/src/x.py", "")
    project.write("b/train.yaml", "name: p\n---\nrun: a\n---\nrun: b")
    project.write("serve.yaml", "service: {replicas: 2}\nrun: serve")
    project.write("twice.yaml", "run: a\nrun: b")
    project.write("hparams.yaml", "lr: 0.1\nrun: 3")
    broken = project.write("broken.yaml", "run: [")
    said = project.run("init", "--from", ".").stdout
    for part in ("needs a value for TOKEN", "provider `vast`", "duplicate key", "broken.yaml"):
        assert part in said
    assert "cannot run" not in said
    assert "Wrote" not in project.run("init", "--from", ".").stdout
    broken.unlink()
    found = {form["name"]: form for form in project.json("render")}
    assert sorted(found) == ["b-train-0", "b-train-1", "serve", "train"]
    assert (found["train"]["workdir"], found["serve"]["kind"]) == ("a/src", "Service")


def test_init_from_keeps_a_file_with_parameters_as_a_template_and_says_what_each_lacks(project):
    project.write("exp/sky/sweep.yaml", "workdir: src\nenvs: {LR: , HF_TOKEN: ''}\nrun: cat note; echo $LR")
    project.write("exp/src/note", "rate ")
    project.write("usage.yaml", "# sky launch usage.yaml --env MODEL=big --env WANDB_API_KEY\nenvs: {MODEL: s}\nrun: x")
    project.write(
        "fixed.yaml",
        "envs: {HF_TOKEN: , N: 0, GITHUB_PAT: ''}\nresources: {network_tier: best}\nrun: x --env A=1\n# --env flags",
    )
    said = project.run("init", "--from", ".").stdout
    assert "\n  cd exp && skyctl run sky/sweep.yaml --env LR=...\n  skyctl run usage.yaml --env MODEL=...\n" in said
    assert "HF_TOKEN. Set it in the environment.\n    Line 2: `resources.network_tier` is not honoured" in said
    assert [form["name"] for form in project.json("render")] == ["fixed"]
    assert "has no `kind`" not in project.run("validate").stderr
    project.run("run", "sky/sweep.yaml", "--env", "LR=3", "--yes", cwd=project.root / "exp")
    assert project.run("logs", "sweep").stdout.split() == ["rate", "3"]


def test_init_from_names_the_tools_that_a_node_would_be_given(project):
    project.write("skyctl.yaml", "project: test\nproviders: {kubernetes: {}}")
    project.write("train.yaml", "workdir: src\nrun: bash train.sh")
    project.write("src/train.sh", "conda create -y -n train")
    assert "It gets conda " in project.run("init", "--from", ".").stdout


def test_validate_reports_every_error_with_its_place(project):
    project.write("a.yaml", "kind: Job\nname: a\nresouces: {}\nnum_nodes: many")
    reply = project.run("validate", "-o", "json", code=1)
    assert [(error["file"], error["line"]) for error in json.loads(reply.stdout)["errors"]] == [
        ("a.yaml", 3),
        ("a.yaml", 4),
    ]
    assert "error: a.yaml:3: unknown key `resouces`\n  Did you mean `resources`?" in reply.stderr


def test_files_need_no_project_provider_path_or_value(project):
    (project.out / "é sky.yaml").write_text("workdir: gone\nenvs: {A: }\nresources: {cloud: gcp}\nrun: echo 🚀\n")
    first = project.run("render", "é sky.yaml", cwd=project.out).stdout
    (project.out / "again.yaml").write_text(first)
    assert project.run("render", "again.yaml", cwd=project.out).stdout == first
    assert project.run("validate", "é sky.yaml", "again.yaml", cwd=project.out).stdout == "Valid: 2 manifests.\n"
    assert "skyctl init" in project.run("validate", cwd=project.out, code=1).stderr


def test_env_var_and_workspace(project):
    project.write("skyctl.yaml", "project: test\nvars: {size: s, n: 1}\nworkspaces: {prod: {vars: {size: l}}}")
    project.write("a.yaml.j2", "kind: Job\nname: a\nenvs: {SEED: }\nrun: echo {{ size }} {{ n + 1 }}")
    [form] = project.json("-w", "prod", "render", "--var", "n=4", "--env", "SEED=010")
    assert (form["run"], form["envs"]) == ("echo l 5", {"SEED": "010"})
    assert "Did you mean `SEED`?" in project.run("render", "--env", "SEEED=1", code=1).stderr
    assert "a.yaml.j2 (rendered):3: job/a needs a value for SEED" in project.run("plan", code=1).stderr


def test_graph(project):
    project.write(
        "a.yaml",
        "kind: Cluster\nname: c\n---\nkind: Job\nname: a\nruns_on: cluster/c\n---\n"
        "kind: Job\nname: b\ndepends_on: job/a\ngroup: g",
    )
    assert project.run("graph").stdout.splitlines() == [
        "flowchart LR",
        '  n0["cluster/c"]',
        '  n1["job/a"]',
        '  subgraph g1 ["g"]',
        '    n2["job/b"]',
        "  end",
        "  n0 -.-> n1",
        "  n1 --> n2",
    ]
    assert '"job/a" -> "job/b";' in project.run("graph", "-o", "dot").stdout


def test_schema_prints_the_committed_file(project):
    assert json.loads(project.run("schema").stdout) == json.loads(
        (REPOSITORY / "schemas/manifest.schema.json").read_text()
    )


def test_the_pre_commit_hook_validates_the_project(project):
    [hook] = YAML(typ="safe").load(REPOSITORY / ".pre-commit-hooks.yaml")
    project.write("a.yaml", "kind: Job\nname: a\ndepends_on: job/gone")
    assert (hook["entry"], hook["pass_filenames"]) == ("skyctl", False)
    assert "there is no job/gone" in project.run(*hook["args"], code=1).stderr
