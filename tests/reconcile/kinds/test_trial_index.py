"""The running totals that spare a sweep's step, a Pool's and a Cluster's from reading every Job."""

import random
from dataclasses import replace

from skyctl.model.resource import Accepted, Content, JobProgress, Resource, Status, Wait
from skyctl.model.unit import Marks
from skyctl.model.world import World
from skyctl.reconcile.kinds import decide
from skyctl.reconcile.kinds.job.trial_index import TrialIndex
from skyctl.reconcile.kinds.shared.step import Situation
from skyctl.spec.models.manifest import Job

SWEEP = "job/sweep"


def job(address, **keys):
    manifest = Job.model_validate({"kind": "Job", "name": "n", "run": "true"} | keys)
    return Resource(address, 1, Accepted(Content(manifest.canonical()), version="v", task_id="t_1"))


def step_sweep(world):
    step = decide(Situation(1, world.resources[SWEEP], world, {}, Marks(*"123456")))
    for resource in (*step.members.values(), replace(step.resource, progress=step.progress)):
        world.put_resource(resource)
    return step


def stepped(trial, status, wait, **more):
    outcome = status if status.final else None
    progress = JobProgress(
        status, wait=wait, revision=trial.revision, generation=trial.accepted.generation, outcome=outcome, **more
    )
    return replace(trial, progress=progress)


def totals(index):
    return index.due, +index.tally, index.active, index.outdated, index.strays, +index.waits, +index.wakes, index.queued


def test_an_index_that_is_kept_current_equals_one_built_afresh():
    world, dice = World([job(SWEEP, num_jobs=40)]), random.Random(1)
    for _ in range(200):
        step_sweep(world)
        trial = dice.choice(world.members_of(SWEEP))
        change = dice.choice(
            [
                stepped(trial, Status.RUNNING, Wait.NODES),
                stepped(trial, Status.PENDING, Wait.QUEUE, queued=1, wakes=("cluster/a",)),
                stepped(trial, Status.SUCCEEDED, Wait.NOTHING),
                stepped(trial, Status.FAILED, Wait.DRIVER),
                replace(trial, actions=replace(trial.actions, starts=trial.actions.retries + 1)),
                replace(trial, accepted=replace(trial.accepted, version="old")),
                replace(trial, accepted=replace(trial.accepted, upstream={"job/other": "x"})),
                replace(trial, address=f"{SWEEP}/unlisted"),
                None,
            ]
        )
        world.put_resource(change) if change else world.forget(trial)
        sweep = world.resources[SWEEP]
        assert totals(world.member_index(sweep, TrialIndex)) == totals(TrialIndex(sweep, world.members_of(SWEEP)))


def test_a_sweep_that_is_under_way_does_not_list_its_trials(monkeypatch):
    world = World([job(SWEEP, num_jobs=40)])
    first = next(iter(step_sweep(world).members.values()))
    world.put_resource(stepped(first, Status.SUCCEEDED, Wait.NOTHING))
    monkeypatch.delattr(World, "members_of")
    step = step_sweep(world)
    assert (len(step.members), step.progress.tally) == (1, {Status.SUCCEEDED: 1, Status.PENDING: 39})


def test_the_demand_on_a_pool_and_a_cluster_follows_the_jobs_that_wait():
    a, b = (stepped(job(f"job/{name}", runs_on="pool/p"), Status.PENDING, Wait.QUEUE, queued=2) for name in "ab")
    world = World([a, b])
    assert world.demand.slots["pool/p"] == 4
    world.put_resource(stepped(a, Status.PENDING, Wait.DRIVER, wakes=("cluster/c",)))
    assert (world.demand.slots["pool/p"], world.demand.wakes["cluster/c"]) == (2, 1)
    world.forget(a)
    world.forget(b)
    assert (world.demand.slots["pool/p"], world.demand.wakes["cluster/c"]) == (0, 0)
