"""Jobs and Clusters on hosts that stay up."""

import shutil

import pytest

from tests.e2e.support import applied, cluster, declare, files_holding, finish, job, statuses
from tests.harness import REPOSITORY, wait_until
from tests.providers.ssh.lab import BUSY_GPUS, HOLD, ON_LAB, free_port, note

ON_GPU = ON_LAB | {"accelerators": "L4:1"}


@pytest.mark.real_start
def test_the_example_runs_on_two_hosts_over_one_connection_each(project, lab):
    lab.up(2)
    shutil.copytree(REPOSITORY / "examples/ssh", project.root, dirs_exist_ok=True, ignore=lambda *_: ["state"])
    project.run("validate")
    lab.serve(project)
    manifest = project.root / "pi.yaml"
    manifest.write_text(manifest.read_text().replace("29500", str(free_port())))
    project.apply()
    assert [lab.logins(host) for host in lab.hosts] == [1, 1]
    assert project.run("logs", "pi").stdout == "host1 heard from host2\npi is 3.141593\n"
    assert project.changes() == {}
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()


def test_one_failing_rank_ends_the_rest(project, lab):
    lab.up(2, project)
    run = "if [ $SKYPILOT_NODE_RANK = 1 ]; then\n" + HOLD + "exit 7; fi\nsetsid sleep 600 &\n" + note("up") + "wait"
    declare(project, job("a", run, num_nodes=2, resources=ON_LAB))
    driver = project.spawn("apply", "--yes")
    lab.await_lines("up")
    lab.release()
    assert "exited with code 7 on rank 1" in finish(driver, 1)
    assert lab.units() == []
    wait_until(lambda: not lab.processes())


def test_values_arrive_byte_for_byte_on_the_named_host_and_a_secret_is_not_kept(project, lab):
    lab.up(2, project)
    value, secret = "a 'b' \"c\" $HOME `id` \\n \n\t é 模型 !x\n", "hush'\"$x\né-hush"
    run = 'printf %s "$PLAIN" >/tmp/plain; printf %s "$TOKEN" >/tmp/token\n' + note("up") + HOLD
    keys = {"envs": {"PLAIN": value}, "secrets": {"TOKEN": None}, "resources": {"infra": "ssh/lab/host2"}}
    declare(project, job("a", run, **keys))
    project.apply("--detach", env={"TOKEN": secret})
    lab.await_lines("up")
    assert [(lab.tmp(2) / name).read_bytes().decode() for name in ("plain", "token")] == [value, secret]
    assert files_holding("-hush", lab.home(2), project.root) == []


def test_destroy_leaves_nothing_of_its_own_and_all_of_another_project(project, other, lab):
    lab.up(2, project)
    lab.serve(other, "other")
    run = "mkdir -p locked/in; chmod 500 locked; setsid sleep 600 &\n" + note("up") + HOLD + "cat data >>/tmp/read"
    for each in (project, other):
        each.write("src/data", "kept\n")
        declare(each, job("a", run, num_nodes=2, workdir="src", resources=ON_LAB))
    project.apply("--detach")
    ours = lab.units()
    lab.await_lines("up", 2)
    other.apply("--detach")
    lab.await_lines("up", 4)
    theirs = [unit for unit in lab.units() if unit not in ours]
    project.run("destroy", "--yes")
    assert lab.units() == theirs
    lab.release()
    assert applied(other)["job/a"]["runs"][-1]["attempt"] == 1
    assert lab.lines("read") == ["kept", "kept"]
    other.run("destroy", "--yes")
    lab.assert_nothing_is_left()


def test_gpus_are_packed_and_a_finished_job_frees_its_own_with_no_driver(project, lab):
    lab.up(2, project)
    for host in lab.hosts:
        lab.fake_gpus(host, 2)
    run = note("gpus", "$CUDA_VISIBLE_DEVICES") + HOLD
    declare(project, job("huge", resources=ON_LAB | {"accelerators": "L4:4"}))
    assert "the largest machine in ssh/lab has" in project.run("plan", code=1).stderr
    declare(project, *(job(name, run, resources=ON_GPU) for name in "ab"), job("none", run, resources=ON_LAB))
    project.apply("--detach")
    lab.await_lines("gpus", 3)
    assert (sorted(lab.lines("gpus", 1)), lab.lines("gpus", 2)) == (["0", "1"], [""])

    def free():
        return [offer["free"]["accelerators"].get("NVIDIA L4", 0) for offer in project.json("offers")["offers"]]

    assert free() == [0, 2]
    lab.release()
    wait_until(lambda: not lab.processes())
    assert free() == [2, 2]


def test_a_gpu_that_another_program_computes_on_is_given_to_no_task(project, lab):
    lab.up(1, project)
    lab.install(1, "nvidia-smi", BUSY_GPUS)
    assert "GPU 0 is in use by another program" in project.run("check").stdout
    declare(project, *(job(name, note("gpus", "$CUDA_VISIBLE_DEVICES"), resources=ON_GPU) for name in "ab"))
    project.apply()
    assert lab.lines("gpus") == ["1", "1"]


def test_two_projects_at_once_never_share_a_gpu(project, other, lab):
    lab.up(1, project)
    lab.serve(other, "other")
    lab.fake_gpus(1, 2)
    run = (
        "set -e; mkdir /tmp/gpu$CUDA_VISIBLE_DEVICES\n"
        + note("ran")
        + HOLD
        + "sleep 0.5; rmdir /tmp/gpu$CUDA_VISIBLE_DEVICES"
    )
    for each in (project, other):
        declare(each, *(job(name, run, resources=ON_GPU) for name in "abc"))
    drivers = [each.spawn("apply", "--yes") for each in (project, other)]
    lab.await_lines("ran", 2)
    lab.release()
    for driver in drivers:
        finish(driver)
    assert lab.lines("ran") == ["1"] * 6


def test_a_cluster_over_two_hosts_takes_jobs_and_keeps_its_disks_through_a_stop(project, lab):
    lab.up(2, project)
    dev = cluster("dev", num_nodes=2, resources=ON_LAB, setup="hostname >>~/mine", run="sleep 600")
    guest = job("guest", "cat ~/mine >>/tmp/read", runs_on="cluster/dev", num_nodes=2)
    declare(project, dev, guest)
    project.apply()
    assert lab.lines("read") == ["host1", "host2"]
    project.run("stop", "dev")
    wait_until(lambda: not lab.processes())
    project.run("start", "dev")
    assert project.run("exec", "dev", "--node", "1", "--", "cat ~/mine").stdout == "host2\n"
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()


def test_autostop_waits_for_a_job_on_the_other_host_and_a_job_wakes_the_cluster(project, lab):
    lab.up(2, project)
    dev = cluster("dev", num_nodes=2, resources=ON_LAB | {"autostop": {"idle_minutes": 0}})
    declare(project, dev)
    project.apply()
    wait_until(lambda: not lab.processes())
    assert statuses(project, "--refresh") == {"cluster/dev": "STOPPED"}
    assert project.changes() == {}
    run = "[ $SKYPILOT_NODE_RANK = 0 ] || sleep 5\n" + note("done")
    declare(project, dev, job("guest", run, runs_on="cluster/dev", num_nodes=2))
    project.apply()
    assert lab.lines("done") == ["1", "1"]
    wait_until(lambda: not lab.processes())
    project.apply()
    assert all(list(lab.home(host).glob(".skyctl-nodes/*/*/node-*/.skyctl/halted")) for host in lab.hosts)


def test_lost_state_is_recovered_from_the_hosts(project, lab):
    lab.up(2, project)
    declare(project, job("a", note("ran") + HOLD, num_nodes=2, resources=ON_LAB))
    project.apply("--detach")
    units = lab.units()
    shutil.rmtree(project.state.parent)
    assert "state recover" in project.apply(code=1).stderr
    assert lab.units() == units
    project.run("state", "recover")
    lab.release()
    assert applied(project)["job/a"]["status"] == "SUCCEEDED"
    assert (lab.lines("ran"), lab.units()) == (["1", "1"], [])
