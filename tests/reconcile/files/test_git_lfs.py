"""A node gets a file's real bytes, or the plan says which file it cannot get and what to do."""

import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.e2e.support import await_lines, declare, job
from tests.e2e.watching import Watch, git
from tests.repositories import add_submodule, commit, lay, lfs_pointer, lfs_remote

WEIGHTS = bytes(range(250)) * 20
DIGEST = hashlib.sha256(WEIGHTS).hexdigest()
POINTER = lfs_pointer(DIGEST, len(WEIGHTS))
HASH_ALL = "find . -name '*.bin' -exec sha256sum {} + | cut -c1-64 >>@OUT@/seen"
NO_GIT_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": "/dev/null"}


@pytest.fixture
def remote(project):
    return lfs_remote(project.base / "source", {"weights.bin": WEIGHTS, "a, [b]/é*.bin": WEIGHTS})


@pytest.mark.parametrize("env", [{}, NO_GIT_SETTINGS, {"GIT_LFS_SKIP_SMUDGE": "1"}])
def test_a_git_workdir_brings_lfs_files_whatever_the_settings(project, remote, env):
    urls = {"path": "../source.git", "file": remote.as_uri(), "clone": "../source"}
    declare(project, *(job(name, HASH_ALL, workdir={"url": url}) for name, url in urls.items()))
    project.apply(env=env)
    assert project.lines("seen") == [DIGEST] * 6


def test_a_submodule_brings_its_lfs_files_and_export_ignore_drops_nothing(project, remote):
    outer = lay(project.base / "outer", {".gitattributes": "*.bin export-ignore\n", "plain.bin": WEIGHTS})
    commit(outer)
    add_submodule(outer, remote.as_uri(), "models")
    declare(project, job("a", HASH_ALL, workdir={"url": "../outer", "ref": commit(outer)}))
    project.apply()
    assert project.lines("seen") == [DIGEST] * 3


class _LfsServer(SimpleHTTPRequestHandler):
    """Serves a bare repository by git's dumb protocol, and its LFS objects by the batch API."""

    def do_POST(self):
        objects = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"]
        for item in objects:
            path = "source.git/lfs/objects/{0:.2}/{1:.2}/{0}".format(item["oid"], item["oid"][2:])
            item["actions"] = {"download": {"href": f"http://{self.headers['Host']}/{path}?signature=hush"}}
        body = json.dumps({"objects": objects}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.git-lfs+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_an_http_remote_brings_lfs_files_or_says_all_of_why_not(project, remote):
    git(remote, "update-server-info")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_LfsServer, directory=project.base)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = {"url": f"http://127.0.0.1:{server.server_port}/source.git", "ref": git(remote, "rev-parse", "main")}
        declare(project, job("a", HASH_ALL, workdir=source))
        project.apply()
        shutil.rmtree(remote / "lfs")
        declare(project, job("b", HASH_ALL, workdir=source))
        retries = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "lfs.transfer.maxretries", "GIT_CONFIG_VALUE_0": "1"}
        said = project.run("plan", code=1, env=retries).stderr
        server.shutdown()
    assert project.lines("seen") == [DIGEST] * 2
    assert "weights.bin" in said and "Failed to fetch some objects" in said and "git lfs push" in said
    assert "hush" not in said


def test_without_git_lfs_the_error_names_the_file(project, remote):
    (project.base / "bin/git").symlink_to(shutil.which("git"))
    declare(project, job("a", workdir={"url": "../source.git"}))
    said = project.run("plan", code=1, env={"PATH": str(project.base / "bin")}).stderr
    assert "weights.bin, and git-lfs is not installed" in said


def test_all_of_an_error_of_git_is_shown_but_for_a_password(project):
    lay(project.base, {"bin/git": "#!/bin/sh\nprintf 'first\\nat https://me:hush@host/a with t0ken\\n' >&2\nexit 1\n"})
    (project.base / "bin/git").chmod(0o755)
    declare(project, job("a", workdir={"url": "../source.git"}))
    said = project.run("plan", code=1, env={"GIT_TOKEN": "t0ken"}).stderr
    assert "git said: first at https://***@host/a with *** " in " ".join(said.split())


def test_a_followed_remote_downloads_what_its_revision_needs_and_no_more(project):
    main = json.dumps(job("a", HASH_ALL, workdir="src")).replace("@OUT@", str(project.out))
    files = {"skyctl.yaml": "project: test\n", "main.yaml": main, "src/weights.bin": WEIGHTS, "unused.bin": "vast"}
    remote = lfs_remote(project.base / "source", files | {".gitattributes": "main.yaml filter=lfs\n"})
    watch = Watch(project, "--git", remote, "--interval", "1", env=NO_GIT_SETTINGS)
    assert await_lines(project, "seen") == [DIGEST]
    commit(lay(project.base / "source", {"src/weights.bin": "new"}))
    git(project.base / "source", "push", "origin", "main")
    assert await_lines(project, "seen", 2) == [DIGEST, hashlib.sha256(b"new").hexdigest()]
    watch.stop()
    assert not list(project.home.rglob(hashlib.sha256(b"vast").hexdigest()))


@pytest.mark.parametrize(
    "keys",
    [
        {"workdir": "data"},
        {"file_mounts": {"in": "data"}},
        {"file_mounts": {"in": "data/weights.bin"}},
        {"file_mounts": {"in": "../outside"}},
        {"file_mounts": {"in": {"name": "some-bucket", "source": "data"}}},
    ],
)
def test_a_pointer_in_the_users_own_files_is_an_error(project, keys):
    lay(project.base, {"project/data/weights.bin": POINTER, "outside/weights.bin": POINTER})
    declare(project, job("a", **keys))
    said = project.run("plan", code=1).stderr
    assert "weights.bin is a Git LFS pointer" in said and "git lfs pull" in said


def test_a_manifest_that_is_a_pointer_is_not_taken_to_be_gone(project):
    project.write("main.yaml", POINTER)
    assert "main.yaml: is a Git LFS pointer" in project.run("validate", code=1).stderr


def test_a_sparse_checkout_that_lacks_a_manifest_is_refused(project):
    lay(project.root, {"jobs/a.yaml": "kind: Job\nname: a\n", "other/skyctl.yaml": "", "other/b.yaml": "", "src/a": ""})
    commit(project.root)
    git(project.root, "sparse-checkout", "set", "src")
    said = project.run("validate", code=1).stderr
    assert "jobs/a.yaml: may hold manifests, but this sparse checkout lacks it" in said and "other" not in said
