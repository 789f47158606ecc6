"""A task's shell has what a login has, whatever else the profile does."""

import os
import pty
import pwd
import shutil
import subprocess
from dataclasses import replace

import pytest

from skyctl.model.observed import Ending
from skyctl.node.control import INTERACTIVE_SHELL
from skyctl.templates import render
from tests.harness import require, wait_until
from tests.node.test_scripts import COREUTILS

GUARDS = {"debian": "case $- in *i*) ;; *) return;; esac\n", "ubuntu's root": '[ -z "$PS1" ] && return\n'}
GUARD = GUARDS["debian"]
BELOW = 'export TOOL_HOME=~/tool; sizes=(1 "2 3")\ntool() { echo "tool $1 ${TOOL_HOME#~/} ${sizes[1]}"; }\n'


def session(machine, command):
    values = {"command": command, "is_shell": command == INTERACTIVE_SHELL, "env_files": [".skyctl/env.sh"]}
    return render("node/exec.sh", node=machine.node, gpus="", **values)


@pytest.mark.parametrize("guard", GUARDS)
def test_what_setup_adds_below_the_guard_reaches_its_own_source_and_run_and_sessions(machine, guard):
    (machine.home / ".bashrc").write_text(GUARDS[guard])
    setup = f"set -eu\ncat >>~/.bashrc <<'END'\n{BELOW}END\nsource ~/.bashrc\ntool setup"
    machine.start("tool run", setup=setup, is_job=False)
    assert machine.outcome().ending is Ending.OK
    assert machine.log() == "tool setup tool 2 3\ntool run tool 2 3\n"
    assert machine.runner.run(session(machine, "tool exec; cat"), [b"input"]) == b"tool exec tool 2 3\ninput"
    assert machine.runner.run(session(machine, INTERACTIVE_SHELL), [b"tool pipe"]) == b"tool pipe tool 2 3\n"


def test_a_terminal_gets_the_profiles_aliases_and_stays_in_bash(machine):
    (machine.home / ".bashrc").write_text(f"{GUARD}exec sh\n{BELOW}alias short='tool alias'\nexport MODE=profile\n")
    machine.start(is_job=False, envs=({"MODE": "task"},))
    machine.outcome()
    ours, theirs = pty.openpty()
    os.write(ours, b"{ short; echo $MODE ${PWD#~/}; } >~/seen; exit 3\n")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    ended = subprocess.run(["bash", "-c", session(machine, INTERACTIVE_SHELL)], env={"PATH": os.defpath}, **streams)
    os.close(ours), os.close(theirs)
    assert (ended.returncode, (machine.home / "seen").read_text()) == (3, "tool alias tool 2 3\ntask sky_workdir\n")


@pytest.mark.parametrize(
    "trouble",
    [
        "echo Welcome; echo 'module: not found' >&2; read -p 'Name? ' name; cat; read name </dev/tty",
        "exec sh; exec tmux new; exec >/dev/null 3>&-",
        "exit 0",
        "set -eu; false; echo $not_set",
        "alias rm='rm -i' tool=false; trap 'exit 0' EXIT ERR; set -Cf; cd /; IFS=x; readonly TMOUT=1; (sleep 600; :) &",
        "if then",
    ],
)
def test_no_profile_changes_how_a_script_runs_or_ends(machine, trouble):
    (machine.home / ".bash_profile").write_text(f"{trouble}\n")
    (machine.home / ".bashrc").write_text(f"{GUARD}{BELOW}ulimit -Sn 333; umask 027\n")
    machine.start("false\ntouch a; rm a; ls\ntool $unset\nnothing\nulimit -n; umask; echo $- ${PWD#~/}\nexit 7")
    assert machine.outcome().exit_code == 7
    assert machine.log() == "tool  tool 2 3\nrun: line 4: nothing: command not found\n333\n0027\nhBc sky_workdir\n"


def test_the_files_are_read_once_each_in_order_and_the_path_survives(machine, monkeypatch):
    machine.node = replace(machine.node, host="box")
    account = machine.project.base / "account"
    monkeypatch.setitem(machine.runner._environment, "HOME", str(account))
    monkeypatch.setitem(machine.runner._environment, "PATH", "/image/bin:/bin:/usr/bin")
    for home, name in [
        (machine.home, ".skyctl/tools/profile.sh"),
        (account, ".profile"),
        (account, ".bashrc"),
        (machine.home, ".bashrc"),
        (machine.home, ".skyctl/profile.d/a.sh"),
    ]:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(f'READ+=" ${{HOME##*/}}/{name}"\n' + ". ~/.bashrc\n" * (name == ".profile"))
    machine.start("echo $READ; echo ${PATH//$HOME/\\~}")
    machine.outcome()
    read, path = machine.log().splitlines()
    assert (
        read
        == "node/.skyctl/tools/profile.sh account/.profile account/.bashrc node/.bashrc node/.skyctl/profile.d/a.sh"
    )
    assert path.startswith(f"~/.skyctl/shims:~/.local/bin:{account}/.local/bin:")
    assert "/image/bin:/bin:/usr/bin:" in path
    assert "~/.skyctl/bin" in path.split(":")


def test_a_profile_that_hangs_is_given_up_and_never_passes_for_the_task(machine):
    script = render("node/enter.sh", node=machine.node) + render("node/login.sh", patience=1) + "echo got $A"
    hang = "until read answer; do sleep 0.1; done\n"
    (machine.home / ".bashrc").write_text(f"A=1\n{GUARD}{hang}")
    said = machine.runner.run(f"exec 2>&1\n{script}").decode()
    assert said == "skyctl: the shell's profile did not finish, so its interactive part is left out\ngot 1\n"
    (machine.home / ".bashrc").write_text("builtin exec true")
    machine.start("echo ran")
    assert machine.outcome().ending is Ending.FAILED
    assert "profile does not finish" in machine.log()
    wait_until(lambda: not machine.project.processes())


def test_a_run_can_be_stopped_while_its_profile_is_read(machine):
    (machine.home / ".bashrc").write_text(f"{GUARD}touch ~/reading; while :; do sleep 1; done")
    machine.start("touch ~/ran")
    wait_until((machine.home / "reading").exists)
    machine.stop()
    assert machine.outcome().ending is Ending.STOPPED
    assert not (machine.home / "ran").exists()


def test_a_conda_that_is_only_on_the_path_can_activate(machine):
    conda = machine.home / ".local/bin/conda"
    conda.parent.mkdir(parents=True)
    conda.write_text('#!/bin/sh\ncase $1 in shell.posix) [ $3 = train ] && echo "ACTIVE=$3";; *) echo "ran $1";; esac')
    conda.chmod(0o755)
    machine.start("set -u; conda activate other || conda activate train; conda list; echo $ACTIVE")
    machine.outcome()
    assert machine.log() == "ran list\ntrain\n"


def test_sudo_passes_through_for_root_in_child_scripts_too(machine):
    require(os.geteuid() == 0, "needs root")
    for tool in f"bash sh tar env id setpriv {COREUTILS}".split():
        (machine.project.base / "bin" / tool).symlink_to(shutil.which(tool))
    machine.runner._environment["PATH"] = str(machine.project.base / "bin")
    script = """
        sudo -EHn --preserve-env=KEPT -- NEW='a b' sh -c 'echo $KEPT $NEW'
        sh -c 'echo piped | sudo cat; sudo sh -c "exit 5"; echo $?'
        sudo -u nobody /bin/sh -c '/usr/bin/id -un; echo $HOME'; sudo -Huroot id -u
        sudo -v && sudo -s echo 'a  b'
        sudo -u nemo true; sudo -e file
    """
    machine.start(script, envs=({"KEPT": "kept"},))
    machine.outcome()
    assert machine.log().splitlines() == [
        *("kept a b", "piped", "5", "nobody", pwd.getpwnam("nobody").pw_dir, "0", "a  b"),
        *("sudo: unknown user nemo", "sudo: -e needs the real sudo, which is not installed here"),
    ]
