"""Nodes on this machine get the tools that they lack, from a mirror that each test serves."""

import os
import re
import subprocess
import sys

import pip
import pytest

from tests.harness import TOOLS_MIRROR
from tests.runtime.support import notes, require_mirror, serving, without_tools, write_wheel

S5CMD = "kind: Job\nname: copy\nrun: s5cmd version\n"


def files_in(folder):
    return {path: (stat.st_size, stat.st_mtime_ns) for path in folder.rglob("*") for stat in [path.lstat()]}


def test_nodes_share_one_install_of_conda_and_each_writes_to_its_own_copy(project):
    without_tools(project)
    write_wheel(project)
    project.write("src/prepare.sh", "pip install --no-index *.whl && conda create --offline -qy -n own")
    project.write(
        "jobs.yaml",
        """
        kind: Job
        name: gang
        num_nodes: 2
        workdir: src
        setup: bash prepare.sh
        run: set -e; greet; conda activate own; [[ $CONDA_PREFIX == ~/* ]]
        """,
    )
    with serving(project) as asked:
        [note] = notes(project)["job/gang"]
        assert re.fullmatch(r"gets conda [\d.]+ from http://\S+", note)
        asked.clear()
        project.apply()
        assert {count for path, count in asked.items() if "micromamba" not in path} == {1}
        assert not (project.home / "packages").exists()  # the node has fetched for itself
    [build] = (project.home / "local/tools/builds").iterdir()
    before = files_in(build)

    # The mirror is down by now.
    project.write(
        "later.yaml",
        """
        kind: Job
        name: later
        workdir: src
        run: |
          set -e
          python -c 'import greeting' && exit 1
          [[ $(conda env list) != */envs/own* ]]
          conda init bash
          pip uninstall -y idna
        """,
    )
    project.apply()
    assert files_in(build) == before
    project.write("skyctl.yaml", "project: test\nruntime: off\n")
    assert project.changes() == {}


def test_a_node_keeps_its_own_python_even_if_pip_may_not_write_to_it(project):
    # This Python, as Debian would have it: no `python`, and marked as in PEP 668.
    without_tools(project)
    write_wheel(project)
    base, version = project.base / "system", f"python{sys.version_info[0]}.{sys.version_info[1]}"
    (library := base / "lib" / version / "site-packages").mkdir(parents=True)
    for entry in os.scandir(os.path.dirname(os.__file__)):
        if entry.name not in ("site-packages", "EXTERNALLY-MANAGED"):
            (library.parent / entry.name).symlink_to(entry.path)
    (library.parent / "EXTERNALLY-MANAGED").touch()
    (library / "pip").symlink_to(os.path.dirname(pip.__file__))
    (library / "preinstalled.py").touch()
    (base / "bin").mkdir()
    subprocess.run(["cp", "-L", sys.executable, base / "bin/python3"], check=True)
    project.env["PATH"] += f":{base / 'bin'}"
    project.write(
        "jobs.yaml",
        """
        kind: Job
        name: same
        run: python3 -c 'import preinstalled' && test ! -e ~/.skyctl/tools
        ---
        kind: Job
        name: named
        run: python -c 'import preinstalled'
        ---
        kind: Job
        name: installs
        workdir: src
        setup: pip install --no-index *.whl
        run: greet && python -c 'import preinstalled, greeting'
        """,
    )
    with serving(project) as asked:
        assert notes(project) == {
            "job/same": [],
            "job/named": ["gets `python` as a name for what its node's Python has"],
            "job/installs": ["gets a virtual environment over its node's Python, which pip may not write to"],
        }
        project.apply()
    assert not asked
    assert not (library / "greeting.py").exists()


def test_a_wrong_checksum_fails_the_task_that_requires_the_tool(project):
    without_tools(project)
    project.write("jobs.yaml", f"{S5CMD}---\nkind: Job\nname: maybe\nrun: s5cmd version || true\n")
    with serving(project, lambda path, count, data: data[::-1] if "s5cmd" in path else data):
        project.apply(code=None)
    status = project.status("job/copy")
    assert status["status"] == "FAILED_SETUP"
    assert re.search(
        r"lacks s5cmd, and \S+ from http\S+ has the checksum \w{64}, and not the pinned", status["message"]
    )
    assert project.status("job/maybe")["status"] == "SUCCEEDED"
    assert not list(project.home.rglob("s5cmd*"))
    assert project.units() == []


def test_the_driver_fetches_for_a_node_that_cannot_and_tries_a_cut_transfer_again(project):
    without_tools(project, "curl")
    project.write("job.yaml", S5CMD)
    with serving(project, lambda path, count, data: data[:1000] if "s5cmd" in path and count == 1 else data) as asked:
        project.apply()
    assert [count for path, count in asked.items() if "s5cmd" in path] == [2]
    assert len(list(project.home.glob("packages/*/s5cmd*"))) == 1


@pytest.mark.parametrize(
    ("settings", "system", "why"),
    [
        ("runtime: off", {}, "`runtime` is off"),
        ("runtime: {mirror: empty}", {}, "could not be fetched from .*/empty: No such file"),
        (
            "runtime: {mirror: 'http://127.0.0.1:1'}",
            {},
            "could not be fetched from http://127.0.0.1:1: Connection refused",
        ),
        ("", {"OSTYPE": "linux-musl"}, "only for Linux with glibc on x86-64 and Arm, and this is linux-musl"),
    ],
)
def test_the_plan_refuses_a_tool_that_cannot_be_provided(project, settings, system, why):
    without_tools(project)
    del project.env["SKYCTL_MIRROR"]
    project.write("skyctl.yaml", f"project: test\nproviders: {{local: {{pass_env: [OSTYPE]}}}}\n{settings}\n")
    project.write("job.yaml", f"{S5CMD}---\nkind: Job\nname: maybe\nrun: s5cmd version || true\n")
    errors = project.run("plan", code=1, env=system).stderr
    assert re.search(f"job.yaml:3: job/copy needs s5cmd, which this machine lacks, and .*{why}", errors)
    assert "job/maybe" not in errors


@pytest.mark.parametrize(("mirror", "cause"), [("ftp://x", "neither an HTTP"), ("https://a:b@x", "holds a login")])
def test_a_bad_mirror_is_an_error(project, mirror, cause):
    project.write("skyctl.yaml", f"project: test\nruntime: {{mirror: '{mirror}'}}\n")
    assert re.search(f"skyctl.yaml:2: runtime.mirror: .*{cause}", project.run("plan", code=1).stderr)


def test_mirror_fills_a_folder_with_the_tools_that_are_named(project):
    require_mirror()
    platform = {"x86_64": "linux-64"}.get(os.uname().machine, "linux-aarch64")
    project.run("mirror", "copy", "uv", "--platform", platform, "--upstream", TOOLS_MIRROR)
    names = {path.name.partition("-")[0] for path in (project.root / "copy").glob("*/*")}
    assert {"uv", "micromamba"} <= names and "python" not in names
    assert "Did you mean `conda`?" in project.run("mirror", "copy", "cnda", code=1).stderr
