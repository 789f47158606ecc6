"""A pod has somewhere to write, and its own files, whatever its home is."""

import os

from tests.e2e.support import cluster, declare, job
from tests.harness import wait_until
from tests.providers.kubernetes.test_jobs import pod_spec, runs

VOLUME = {"kind": "Volume", "name": "home", "size": 1, "config": {"access_mode": "ReadWriteMany"}}
# Each waits until all have been unpacked, so that any mix-up of their files shows.
MEET = "touch {0}/came-$ME-$SKYPILOT_NODE_RANK; until (($(ls {0}/came-* | wc -l) >= {1})); do sleep 0.1; done; "


def own_code(project, name, **more):
    project.write(f"{name}/code.txt", f"code of {name}\n")
    project.write(f"{name}.conf", f"settings of {name}\n")
    return job(name, workdir=name, envs={"ME": name}, **more)


def test_a_pod_with_a_read_only_root_runs_and_sees_its_images_home(project, kube):
    def locked(**more):
        return pod_spec(containers=[{"securityContext": {"readOnlyRootFilesystem": True, **more}}])

    write = "echo kept >~/file && cat ~/file >$(mktemp) && cat ~/file"
    declare(
        project,
        job("root", config=locked(), run=f"{write}; ls ~/.bashrc"),
        job("user", config=locked(runAsUser=1234), run=write),
        cluster("c", config=locked(), setup=write),
    )
    project.apply()
    assert [project.run("logs", name).stdout for name in ("root", "user", "c")] == [
        "kept\n/root/.bashrc\n",
        "kept\n",
        "kept\n",
    ]


def test_a_full_home_fails_the_setup_and_says_so(project, kube):
    tiny = pod_spec(
        containers=[{"volumeMounts": [{"name": "tiny", "mountPath": "/skyctl/own"}]}],
        volumes=[{"name": "tiny", "emptyDir": {"medium": "Memory", "sizeLimit": "256Ki"}}],
    )
    tiny["kubernetes"]["pod_config"]["spec"]["containers"][0]["env"] = [{"name": "HOME", "value": "/nowhere"}]
    sizes = {"stored": 600 << 10, "streamed": 2 << 20}
    for name, size in sizes.items():
        project.write(f"{name}/big", "").write_bytes(os.urandom(size))
    declare(project, *(job(name, workdir=name, config=tiny) for name in sizes))
    errors = project.apply(code=1).stderr
    for name in sizes:
        assert runs(project, name) == [("FAILED_SETUP", None)], errors
        assert "its files could not be unpacked in its pod" in project.status(name)["message"]
        assert "big" in project.status(name)["message"]


def test_jobs_and_ranks_whose_home_is_one_volume_each_run_their_own_code(project, kube):
    show = MEET.format("~", 3) + "cat code.txt ~/sky_workdir/code.txt ~/app.conf; echo $SKYPILOT_NODE_RANK >result"
    claim = {"spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}}
    kube.create(("v1", "PersistentVolumeClaim", "home", claim))
    by_config = pod_spec(
        containers=[
            {"volumeMounts": [{"name": "h", "mountPath": "/home"}], "env": [{"name": "HOME", "value": "/home"}]}
        ],
        volumes=[{"name": "h", "persistentVolumeClaim": {"claimName": "home"}}],
    )
    declare(
        project,
        {"kind": "Volume", "name": "home", "use_existing": True},
        own_code(project, "a", volumes={"/root": "home"}, file_mounts={"~/app.conf": "a.conf"}, run=show, num_nodes=2),
        own_code(project, "b", config=by_config, file_mounts={"~/app.conf": "b.conf"}, run=show),
        own_code(
            project,
            "later",
            volumes={"~": "home"},
            depends_on=["job/a", "job/b"],
            resources={"job_recovery": {"max_restarts_on_errors": 1}},
            run="[[ -e tried ]] || { touch tried; exit 1; }; cat code.txt; cd; ls came-*; cat .sky_nodes/*/*/result;"
            " ls .sky_nodes/job.[ab]-*/sky_workdir/ | grep -c code.txt || :",
        ),
    )
    project.apply()
    for name, rank in [("a", 0), ("a", 1), ("b", 0)]:
        assert project.run("logs", name, "--node", rank).stdout == f"code of {name}\n" * 2 + f"settings of {name}\n"
    assert project.run("logs", "later").stdout == "code of later\ncame-a-0\ncame-a-1\ncame-b-0\n0\n1\n0\n0\n"


def test_jobs_whose_workdir_is_one_volume_each_run_their_own_code_and_write_to_it(project, kube):
    show = MEET.format(".", 2) + "cat code.txt; echo from $ME >$ME.out"
    declare(
        project,
        VOLUME,
        own_code(project, "a", volumes={"~/sky_workdir": "home"}, run=show),
        own_code(project, "b", volumes={"/root/sky_workdir": "home"}, run=show),
        job("read", volumes={"/v": "home"}, depends_on=["job/a", "job/b"], run="cat /v/*.out"),
    )
    project.apply()
    assert [project.run("logs", name).stdout for name in ("a", "b", "read")] == [
        "code of a\n",
        "code of b\n",
        "from a\nfrom b\n",
    ]


def test_clusters_share_a_home_with_their_tenants_and_keep_their_work_on_it(project, kube):
    boxes = [cluster(name, workdir=name, volumes={"/root": "home"}, setup="cat code.txt") for name in "xy"]
    for name in "xy":
        project.write(f"{name}/code.txt", f"code of {name}\n")
    declare(project, VOLUME, *boxes, own_code(project, "tenant", runs_on="cluster/x", run="cat code.txt; touch ~/seen"))
    project.apply()
    assert [project.run("logs", name).stdout for name in ("x", "y", "tenant")] == [
        f"code of {name}\n" for name in ("x", "y", "tenant")
    ]
    assert (
        project.run("exec", "y", "--", "echo notes >notes; cat code.txt; ls ~/seen").stdout == "code of y\n/root/seen\n"
    )
    kube.kubectl("delete", "pod", *(pod for pod in kube.pods() if pod.startswith("sky-y-")))
    assert wait_until(lambda: project.run("exec", "y", "--", "cat notes", code=None).stdout) == "notes\n"


def test_a_services_replicas_and_gateway_share_a_home(project, kube):
    mount = {"containers": [{"volumeMounts": [{"name": "h", "mountPath": "/root"}]}]}
    kube.configure(pod_config={"spec": mount | {"volumes": [{"name": "h", "hostPath": {"path": str(project.out)}}]}})
    project.write("site/index.html", "served\n")
    service = {"replicas": 2, "readiness_probe": "/", "load_balancing_policy": "round_robin"}
    run = "echo $SKYPILOT_SERVE_REPLICA_ID >>~/replicas; python3 -m http.server $SKYCTL_PORT"
    web = {"kind": "Service", "name": "web", "workdir": "site", "service": service, "resources": {"ports": 8080}}
    declare(project, web | {"run": run})
    project.apply()
    curl = ("exec", kube.pods("Running")[0], "--", "curl", "-sm2", project.status("web")["endpoint"])
    assert wait_until(lambda: kube.kubectl(*curl, check=False)) == "served\n"
    assert (sorted(project.lines("replicas")), len(kube.pods())) == (["1", "2"], 3)


def test_a_cluster_whose_container_restarts_keeps_its_home_and_is_set_up_again(project, kube):
    declare(project, cluster("c", setup="echo set up >>~/setups"))
    project.apply()
    project.run("exec", "c", "--", "echo mine >~/notes; echo mine >draft")
    [pod] = kube.pods()
    kube.kubectl("exec", pod, "--", "bash", "-c", "kill 1", check=False)
    read = ("exec", pod, "--", "bash", "-c", "cat ~/notes ~/sky_workdir/draft ~/setups; ls ~/.bashrc")
    wait_until(lambda: kube.kubectl(*read, check=False) == "mine\nmine\nset up\nset up\n/root/.bashrc\n")
    project.apply()
    assert (project.status("c")["status"], project.changes()) == ("UP", {})
    assert kube.items("pods")[0]["status"]["containerStatuses"][0]["restartCount"] == 1
