"""The step of a scheduled Job, on a clock that each test sets."""

from dataclasses import replace
from datetime import datetime

import pytest
from pydantic import ValidationError

from skyctl.model.resource import Accepted, Content, Progress, Resource, Status, Wait
from skyctl.model.unit import Marks
from skyctl.model.world import World
from skyctl.reconcile.kinds import decide
from skyctl.reconcile.kinds.shared.step import Situation
from skyctl.spec.models.manifest import Job
from skyctl.spec.models.schedule import Schedule

JOB = "job/nightly"


def at(text):
    return datetime.fromisoformat(text if "T" in text else f"2027-01-01T{text}Z").timestamp()


class Scheduled:
    def __init__(self, since="00:30", **schedule):
        self.world, self.events = World([Resource(JOB, 1, Accepted(Content("")))]), []
        self.accept(since, **schedule)

    @property
    def job(self):
        return self.world.resources[JOB]

    def accept(self, time, run="true", **schedule):
        manifest = Job.model_validate(
            {"kind": "Job", "name": "n", "run": run, "schedule": {"cron": "@hourly"} | schedule}
        )
        generation = self.job.accepted.generation + 1
        accepted = Accepted(Content(manifest.canonical()), generation=generation, version=run, task_id="t_1")
        self.world.put_resource(replace(self.job, accepted=accepted, revision=self.job.revision + 1))
        return self.step(time, is_watch=False)

    def order(self, **orders):
        self.world.put_resource(replace(self.job, actions=replace(self.job.actions, **orders)))

    def step(self, time, is_watch=True):
        """The times of the ticks that it starts."""
        step = decide(Situation(at(time), self.job, self.world, {}, Marks(*"123456"), is_watch=is_watch))
        new = [
            member.accepted.member.values["SKYCTL_TICK"][11:16]
            for key, member in step.members.items()
            if key not in self.world.resources
        ]
        for resource in (*step.members.values(), replace(self.job, progress=step.progress)):
            self.world.put_resource(resource)
        self.events += step.events
        return new

    def end(self, outcome=Status.SUCCEEDED):
        for tick in self.world.members_of(JOB):
            if tick.accepted.deleting:
                self.world.forget(tick)
            elif not tick.outcome:
                done = Progress(outcome, wait=Wait.NOTHING, revision=tick.revision, generation=tick.accepted.generation)
                self.world.put_resource(replace(tick, progress=replace(done, outcome=outcome, outcome_message="why")))


def test_it_runs_once_for_each_tick_and_never_on_apply():
    job = Scheduled()
    assert (job.job.status, job.job.progress.message) == (Status.SCHEDULED, "next at 2027-01-01 01:00 UTC")
    assert job.step("00:59:59") == job.step("01:00", is_watch=False) == job.accept("01:00", run="new") == []
    assert job.step("01:00:01") == ["01:00"]
    job.end()
    assert job.step("01:00:02") == job.accept("01:01", run="newer") == job.step("01:02") == []
    assert job.step("00:59") == job.step("01:00:01") == []  # the clock was set back
    assert job.step("02:00") == ["02:00"]


def test_a_new_cron_counts_from_when_it_is_applied():
    job = Scheduled(catch_up=True)
    assert job.accept("05:20", cron="15,45 * * * *", catch_up=True) == job.step("05:21") == []
    assert job.step("05:45") == ["05:45"]


@pytest.mark.parametrize(
    ("catch_up", "time", "started"), [(False, "05:30", []), (False, "05:04", ["05:00"]), (True, "05:30", ["05:00"])]
)
def test_of_missed_ticks_at_most_the_latest_runs(catch_up, time, started):
    job = Scheduled(catch_up=catch_up)
    assert job.step(time) == started
    assert [status for status, _ in job.events] == ([] if started else ["SKIPPED"])
    job.end()
    assert job.step("05:31") == []


@pytest.mark.parametrize(
    ("overlap", "meanwhile", "afterwards", "is_cancelled"),
    [
        ("skip", [], [], False),
        ("queue", [], ["03:00"], False),
        ("replace", [], ["03:00"], True),
        ("allow", ["02:00", "03:00"], [], False),
    ],
)
def test_overlap(overlap, meanwhile, afterwards, is_cancelled):
    job = Scheduled(overlap=overlap)
    job.step("01:00")
    assert job.step("02:00") + job.step("03:00") == meanwhile
    assert job.world.members_of(JOB)[0].actions.cancelled is is_cancelled
    job.end()
    assert job.step("03:10") == afterwards


def test_retry_runs_one_now_and_a_failure_is_told_once():
    job = Scheduled()
    job.order(retries=1)
    assert job.step("00:40", is_watch=False) == ["00:40"]
    job.end(Status.FAILED)
    assert job.step("00:41") == job.step("00:42") == []
    assert (job.job.has_failed, [status for status, _ in job.events]) == (True, ["TICK_FAILED"])
    assert job.step("01:00") == ["01:00"]


def test_a_suspended_job_misses_its_ticks():
    job = Scheduled()
    job.order(suspended_at=9)
    assert job.step("01:00") == []
    job.order(suspended_at=0)
    assert job.step("01:30") == []
    assert job.step("02:00") == ["02:00"]


def test_only_the_latest_ticks_are_kept():
    job = Scheduled()
    for hour in range(1, 20):
        job.step(f"{hour:02}:00")
        job.end()
    assert len(job.world.members_of(JOB)) == 11


@pytest.mark.parametrize(
    ("cron", "start", "ticks"),
    [
        ("30 2 * * *", "2027-03-27T12:00Z", ["03-28 03:00 CEST", "03-29 02:30 CEST"]),
        ("30 2 * * *", "2027-10-30T12:00Z", ["10-31 02:30 CEST", "11-01 02:30 CET"]),
        ("30 2 * * *", "2027-10-31T01:10Z", ["11-01 02:30 CET"]),
        ("30 * * * *", "2027-10-31T00:00Z", ["10-31 02:30 CEST", "10-31 02:30 CET", "10-31 03:30 CET"]),
        ("0 9 13 * fri", "2027-01-09T00:00Z", ["01-13 09:00 CET", "01-15 09:00 CET"]),
    ],
)
def test_daylight_saving_neither_skips_nor_repeats_a_set_time(cron, start, ticks):
    schedule, moment = Schedule(cron=cron, timezone="Europe/Paris"), at(start)
    for tick in ticks:
        moment = schedule.next_after(moment)
        assert schedule.shown(moment) == f"2027-{tick}"
        assert schedule.latest_by(moment) == schedule.latest_by(moment + 59.5) == moment


@pytest.mark.parametrize("cron", ["0 0 31 feb *", "0 0 * * fri-mon"])
def test_a_cron_that_never_comes_is_refused(cron):
    with pytest.raises(ValidationError):
        Schedule(cron=cron)
