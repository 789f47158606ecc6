"""Credentials that git does not have reach the node, and are stored nowhere."""

import zipfile
from contextlib import closing

import pytest

from skyctl.model.world import World
from skyctl.reconcile.plan.desired import Snapshotter
from skyctl.reconcile.session import Session
from skyctl.spec.loading.loader import load_revision
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.settings.project import load_project
from skyctl.state.store import Store
from tests.e2e.support import cluster, declare, files_holding, job
from tests.repositories import commit, lay

TOKEN = "hf_uncommitted"
KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{TOKEN}\n"


def stored(project):
    with closing(Store.open(project.state, "test", "default")) as store:
        return b"".join(piece for name in store.blobs.names() for piece in store.blobs.read(name))


@pytest.mark.parametrize("has_git", [True, False])
def test_they_arrive_and_are_in_neither_state_nor_a_plan(project, has_git):
    lay(project.root, {"src/a.py": "", "src/edited.env": "TOKEN=\n"})
    if has_git:
        commit(project.root)
    names = ("src/.env", "src/edited.env", "src/sub/.env.local", "src/~/prod.env", "conf/.netrc", "one/.env")
    lay(project.root, dict.fromkeys(names, f"{TOKEN}\n") | {"src/deploy": KEY})
    lay(project.root, {"conf/sa.json": f'{{"private_key": "-----BEGIN PRIVATE KEY-----\\n{TOKEN}"}}'})
    run = f"grep -rl {TOKEN[:5]} . ~/conf ~/.one | sed s,$HOME/,, | LC_ALL=C sort >@OUT@/seen"
    run += "; stat -c %a .env >@OUT@/mode"
    declare(project, job("a", run, workdir="src", file_mounts={"~/conf": "conf", "~/.one": "one/.env"}))
    said = project.run("plan", "--out", project.base / "plan").stderr
    assert all(name in said for name in (*names, "src/deploy", "conf/sa.json"))
    assert "state and saved plans get no copy" in said
    with zipfile.ZipFile(project.base / "plan") as plan:
        assert not [name for name in plan.namelist() if TOKEN.encode() in plan.read(name)]
    project.run("apply", project.base / "plan")
    in_workdir = ["./.env", "./deploy", "./edited.env", "./sub/.env.local", "./~/prod.env"]
    assert project.lines("seen") == [*in_workdir, ".one", "conf/.netrc", "conf/sa.json"]
    assert project.lines("mode") == ["600"]
    assert TOKEN.encode() not in stored(project) and files_holding(TOKEN, project.state.parent, project.home) == []


def test_nor_is_a_copy_of_one_or_what_its_link_leads_to(project):
    copies = (".env~", "#.env#", "prod.env.bak", ".prod.env.swp", ".netrc.old")
    lay(project.root, dict.fromkeys((*copies, "conf/staging"), f"{TOKEN}\n") | {"train.py.bak": "plain"})
    (project.root / ".env").symlink_to("conf/staging")
    declare(project, job("a", "cat .env .env~ >@OUT@/seen", workdir="."))
    project.apply()
    assert project.lines("seen") == [TOKEN, TOKEN]
    assert TOKEN.encode() not in stored(project) and b"plain" in stored(project)


def test_one_that_is_committed_or_a_sample_is_a_file_like_any_other(project):
    declare(project, job("a", workdir="."))
    commit(lay(project.root, {".env": "LR=1\n"}))
    lay(project.root, {".env.example": "TOKEN=\n", "keys.py": 'START = "-----BEGIN PRIVATE KEY-----"\n'})
    assert "credentials" not in project.apply().stderr
    assert b"LR=1" in stored(project)


def test_adding_one_is_a_change_and_editing_it_is_none(project):
    declare(project, cluster("dev", workdir=".", setup="cat .env >>@OUT@/seen || true"))
    project.apply()
    project.write(".env", "first\n")
    project.apply()
    project.write(".env", "second\n")
    assert (project.lines("seen"), project.changes()) == (["first"], {})


def test_a_one_off_gets_them(project):
    project.write(".env", f"{TOKEN}\n")
    file = project.write(".try.yaml", "workdir: .\nrun: cat .env >@OUT@/seen\n")
    project.run("run", file, "--name", "try", "--yes")
    assert project.lines("seen") == [TOKEN] and TOKEN.encode() not in stored(project)


def test_a_port_that_is_set_in_one_is_still_found(project, monkeypatch):
    monkeypatch.setenv("SKYCTL_HOME", str(project.home))
    monkeypatch.setenv("SKYCTL_STATE", str(project.state))
    project.write(".env", "PORT=8123\n")
    declare(project, job("web", kind="Service", workdir=".", service={"ports": 8123, "readiness_probe": "/"}))
    with Session(load_project(project.root)) as session:
        snapshotter = Snapshotter(session, load_revision(session.project, Inputs()), World(), one_off=False)
        assert snapshotter.desired()["service/web"].content.reads == ("8123",)


def test_a_mount_goes_over_one_in_the_workdir(project):
    lay(project.root, {"src/.env": "mine\n", "shared.txt": "mounted\n"})
    declare(project, job("a", "cat .env >@OUT@/seen", workdir="src", file_mounts={".env": "shared.txt"}))
    project.apply()
    assert project.lines("seen") == ["mounted"]


def test_a_bucket_does_not_get_them(project, s3):
    lay(project.root, {"data/x.txt": "x", "data/sub/.env": TOKEN})
    folder, listed = s3.name(), s3.name()
    sources = {folder: "data", listed: ["data"]}
    declare(project, *({"kind": "Bucket", "name": name, "source": source} for name, source in sources.items()))
    assert "sub/.env is not uploaded, as it may hold credentials" in project.apply().stderr
    uploaded = [[key for key in s3.objects(name) if not key.startswith(".skyctl/")] for name in sources]
    assert uploaded == [["x.txt"], ["data/x.txt"]]
    declare(project, {"kind": "Bucket", "name": folder, "source": "data/sub/.env"})
    assert "holds a secret" in project.run("plan", code=1).stderr
