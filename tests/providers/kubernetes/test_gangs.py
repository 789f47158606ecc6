"""Pods that log in to each other, on an image with no OpenSSH, and the host names of a group."""

import json

from tests.e2e.support import applied, cluster, declare, finish, job
from tests.harness import wait_until

LAUNCH = """set -e
[ $SKYPILOT_NODE_RANK = 0 ] || exit 0
peer=$(echo "$SKYPILOT_NODE_IPS" | tail -n 1)
echo weights >file && scp file $peer:sky_workdir/
ssh $peer 'echo "rank $SKYPILOT_NODE_RANK of user $(id -u) has $(cat sky_workdir/file) and $FROM_POD"'
"""
TABLE = "source /skyctl/own/enter; cat .skyctl/link/table"
GROUP = """name: pair
execution: parallel
primary_tasks: [client]
---
name: server
run: python3 -m http.server 8080
---
name: client
config: {kubernetes: {pod_config: {spec: {securityContext: {runAsUser: 4321}}}}}
run: curl -fsS --retry 60 --retry-delay 1 --retry-all-errors -o /dev/null "server-0.${SKYPILOT_JOBGROUP_NAME}:8080"
---
name: root
run: getent hosts client-0.pair
"""


def test_a_user_with_no_name_logs_in_to_a_pod_whose_run_has_ended(project, kube):
    container = {"env": [{"name": "FROM_POD", "value": "envs"}]}
    kube.configure(pod_config={"spec": {"securityContext": {"runAsUser": 4321}, "containers": [container]}})
    declare(project, job("a", LAUNCH, num_nodes=2))
    project.apply()
    assert project.run("logs", "a").stdout == "rank 1 of user 4321 has weights and envs\n"


def test_pods_take_logins_on_port_22_unless_the_task_may_want_it(project, kube):
    probe = """[ "$SKYPILOT_NODE_RANK" = 0 ] || exit 0
    ls ~/.ssh
    timeout 3 bash -c "echo > /dev/tcp/$(echo "$SKYPILOT_NODE_IPS" | tail -1)/22"
    """
    project.write("code/serve.sh", "/usr/sbin/sshd -D\n")
    bind = "[ ! -e ~/.ssh ] && python3 -c 'import socket; socket.create_server((\"\", 22))'"
    declare(project, job("train", probe, num_nodes=2), job("own", bind, workdir="code", num_nodes=2))
    project.apply()
    assert project.run("logs", "train").stdout.split()[:4] == ["config", "id_ed25519", "id_ed25519.pub", "known_hosts"]


def test_pods_that_were_held_back_start_with_no_skyctl_running(project, kube):
    kube.configure(pod_config={"spec": {"schedulingGates": [{"name": "example.com/queue"}]}})
    declare(project, job("a", "echo ran with $SKYPILOT_NODE_IPS", setup="true", num_nodes=2))
    driver = project.spawn("apply", "--yes")
    wait_until(lambda: len(kube.pods()) == 2 and project.status("a")["runs"])
    driver.terminate()
    driver.wait()
    for pod in kube.pods():
        kube.kubectl("patch", "pod", pod, "-p", json.dumps({"spec": {"schedulingGates": None}}))
    wait_until(lambda: len(kube.pods("Succeeded")) == 2, timeout=120)
    addresses = " ".join(pod["status"]["podIP"] for pod in kube.items("pods"))
    assert [kube.kubectl("logs", pod) for pod in kube.pods()] == [f"ran with {addresses}\n"] * 2


def test_a_head_that_comes_back_by_itself_is_found_again(project, kube):
    declare(project, cluster("c", num_nodes=2))
    project.apply()
    head, worker = kube.pods()
    kube.kubectl("delete", "pod", head)

    def knows_both():
        addresses = [pod["status"].get("podIP") for pod in kube.items("pods")]
        table = kube.kubectl("exec", worker, "--", "bash", "-c", TABLE, check=False)
        return [entry.partition(",")[0] for entry in table.split()] == addresses and addresses

    addresses = wait_until(knows_both, timeout=120)
    assert project.run("exec", "c", "--node", "1", "--", "echo $SKYPILOT_NODE_IPS").stdout.split() == addresses


def test_the_jobs_of_a_group_find_each_other_by_name(project, kube):
    project.write("pair.yaml", GROUP)
    declare(project, {"kind": "Job", "name": "pair", "task": "pair.yaml"})
    assert {item["status"] for item in applied(project).values()} == {"SUCCEEDED"}


def test_a_name_follows_a_job_that_is_recovered(project, kube):
    watch = "until [ $(sort -u seen | wc -l) = 2 ]; do getent hosts server-0.g >>seen; echo asked; sleep 0.2; done"
    declare(project, job("server", "sleep 600", group={"name": "g", "primary": False}), job("client", watch, group="g"))
    driver = project.spawn("apply", "--yes")
    kube.wait_for_log("asked")
    kube.kubectl("delete", "pod", *(pod for pod in kube.pods() if "server" in pod), "--wait=false")
    finish(driver)
