import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from skyctl.spec.schema import SCHEMAS, schema_text
from tests.harness import REPOSITORY

VALIDATORS = {name: Draft202012Validator(make()) for name, make in SCHEMAS.items()}


def read(text):
    return list(YAML(typ="safe", pure=True).load_all(text))


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_committed_schema_is_current(name):
    Draft202012Validator.check_schema(SCHEMAS[name]())
    is_current = (REPOSITORY / f"schemas/{name}.schema.json").read_text("utf-8") == schema_text(name)
    assert is_current, "run `make schemas`"


def test_the_examples_fit():
    files = list((REPOSITORY / "examples").rglob("*.yaml"))
    assert files
    for file in files:
        for document in read(file.read_text("utf-8")):
            if file.name == "skyctl.yaml":
                VALIDATORS["project"].validate(document)
            elif "kind" in (document or ()):
                VALIDATORS["manifest"].validate(document)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("resources: {gpus: [A100:8, L4], cpus: 4, memory: 16GB+}", "resources: {cpu: 4}"),
        ("resources: {any_of: [{disk_tier: high}]}", "resources: {any_of: [{disk_tier: hihg}]}"),
        ("envs: {A: 1, B: null}", "env: {A: 1}"),
        ("secrets: {A: {file: f}}", "secrets: {A: {fiel: f}}"),
        ("file_mounts: {/d: {name: b, mode: COPY}}", "file_mounts: {/d: {name: b, mode: CPY}}"),
        ("config: {plugin: 1, kubernetes: {pod_config: {}}}", "config: {kubernetes: {pod_confg: {}}}"),
        ("schedule: {cron: '@daily', overlap: skip}", "schedule: {cron: '@daily', overlap: skp}"),
        ("task: sky.yaml", "stopped: true"),
    ],
)
def test_typos_do_not_fit(right, wrong):
    VALIDATORS["manifest"].validate(*read(f"kind: job\nname: a\n{right}"))
    assert not VALIDATORS["manifest"].is_valid(*read(f"kind: Job\nname: a\n{wrong}"))


def test_a_wrong_kind_or_setting_does_not_fit():
    assert not VALIDATORS["manifest"].is_valid({"kind": "Jbo", "name": "a"})
    assert not VALIDATORS["project"].is_valid({"project": "a", "provider": {}})
