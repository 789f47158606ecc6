"""Every variable that a manifest may name reaches the task with its value."""

import re
import subprocess

import pytest
from pydantic import TypeAdapter, ValidationError

from skyctl.node.control import INTERACTIVE_SHELL
from skyctl.spec.values import TaskVariable
from skyctl.templates import render
from tests.harness import REPOSITORY


def is_allowed(name):
    try:
        return bool(TypeAdapter(TaskVariable).validate_python(name))
    except ValidationError:
        return False


@pytest.mark.parametrize("is_secret", [False, True])
def test_the_names_that_bash_and_the_scripts_use_arrive_or_are_refused(machine, is_secret):
    own = subprocess.run(["/bin/bash", "-c", "f() { compgen -v; }; : | :; f"], env={}, capture_output=True, text=True)
    scripts = "".join(file.read_text() for file in (REPOSITORY / "skyctl/templates/node").glob("*.j2"))
    names = {*own.stdout.split(), *re.findall(r"\b([A-Za-z_]\w*)\+?=", scripts), "PS1", "OLDPWD"} - {"LC_ALL"}
    values = dict.fromkeys(filter(is_allowed, sorted(names)), "4")
    script = "".join(f'echo "{name} ${name} $(/usr/bin/printenv {name})"\n' for name in values)
    machine.start(script, **({"secrets": values} if is_secret else {"envs": (values,)}))
    machine.outcome()
    assert {"groups", "bundle", "PATH", "HOME"} < values.keys()
    assert machine.log().splitlines() == [f"{name} 4 4" for name in values]


SHOW = 'echo "got $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES $TOKEN"'
UNDO = "export CUDA_DEVICE_ORDER=FASTEST_FIRST CUDA_VISIBLE_DEVICES=0,1 TOKEN=old\n"


def test_bashrc_undoes_neither_the_gpus_nor_a_secret(machine):
    (machine.home / ".bashrc").write_text(UNDO)
    machine.start(SHOW, setup=SHOW, envs=({"CUDA_VISIBLE_DEVICES": "1"},), secrets={"TOKEN": "new"})
    machine.outcome()
    assert machine.log() == "got PCI_BUS_ID 1 new\n" * 2


@pytest.mark.parametrize("command", [SHOW, INTERACTIVE_SHELL])
def test_bashrc_does_not_undo_the_gpus_of_a_session(machine, command):
    (machine.home / ".bashrc").write_text(UNDO)
    machine.start(is_job=False)
    machine.outcome()
    values = {"command": command, "is_shell": command == INTERACTIVE_SHELL, "env_files": [".skyctl/env.sh"]}
    script = "export SSH_CLIENT=x SHLVL=0\n" + render("node/exec.sh", node=machine.node, gpus="1", **values)
    assert machine.runner.run(script, [SHOW.encode()]) == b"got PCI_BUS_ID 1 old\n"
