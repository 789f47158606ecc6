"""P13: a `watch` loses no data by itself."""

from tests.e2e.support import cluster, declare, homes, job, note
from tests.e2e.watching import Watch
from tests.harness import wait_until


def with_notes(project):
    declare(project, cluster("dev", resources={"cpus": 1}))
    project.apply()
    project.run("exec", "dev", "--", "echo notes > ~/work.txt")


def kept_notes(project):
    return [file.read_text() for home in homes(project, "dev") for file in home.glob("work.txt")]


def test_a_change_of_cpus_keeps_the_disk(project):
    with_notes(project)
    watch = Watch(project)
    declare(project, cluster("dev", resources={"cpus": 0.5}, setup=note("setup")))
    wait_until(lambda: project.lines("setup"))
    watch.await_line("UP", "cluster/dev")
    assert kept_notes(project) == ["notes\n"]
    watch.stop()
    declare(
        project,
        cluster("dev", resources={"cpus": 0.5}, setup=note("setup")),
        job("a", runs_on="cluster/dev", resources={"cpus": 1}),
    )
    assert "0.5 CPUs" in project.apply(code=1).stderr


def test_a_change_that_loses_the_disk_is_held_with_what_depends_on_it(project):
    with_notes(project)
    watch = Watch(project, "--interval", "1s")
    guest = job("guest", note("guest"), runs_on="cluster/dev", num_nodes=2)
    declare(project, cluster("dev", num_nodes=2), guest, job("other"))
    watch.await_line("SUCCEEDED", "job/other")
    wait_until(lambda: project.json("status")["sync"]["held_losses"] == ["cluster/dev", "job/guest"])
    assert "for `skyctl apply`: cluster/dev, job/guest" in project.run("status").stdout
    assert (kept_notes(project), project.lines("guest")) == (["notes\n"], [])
    [change] = [change for change in project.json("plan")["changes"] if change["loses_data"]]
    assert change["address"] == "cluster/dev"
    project.apply()
    assert (kept_notes(project), project.lines("guest")) == ([], ["1", "1"])
    assert project.json("status")["sync"]["held_losses"] == []
    watch.stop()


def test_an_autostop_that_would_delete_the_disk_is_held(project):
    with_notes(project)
    watch = Watch(project)
    declare(project, cluster("dev", resources={"cpus": 1, "autostop": {"idle_minutes": 0, "down": True}}))
    watch.await_line("HELD", "cluster/dev")
    assert "! its disk is lost once it is idle" in project.run("plan").stdout
    assert kept_notes(project) == ["notes\n"]
    watch.stop()


def test_prune_approves_the_loss(project):
    with_notes(project)
    watch = Watch(project, "--prune")
    declare(project, cluster("dev", num_nodes=2))
    wait_until(lambda: len(homes(project, "dev")) == 2 and not kept_notes(project))
    watch.stop()
