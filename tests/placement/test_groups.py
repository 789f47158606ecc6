"""A group whose Jobs use each other's host names goes to one region."""

from dataclasses import replace

from skyctl.model.capacity import Capacity, Offer
from skyctl.placement.allocate import allocate, never_together
from skyctl.placement.requests import CapacityRequest, FreeCapacity, Impossible, Queued, Together
from skyctl.spec.models.resources import read_resources


def labs(**cpus):
    """Each is its total, and what is free."""
    offers = [
        Offer("ssh", f"ssh/{name}/host", name, Capacity(total, 64), Capacity(free, 64), pool=f"ssh/{name}")
        for name, (total, free) in cpus.items()
    ]
    return FreeCapacity(offers, ["ssh"])


def pair(together):
    candidates = read_resources({"cpus": 4}).candidates
    return [CapacityRequest(name, candidates, 1, group="g", group_size=2, together=together) for name in "ab"]


def places(answers):
    return [answer.offers[0].place for answer in answers.values()]


def test_it_goes_where_all_of_it_fits_and_waits_for_that():
    assert places(allocate(pair(Together.PREFERRED), labs(a=(4, 4), b=(8, 8)))) == ["ssh/b"] * 2
    assert {type(each) for each in allocate(pair(Together.PREFERRED), labs(a=(4, 4), b=(8, 4))).values()} == {Queued}


def test_if_no_region_could_hold_it_it_is_split_unless_it_has_inter_connection():
    small = labs(a=(4, 4), b=(4, 4))
    assert places(allocate(pair(Together.PREFERRED), small)) == ["ssh/a", "ssh/b"]
    assert "`inter_connection`" in never_together(pair(Together.REQUIRED), small)
    assert {type(each) for each in allocate(pair(Together.REQUIRED), small).values()} == {Impossible}


def test_a_job_that_is_recovered_returns_to_the_rest():
    alone = replace(pair(Together.REQUIRED)[0], group_size=1, region="ssh/b")
    assert places(allocate([alone], labs(a=(8, 8), b=(8, 4)))) == ["ssh/b"]
