"""Which tools a task needs, from its scripts and mounts."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skyctl.model.resource import Content
from skyctl.model.tree import Entry
from skyctl.runtime.needs import needs_of, reader_of, uses_of
from skyctl.spec.settings.stores import Stores


def task_of(**fields):
    return Content(json.dumps({"kind": "Job", "name": "a"} | fields)).task


def needs(run="", files=None, stores=None, **fields):
    """As words, of which an optional one ends in a question mark."""
    task = task_of(run=run, **fields)
    found = needs_of(task, uses_of(task, (files or {}).get), stores)
    return {*found.required, *(f"{need}?" for need in found.optional)}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("python train.py", "python"),
        ("pip3 install -r r.txt && python3 -m venv v", "pip3 pip-install python3 venv"),
        ("python3 -m pip install --break-system-packages x", "python3 pip"),
        ("A=1 sudo -u me env B=2 timeout 5 nohup rsync -a x y &", "rsync"),
        ('echo "at $(git rev-parse HEAD)" `rsync --version` | tee >(gsutil cp - gs://b)', "git rsync gsutil"),
        ("for x in a; do\n  { aws s3 \\\n ls; }\ndone", "aws"),
        ("case $1 in\n git|uv) echo;;\n (conda) (rsync a b);;\nesac; s5cmd ls", "rsync s5cmd"),
        ("bash -euo pipefail -c 'git lfs pull'; sh <<'END'\nrclone ls x:\nEND", "git git-lfs rclone"),
        ("cat <<END\nconda is $(git log)\nEND\naws s3 ls", "git aws"),
        ('PY=python3; "$PY" x.py; ${UV:-uv} sync', "python3 uv"),
        ("uv pip install --system x", "uv uv-system python3?"),
        ("uv run dvc pull", "uv python3? git"),
        ("conda install -y numpy", "conda conda-base"),
        ("conda create -yn x; conda activate x; conda install y; pip install z; python t.py", "conda"),
        ('source "$(conda info --base)/etc/profile.d/conda.sh"; conda activate x', "conda"),
        ("source ~/miniconda3/etc/profile.d/conda.sh; conda activate x", "miniconda3"),
        ("pip install 'a @ git+https://example.test/a.git'", "pip pip-install git"),
        ("trap 'aws s3 sync a b' EXIT; trap - INT", "aws"),
        ('git pull || exit 1; rsync a b || { echo "no ${X}"; exit 2; }; aws s3 ls || exit 0', "git rsync aws?"),
        # Not commands
        ("# pip install x\necho git # rsync\necho 'a\nconda b' \"\n uv\"", ""),
        ("cat >x <<'END'\npython $(git x)\nEND", ""),
        ("tools=(git\n rsync); for t in uv aws; do :; done; [[ a || git == x ]]; (( git++ )); ls >git", ""),
        ("/opt/conda/bin/python x.py; docker run image python x.py; torchrun x.py", ""),
        ("aws() { :; }; function git { :; }; aws; git", ""),
        # The task's own
        ("sudo apt-get install -y git=1:2 rsync python3-pip; git x; rsync; pip install y", ""),
        ("git clone x; apt install git", "git"),
        ("pip install uv 'awscli>=1'; uv sync; aws s3 ls", "pip pip-install python3?"),
        ("command -v uv || curl -L https://example.test/uv/install.sh | sh; uv sync", "python3?"),
        ("bash Miniforge3-Linux-x86_64.sh -b -p ~/miniconda3; . ~/miniconda3/bin/activate; conda list; python", ""),
        ("source .venv/bin/activate; pip install x; python y", ""),
        # What it can do without
        ("git describe | cat || echo none; if rsync a b; then aws s3 ls; fi", "git? rsync? aws"),
        ("if command -v gsutil >/dev/null; then gsutil ls; fi", "gsutil?"),
        ("pip install -r r.txt; aws s3 ls; git pull", "pip pip-install aws? git"),
        ("conda activate x; rsync a b; conda deactivate; git pull", "conda rsync? git"),
        ("module load python; python x.py", "python?"),
        ("conda activate x || conda create -n x", "conda"),
    ],
)
def test_a_script_needs_the_tools_that_it_runs(script, expected):
    assert needs(script) == set(expected.split())


def test_an_install_in_setup_counts_for_run_and_an_activation_does_not():
    assert needs("git pull; python x.py", setup="apt install git; source v/bin/activate") == {"python"}


def test_scripts_among_its_files_are_followed():
    files = {
        "sky_workdir/scripts/a.sh": 'source "$(dirname "$0")/lib.sh"; bash scripts/a.sh; cd sub && ./b',
        "sky_workdir/scripts/lib.sh": "rsync a b",
        "sky_workdir/sub/b": "#!/usr/bin/env bash\ngit status; ~/tool.py",
        "tool.py": "#!/usr/bin/env python3\nconda = 1",
        "sky_workdir/unused.sh": "aws s3 ls",
    }
    assert needs("bash -x $SCRIPT", files, envs={"SCRIPT": "scripts/a.sh"}) == {"rsync", "git", "python3"}


def test_a_list_of_packages_may_need_git():
    files = {"sky_workdir/r.txt": "a @ git+https://example.test/a", "sky_workdir/pyproject.toml": '# git = "x"'}
    assert needs("uv pip install -r r.txt", files) == {"uv", "python3?", "git?"}
    assert needs("uv sync", files) == {"uv", "python3?"}


def test_files_are_read_by_their_paths_on_the_node():
    class Named:
        def read(self, digest):
            yield digest.encode()

    trees = {
        "w": {"a/x.sh": Entry("file", "one", 3), "y.sh": Entry("link", "a/x.sh", 0), "big": Entry("file", "", 1 << 30)},
        "m": {"": Entry("file", "two", 3)},
    }
    read = reader_of({"workdir": "w", "file_mounts./opt/z.sh": "m"}, trees.__getitem__, Named())
    paths = "sky_workdir/a/x.sh", "sky_workdir/y.sh", "/opt/z.sh", "a/x.sh", "sky_workdir/big"
    assert list(map(read, paths)) == ["one", "one", "two", None, None]


def test_folders_that_a_task_adds_to_its_path_are_searched_too():
    task = task_of(run='export PATH="$HOME/x/bin:/opt/conda/bin:$PATH"; conda list')
    assert needs_of(task, uses_of(task)).path == ("x/bin", "/opt/conda/bin")


def test_buckets_need_rclone_unless_their_store_installs_it():
    mounts = {"~/data": "s3://data"}
    assert needs("true", file_mounts=mounts) == {"rclone"}
    assert needs("true", file_mounts=mounts, stores=Stores.model_validate({"s3": {"install": "x"}})) == set()


def test_only_a_gang_that_reaches_its_peers_needs_ssh():
    assert needs("mpirun x", num_nodes=2) == {"ssh", "sshd"}
    assert needs("scp a b:", num_nodes=2) == {"ssh?", "sshd?"}
    assert needs("mpirun x; ssh b") == needs("torchrun x", num_nodes=2) == set()


@given(st.lists(st.sampled_from([*"\"'`$(){}\\\n;&|<>#= ", "<<", "case", " in ", "bash -c ", "eval ", "git", "x"])))
def test_no_text_is_an_error(pieces):
    assert needs("x " + "".join(pieces)) <= {"git", "git?"}
