from skyctl.model.resource import Accepted, Content, Progress, Resource, Status, Wait
from skyctl.model.world import World
from skyctl.reconcile.report.status import behind_failures


def job(name, status=Status.PENDING, wait=Wait.DEPENDENCY, needs="", group=""):
    accepted = Accepted(Content("{}"), tuple(f"job/{need}" for need in needs), group=group)
    return Resource(f"job/{name}", 0, accepted, progress=Progress(status, wait=wait))


def test_only_what_waits_for_a_failure_is_behind_one():
    failed, running = job("a", Status.FAILED, Wait.NOTHING), job("r", Status.RUNNING, Wait.NODES)
    behind = [job("b", needs="a"), job("c", needs="br", group="g"), job("d", group="g")]
    done_before = job("e", Status.SUCCEEDED, Wait.NOTHING, needs="a")
    world = World([failed, running, *behind, done_before, job("f", needs="er")])
    assert behind_failures(world) == {"job/b", "job/c", "job/d"}
