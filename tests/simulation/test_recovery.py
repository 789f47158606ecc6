"""P14: recovery is unlimited only for a confirmed loss, and work that may have finished is not repeated."""

from unittest import mock

import pytest

from skyctl.model.observed import Ending, Stage
from skyctl.model.provider import CannotStart
from skyctl.model.resource import Status, Wait
from tests.simulation.history import History
from tests.simulation.manifests import SLOTS, TICK_SECONDS

ENDLESS = SLOTS["job"]["gpu"] | {"run": "serve"}


def resource(stage, address="job/job"):
    return stage.store.world().resources[address]


def until_running(history):
    """Gives whether a task's `run` came to start."""
    for _ in range(40):
        history.run(1, seconds=5)
        if any(p.rank.stage is Stage.RUNNING and not p.rank.over for m in history.cloud.ours for p in m.processes):
            return True
    return False


def kill_supervisors(history):
    for process in (process for machine in history.cloud.ours for process in machine.processes):
        process.end(Ending.LOST)


def lose_each_attempt(history, is_confirmed, most=6):
    for _ in range(most):
        if until_running(history):
            history.preempt(0, True) if is_confirmed else kill_supervisors(history)


def test_a_confirmed_loss_is_recovered_from_every_time(stage):
    history = History(stage)
    history.edit("job", ENDLESS)
    lose_each_attempt(history, is_confirmed=True)
    assert until_running(history)
    assert resource(stage).progress.attempts == 7


@pytest.mark.parametrize(("restarts", "attempts"), [(0, 3), (4, 5)])
def test_any_other_loss_is_bounded(stage, restarts, attempts):
    history = History(stage)
    history.edit("job", ENDLESS | {"resources": {"job_recovery": {"max_restarts_on_errors": restarts}}})
    lose_each_attempt(history, is_confirmed=False)
    job = resource(stage)
    assert (job.status, job.progress.attempts, history.cloud.machines) == (Status.FAILED, attempts, {})
    assert job.message.endswith(f"that has happened {attempts} times, so it is not tried again")
    history.order("job", "retry")
    assert until_running(history)


def test_a_cluster_whose_run_keeps_being_cut_short_fails(stage):
    history = History(stage)
    history.edit("cluster", "serving")
    lose_each_attempt(history, is_confirmed=False)
    cluster = resource(stage, "cluster/cluster")
    assert (cluster.status, cluster.progress.attempts) == (Status.FAILED, 3)


def test_a_job_whose_node_is_gone_with_no_word_is_held_until_it_is_retried(stage):
    history = History(stage)
    history.declare({"job": "gpu", "next": "after_job"})
    assert until_running(history)
    history.preempt(0, True, False)
    plan = history.plan(history.manifests).plan
    assert not plan.changes
    assert "job/job may have finished" in plan.warnings[0]
    history.run(30)
    job = resource(stage)
    assert (job.status, job.wait, job.progress.attempts) == (Status.UNKNOWN, Wait.NOTHING, 1)
    assert resource(stage, "job/next").message == "waiting for job/job, which is UNKNOWN"
    history.order("job", "retry")
    history.settle()
    assert resource(stage).progress.attempts == 2


def test_a_loss_of_its_cluster_does_not_show_that_a_job_had_not_finished(stage):
    history = History(stage)
    history.take(("edit", "cluster", "small"), ("run", 12), ("edit", "job", "tenant"))
    assert until_running(history)
    history.take(("kill", True), ("preempt", 0, True), ("run", 30))
    assert (resource(stage).status, resource(stage, "cluster/cluster").status) == (Status.UNKNOWN, Status.UP)


def test_a_job_that_was_being_watched_is_recovered_from_the_preemption_of_its_worker(stage):
    history = History(stage)
    history.take(("edit", "cluster", "small"), ("run", 12), ("edit", "job", SLOTS["job"]["tenant"] | {"run": "serve"}))
    assert until_running(history)
    history.take(("preempt", 0, True), ("run", 40))
    assert (resource(stage).status, resource(stage).progress.attempts) == (Status.RUNNING, 2)


def test_a_gang_with_a_rank_that_still_runs_had_not_finished(stage):
    history = History(stage)
    history.edit("job", ENDLESS | {"num_nodes": 2})
    assert until_running(history)
    history.take(("kill", True), ("preempt", 0, False, False), ("run", 3))
    assert until_running(history)
    assert resource(stage).progress.attempts == 2


def test_a_run_that_cannot_start_rents_one_machine(stage):
    history = History(stage)
    with mock.patch.object(history.cloud.operator, "deliver", side_effect=CannotStart("no such image")):
        history.take(("edit", "job", "gpu"), ("run", 60))
    job = resource(stage)
    assert (job.status, job.message, len(stage.store.units())) == (Status.FAILED_SETUP, "no such image", 1)


def test_replicas_that_can_no_longer_start_are_not_rented_for_ever(stage):
    history = History(stage)
    history.edit("service", "one")
    history.settle()
    with mock.patch.object(history.cloud.operator, "deliver", side_effect=CannotStart("no such image")):
        history.take(("preempt", 1, True), ("run", 200, 20))
    service = resource(stage, "service/service")
    assert (service.wait, service.replica_set.made) == (Wait.PERSON, 12)
    assert service.message.endswith("no such image; no more are started until `skyctl retry`")
    history.order("service", "retry")
    history.settle()


def test_schedules_and_pauses_follow_a_clock_that_is_put_back(stage):
    history = History(stage)
    history.clock.now += 30 * 86_400
    history.take(("edit", "timer", "gpu"), ("edit", "job", ENDLESS))
    assert until_running(history)
    history.preempt(0, True)
    while not resource(stage).progress.not_before:
        history.run(1, seconds=0.1)
    history.clock.now -= 30 * 86_400
    history.kill(after_effects=True)
    assert until_running(history)
    assert resource(stage, "job/timer").calendar.next <= history.clock.now + TICK_SECONDS
    history.take(("next_tick", 0), ("run", 20))
    assert stage.tally["reached: tick"]


def test_a_tick_does_not_come_twice_when_the_clock_is_put_back_over_it(stage):
    history = History(stage)
    history.take(("edit", "timer", "gpu"), ("run", 3), ("next_tick", 0), ("run", 20))
    history.clock.now -= 60
    history.take(("kill", True), ("run", 80))
    assert len(stage.store.runs()) == 1


@pytest.mark.parametrize("loss", ["machine", "node", "processes"])
def test_a_new_replica_that_is_lost_while_no_driver_observes_is_not_blamed_for_being_unready(stage, loss):
    history = History(stage)
    history.edit("service", "one")
    with mock.patch.object(history.cloud, "is_serving", lambda _: False):
        history.run(30)
    assert history.referee.world.resources["service/service"].replica_set.members[1].started_at
    [machine] = (each for each in history.cloud.ours if each.unit.address == "service/service/1")
    if loss == "machine":
        del history.cloud.machines[machine.unit.id]
    elif loss == "node":
        machine.boxes.clear()
    else:
        machine.processes[0].end(Ending.LOST)
    history.clock.now += 3600
    history.kill(after_effects=False)
    history.settle()
