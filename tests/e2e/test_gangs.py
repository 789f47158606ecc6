"""Gangs and groups on this machine."""

from tests.e2e.support import assert_nothing_is_left, cluster, declare, job, note
from tests.providers.ssh.lab import require_sshd

GROUP = """name: pair
execution: parallel
inter_connection: true
---
name: server
num_nodes: 2
run: "true"
---
name: client
run: |
  python3 -c 'import socket; print(socket.gethostbyname("client-0.pair"))' >>@OUT@/found
  exec 3<>/dev/udp/client-0.pair/9  # bash's own look-up, which sends nothing
"""


def test_nodes_on_one_machine_have_an_address_each_that_leads_to_their_own_gpus(project):
    require_sshd()
    project.fake_gpus("NVIDIA L4", "NVIDIA L4")
    visit = note("seen", "$ip $(ssh $ip 'echo $CUDA_VISIBLE_DEVICES ${HOME##*/}')")
    run = f"[ $SKYPILOT_NODE_RANK = 0 ] || exit 0\nfor ip in $SKYPILOT_NODE_IPS; do\n{visit}done"
    project.write("run.sh", run)
    declare(project, job("a", "bash run.sh", workdir=".", num_nodes=2, resources={"accelerators": "L4:1"}))
    project.apply()
    assert project.lines("seen") == ["127.0.0.1 0 node-0", "127.0.0.2 1 node-1"]
    assert_nothing_is_left(project)


def test_a_group_that_is_run_again_under_new_names_keeps_its_host_names(project):
    project.write("pair.yaml", GROUP)
    for _ in range(2):
        project.run("run", "pair.yaml", "--yes")
    assert project.lines("found") == ["127.0.0.1"] * 2


def test_inter_connection_runs_nothing_again_and_is_refused_where_it_cannot_be_had(project):
    connected = {"name": "g", "inter_connection": True}
    declare(project, job("a", note("a"), group="g"))
    project.apply()
    declare(project, job("a", note("a"), group=connected))
    project.apply()
    assert project.lines("a") == ["1"]
    declare(project, cluster("c"), job("a", group=connected), job("b", group="g", runs_on="cluster/c"))
    assert "has `inter_connection`, and its Jobs differ in `runs_on`" in project.run("plan", code=1).stderr
