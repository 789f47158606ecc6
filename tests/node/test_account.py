"""On a shared host a task finds the account's files under `~`, and what it does there stays in its node."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from skyctl.model.observed import Ending
from skyctl.node.bundle import Mount
from skyctl.reconcile.files.snapshot import LocalFiles
from tests.node.machine import Machine

SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
FILES = [
    *(
        "data/train.csv",
        "data/x/old",
        "data/a/b/c/deep",
        "notes.txt",
        "outputs/model.pt",
        "kept/model.pt",
        "repo/.git/HEAD",
        "repo/code",
    ),
    *("odd [name] &/a *", ".aws/credentials", ".ssh/id_ed25519", ".netrc", ".config/gcloud/credentials.db"),
    *(".cache/huggingface/token", ".cache/huggingface/hub/models--a/weights", "sky_workdir/theirs"),
]


@pytest.fixture
def account(project, monkeypatch):
    home = project.base / "an account"
    for name in FILES:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(f"{name}\n")
    monkeypatch.setenv("HOME", str(home))
    return home


def on_host(project, host="box"):
    machine = Machine(project)
    machine.node = replace(machine.node, host=host)
    return machine


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def mount(project, path, name, text="mounted\n"):
    files = LocalFiles()
    return Mount(path, files.trees[files.take(project.write(f"{path}/{name}", text).parent)], files)


def output(machine, script, run_id="r-1", **keys):
    machine.start(f"set -e\n{script}", run_id=run_id, **keys)
    assert machine.outcome(run_id).ending is Ending.OK, machine.log(run_id)
    return machine.log(run_id).splitlines()


@pytest.mark.parametrize("host", ["box", "local"])
def test_a_task_reads_the_accounts_files_and_changes_none(project, account, host):
    (account / ".bashrc").write_text("export AWS_SECRET_ACCESS_KEY=key\n")
    before, machine = contents(account), on_host(project, host)
    script = """
        cat ~/data/train.csv ~/data/a/b/c/deep $HOME/notes.txt ~/.cache/huggingface/hub/*/weights
        ls ~/data/x . ~/.cache/huggingface | tr '\\n' ' '; echo
        for login in ~/.aws/credentials ~/.ssh ~/.netrc ~/.config/gcloud ~/repo/.git; do [ ! -e $login ]; done
        echo more >>~/notes.txt; echo 'A=1' >>~/.bashrc; mkdir ~/.cache/huggingface/hub/models--b
        cd ~/data; echo mine >train.csv; echo new >a/b/new; cd ~/sky_workdir
        bash clean.sh; rm -rf ~/data/*
        save() { mkdir "$2"; echo mine >"$2/model.pt"; }; save --output_dir ~/kept
        echo "key: $AWS_SECRET_ACCESS_KEY"
    """
    mounts = mount(project, "data/x", "new"), mount(project, "sky_workdir", "clean.sh", "rm -rf ~/data/a/b/*/*\n")
    assert output(machine, script, mounts=mounts) == [
        *("data/train.csv", "data/a/b/c/deep", "notes.txt", ".cache/huggingface/hub/models--a/weights"),
        f".: clean.sh  {machine.home}/.cache/huggingface: hub  {machine.home}/data/x: new ",
        "key: " + "key" * (host != "local"),
    ]
    shutil.rmtree(machine.home)
    assert contents(account) == before


def test_on_an_ssh_host_it_finds_what_it_does_not_name_and_on_this_machine_it_does_not(project, account):
    script = 'cd; cat odd*/* || :; for file in dat?/a/b/c/*; do [ ! -e "$file" ] || echo mine >"$file"; done'
    before = contents(account)
    assert output(on_host(project), script) == ["odd [name] &/a *"]
    assert "No such file" in output(Machine(project, "other"), f"{script} # ~")[0]
    assert contents(account) == before


def test_later_runs_keep_what_a_task_removed_or_linked_and_can_mount_over_the_accounts(project, account):
    machine = on_host(project)
    link = 'ln -s "$SKYCTL_ACCOUNT_HOME/kept" ~/kept; rm ~/notes.txt'
    output(machine, link, is_job=False)
    (account / "later").write_text("later\n")
    script = "cat ~/later; ls ~/data/a; [ ! -e ~/notes.txt ]; cd ~/kept; touch new"
    assert output(machine, script, "r-2", tenant="t", mounts=(mount(project, "data/a", "new"),)) == ["later", "new"]
    assert (account / "kept/new").exists()
    assert os.listdir(account / "data/a") == ["b"]


def test_what_a_task_makes_by_a_variable_or_after_going_home_is_its_own(project, account):
    for name in ("venv/pyvenv.cfg", "venv/bin/activate", "envs/a/pyvenv.cfg", "made/old", ".cache/app/sub/file"):
        (account / name).parent.mkdir(parents=True, exist_ok=True)
        (account / name).write_text("theirs")
    script = """
        uv() { mkdir "${!#}"; }; git() { mkdir repo; }; rm -rf ~/.cache/*/*
        ALL=$HOME/envs; ONE="${ALL}/a"; uv venv --allow-existing $ONE
        cd ~
        git clone https://example.com/ml/repo.git
        uv venv venv; mkdir made; cat data/train.csv
    """
    before, machine = contents(account), on_host(project)
    assert output(machine, script) == ["data/train.csv"]
    assert contents(account) == before


def test_the_accounts_results_are_not_shown_and_its_profile_starts_no_agent(project, account):
    (account / ".bashrc").write_text("eval $(ssh-agent -s)")
    (project.base / "bin/ssh-agent").write_text("#!/bin/sh\necho AGENT=started")
    (project.base / "bin/ssh-agent").chmod(0o755)
    machine = on_host(project)
    machine.runner._environment["PATH"] = project.env["PATH"]
    assert output(machine, "[ ! -e ~/outputs/model.pt ]; echo $AGENT; ssh-agent") == [
        "skyctl: ~/outputs/model.pt is this node's own. The account's is at $SKYCTL_ACCOUNT_HOME/outputs/model.pt.",
        *("", "AGENT=started"),
    ]


def test_large_data_is_linked_only_as_an_input_so_that_no_write_or_delete_reaches_it(project, account):
    large = [account / name for name in ("models/exp/last.pt", "sets/web/shard", "sets/other/shard", "unnamed/shard")]
    for file in large:
        file.parent.mkdir(parents=True)
    with large[0].open("wb") as opened:
        os.posix_fallocate(opened.fileno(), 0, 513 << 20)
    for file in large[1:]:
        file.hardlink_to(large[0])
    many = [account / f"trials/{number}/m.pt" for number in range(1100)]
    for file in many:
        file.parent.mkdir(parents=True)
        file.touch()
    script = """
        train() { mkdir -p "$1"; echo new >"$1/last.pt"; test -s "$3/shard"; }
        ls ~/models/exp 2>/dev/null || :
        DATA=~/sets/web
        train ~/models/exp --data-dir $DATA --best-model ~/sets/other
        rm -f ~/trials/*/m.pt
        for file in ../un*/* ../se*/ot*/*; do [ ! -e $file ]; done
    """
    machine = on_host(project)
    said = [
        f"skyctl: ~/{path} is this node's own. The account's is at $SKYCTL_ACCOUNT_HOME/{path}."
        for path in ("models/exp", "sets/other", "trials")
    ]
    assert output(machine, script, is_job=False) == said
    assert output(machine, "ls ~/sets", "r-2", tenant="t") == ["other", "web"]
    assert large[0].stat().st_size == 513 << 20
    assert all(file.exists() for file in many)
    for file in large:
        file.unlink()


def test_a_task_can_ask_for_an_empty_home(project, account):
    script = "ls ~; [ ! -e ~/data/train.csv ]"
    assert output(on_host(project), script, envs=({"SKYCTL_EMPTY_HOME": "1"},)) == ["sky_logs", "sky_workdir"]


def test_a_folder_that_leads_to_a_bucket_is_neither_filled_nor_cleared(project, account):
    machine = on_host(project)
    bucket = shutil.copytree(account / "data/x", project.base / "bucket/x").parent
    (machine.home / "data").symlink_to(bucket)
    before = contents(bucket)
    output(machine, ": ~/data ~/data/train.csv", is_job=False)
    output(machine, ": --output ~/data/x", "r-2", tenant="t")
    assert contents(bucket) == before


def test_the_accounts_pip_and_conda_are_sent_to_the_node(project, account):
    root = account / "miniconda3"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", root], check=True)
    for name in ("conda-meta", "envs/train", "envs/filed", "envs/used", "envs/fast", f"../.local/{SITE}"):
        (root / name).mkdir(parents=True)
    (account / ".local" / SITE / "pip.py").write_text("import os; print(os.environ.get('PIP_USER'))")
    (account / ".local" / SITE / "conda.py").write_text("import sys; print(*sys.argv[1:])")
    (account / ".bashrc").write_text('PATH=~/miniconda3/bin:$PATH; conda() { python -m conda "$@"; }; mamba() { :; }')
    (root / "bin/conda").touch(0o755)
    script = """
        python -m pip install x; python -m pip list; python -m pip uninstall -h 2>&1 | grep -c None || :
        echo 'name: filed' >environment.yml
        conda create -y -n train; conda env create; conda env remove --name=used; conda run -n used true
        conda create -n new; echo "$CONDA_ENVS_PATH"; mamba create -n fast
    """
    machine = on_host(project)
    ours = machine.home / ".conda/envs"
    assert output(machine, script) == [
        *("1", "None", "0", f"create -y --prefix {ours}/train", f"env create --prefix {ours}/filed"),
        *(f"env remove --prefix {ours}/used", "run -n used true", "create -n new"),
        f"{ours}:{account}/.conda/envs:{ours}",
    ]
    assert os.listdir(ours) == ["fast"]
