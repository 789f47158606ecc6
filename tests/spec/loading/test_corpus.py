"""Real SkyPilot files, against what SkyPilot's own loader made of them."""

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from skyctl.errors import Rejected
from skyctl.spec.loading.loader import load_file
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.models.infra import split_infra
from skyctl.spec.schema import SCHEMAS
from tests.spec.helpers import corpus_rows, forms

KIND = {"service": {"Service"}, "pool": {"Pool"}, "pipeline": {"Job"}, "group": {"Job"}, "task": {"Job", "Cluster"}}


@pytest.fixture(scope="module")
def corpus():
    return corpus_rows()


def amount(text):
    return text and (float(text.rstrip("+x")), text.lstrip("0123456789."))


def comparable(candidate):
    keys = ("cloud", "region", "zone", "instance_type", "accelerators", "use_spot", "disk_size", "ports")
    return repr([*map(candidate.get, keys), amount(candidate.get("cpus")), amount(candidate.get("memory"))])


def as_skypilot_types(text):
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    return str(yaml.load(text))


def compare(form, expected):
    assert form["num_nodes"] == expected["num_nodes"]
    [candidates] = form["resources"].values()
    ours = [comparable(item | split_infra(item.get("infra"))._asdict()) for item in candidates]
    assert sorted(ours) == sorted(set(map(comparable, expected["candidates"])))  # the record keeps no order
    assert sorted(form["secrets"]) == sorted(expected["secret_names"])
    assert form["envs"].keys() == expected["envs"].keys() - form["secrets"].keys()
    for name, value in form["envs"].items():
        assert value == expected["envs"][name] or as_skypilot_types(value) == expected["envs"][name]
    assert sorted(form["file_mounts"] | form["volumes"]) == sorted(expected["mount_targets"])
    if service := expected["service"]:
        probe = form["service"]["readiness_probe"]
        found = form["service"]["replica_policy"] | probe | {"readiness_path": probe["path"]}
        assert {key: found.get(key) for key in service} == service
    assert form.get("pool") == expected["pool"]
    assert ("setup" in form) == expected["has_setup"]
    assert ("run" in form) == (expected["has_run"] and not expected["pool"])


def test_what_skypilot_accepts_is_read_the_same(corpus):
    accepted = [row for row in corpus if row["accepted"]]
    assert len(accepted) >= 221
    for row in accepted:
        print(row["file"])
        required = {name: "x" for task in row["tasks"] for name in task["required_names"]}
        found = forms(load_file(row["file"], None, Inputs(required)))
        for form, expected in zip(found, row["tasks"], strict=True):
            assert form["kind"] in KIND[row["kind"]]
            compare(form, expected)


def test_rendered_files_fit_the_schema_and_render_to_themselves(corpus, folder):
    validator = Draft202012Validator(SCHEMAS["manifest"]())
    for row in corpus:
        if row["accepted"]:
            print(row["file"])
            revision = load_file(row["file"], None, Inputs())
            folder.assert_renders_to_itself(revision)
            for form in forms(revision):
                validator.validate(form)


def test_what_skypilot_rejects_is_read_with_a_note_or_refused_with_a_line(corpus):
    rejected = [row for row in corpus if not row["accepted"]]
    assert len(rejected) >= 12
    for row in rejected:
        if "'experimental'" in row["error"]:
            assert "old spelling" in str(load_file(row["file"], None, Inputs()).warnings)
            continue
        with pytest.raises(Rejected, match="duplicate key" if "Duplicate" in row["error"] else "envs") as caught:
            load_file(row["file"], None, Inputs())
        assert all(problem.line and problem.fix for problem in caught.value.problems)
