"""A variable that bash or the node controller would overwrite is refused where it is written."""

import json

import pytest

from skyctl.spec.models.manifest import from_canonical

OWNED = ["GROUPS", "RANDOM", "LINENO", "SECONDS", "UID", "PPID", "BASH_ARGV0", "IFS", "PWD", "_", "SKYCTL_RANK_ID"]


@pytest.mark.parametrize("name", OWNED)
@pytest.mark.parametrize(("key", "value"), [("envs", "4"), ("secrets", "null"), ("secrets", "x"), ("matrix", "[1]")])
def test_it_is_refused_with_its_line(folder, name, key, value):
    [problem] = folder.problems(f"kind: Job\nname: a\n{key}:\n  {name}: {value}\nrun: env\n")
    assert problem.line == 4
    assert f"sets `{name}` itself" in problem.cause


def test_it_is_refused_from_the_command_line(folder):
    [problem] = folder.problems("run: env\n", envs={"GROUPS": "4"})
    assert "sets `GROUPS` itself" in problem.cause


def test_a_secret_may_be_read_from_such_a_variable(folder):
    assert folder.one("secrets: {MY_UID: {env: UID}}\nrun: env\n")["secrets"] == {"MY_UID": {"env": "UID"}}


def test_a_spec_that_was_accepted_with_one_can_still_be_read():
    spec = {"kind": "Job", "name": "a", "envs": {"UID": "4"}, "secrets": {"PWD": None}, "matrix": {"GROUPS": ["1"]}}
    assert json.loads(from_canonical(json.dumps(spec)).canonical()) == spec
