"""Pods get the tools that their image lacks: by themselves from a mirror that they reach, or else from the driver."""

import subprocess
import sys

import pytest

from tests.harness import REPOSITORY, TOOLS_MIRROR, wait_until
from tests.runtime.support import notes, require_mirror

NODE_ADDRESS = "10.244.0.1"  # as in tests/testbed/kube
_SERVE = f"""
import functools, http.server, sys, threading
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=sys.argv[1])
server = http.server.ThreadingHTTPServer(({NODE_ADDRESS!r}, 0), handler)
print(server.server_port, flush=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
"""
CLUSTER = "kind: Cluster\nname: dev\nsetup: s5cmd version && touch ~/was-set-up\n"


@pytest.fixture
def mirror_in_cluster(project):
    """One that pods reach, and the driver does not need."""
    require_mirror()
    command = [REPOSITORY / "tests/testbed/kube", "exec", sys.executable, "-c", _SERVE, TOOLS_MIRROR]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        project.env["SKYCTL_MIRROR"] = f"http://{NODE_ADDRESS}:{int(server.stdout.readline())}"
        yield


def is_set_up(kube, pod):
    return "was-set-up" in kube.kubectl("exec", pod, "--", "bash", "-c", "ls ~", check=False)


def test_the_driver_sends_tools_to_a_stored_job_before_it_detaches(project, kube):
    require_mirror()
    project.write("job.yaml", "kind: Job\nname: copy\nnum_nodes: 2\nrun: s5cmd version && echo provided; sleep 600\n")
    [note] = notes(project)["job/copy"]
    assert note.startswith("gets s5cmd ") and note.endswith(", unless its node has it")
    project.apply("--detach")
    kube.wait_for_log("provided", count=2)


def test_pods_fetch_for_themselves_and_so_come_back_with_no_driver(project, kube, mirror_in_cluster):
    project.write("all.yaml", f"{CLUSTER}---\nkind: Job\nname: copy\nrun: s5cmd version\n")
    project.apply()
    assert not (project.home / "packages").exists()
    [pod] = kube.pods("Running")
    kube.kubectl("delete", "pod", pod)
    wait_until(lambda: is_set_up(kube, pod), timeout=120)


def test_the_plan_refuses_what_the_default_image_lacks_if_runtime_is_off(project, kube):
    project.write("skyctl.yaml", "project: test\nproviders: {kubernetes: {}}\nruntime: off\n")
    project.write("job.yaml", "kind: Job\nname: a\nrun: conda list\n")
    assert "job/a needs conda, which its image lacks, and `runtime` is off" in project.run("plan", code=1).stderr
