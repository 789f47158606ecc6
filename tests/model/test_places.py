from dataclasses import replace

import pytest

from skyctl.model.capacity import Capacity, Market, Offer, Shortage
from skyctl.model.unit import Marks, Rental, Unit
from skyctl.placement.allocate import take
from skyctl.placement.requests import CapacityRequest, FreeCapacity
from skyctl.spec.models.resources import read_resources

SIZE = Capacity(8, 32)


def rented(infra, cost=1):
    return Offer("lambda", infra, "1", SIZE, SIZE, hourly_cost=cost, schedules_itself=True, instance_type="big")


def unit_in(infra):
    base = "u", "job/a", "lambda", infra, ("1",), Marks(*"abcdef")
    return Unit(*base, (SIZE,), (SIZE,), generation=1, hardware=1, created_at=0, rental=Rental("big"))


@pytest.mark.parametrize(
    ("infra", "region"),
    [
        ("aws/us-east-1/us-east-1a", "aws/us-east-1"),
        ("lambda/us-east-1", "lambda/us-east-1"),
        ("lambda", "lambda"),
        ("kubernetes/arn:aws:eks:us-east-1:1:cluster/a", "kubernetes/arn:aws:eks:us-east-1:1:cluster/a"),
    ],
)
def test_a_place_need_not_end_in_a_zone(infra, region):
    assert rented(infra).region == unit_in(infra).region == region


def test_regions_without_zones_are_avoided_preferred_and_short_one_by_one():
    market = Market((rented("lambda/east"), rented("lambda/west", cost=2)))
    request = CapacityRequest("job/a", read_resources({}).candidates, 1)

    def where(shortages=(), **changes):
        capacity = FreeCapacity([], ["lambda"], markets=[market], shortages=list(shortages))
        return take(replace(request, **changes), capacity).offers[0].infra

    east, west = unit_in("lambda/east").region, unit_in("lambda/west").region
    assert where() == "lambda/east"
    assert where(avoid=(east,)) == where(prefer=west) == "lambda/west"
    assert where([Shortage(east, "big", False, 0, "its quota is used")]) == "lambda/west"
