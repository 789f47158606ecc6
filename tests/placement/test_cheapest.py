from dataclasses import replace

import pytest

from skyctl.model.capacity import Shortage
from skyctl.placement.allocate import allocate, take
from skyctl.placement.requests import CapacityRequest, Impossible, Queued
from skyctl.placement.search import search
from skyctl.spec.models.resources import Candidate, read_resources
from skyctl.spec.settings.money import Budget, Price
from tests.placement.rented import capacity

SPOT_L4 = {"accelerators": "L4", "use_spot": True}


def request(written, name="job/a", nodes=1, **changes):
    resources = read_resources(written)
    return CapacityRequest(name, resources.candidates, nodes, is_ordered=bool(resources.ordered), **changes)


def where(answer):
    offer = answer.offers[0]
    return f"{offer.instance_type} {offer.infra.rpartition('/')[2]}".strip()


@pytest.mark.parametrize(
    ("resources", "chosen", "cost"),
    [
        ({}, "m6i.2xlarge east-a", 0.4),
        ({"cpus": "2+"}, "m6i.large east-a", 0.1),
        ({"cpus": 8}, "m6i.2xlarge east-a", 0.4),
        ({"cpus": 8, "memory": "8+"}, "c6i.2xlarge east-a", 0.34),
        ({"cpus": "4+", "memory": "4x"}, "m6i.2xlarge east-a", 0.4),
        ({"memory": "20+"}, "m6i.2xlarge east-a", 0.4),
        ({"cpus": 2, "use_spot": True}, "m6i.large west-a", 0.03),
        ({"cpus": 2, "local_disk": "nvme"}, "m6id.large east-a", 0.12),
        ({"instance_type": "m6g.large"}, "m6g.large east-a", 0.05),
        ({"instance_type": "g6.2xlarge"}, "g6.2xlarge east-a", 1),
        ({"accelerators": "l4"}, "g6.xlarge east-a", 0.8),
        ({"accelerators": "L4", "cpus": "8+"}, "g6.2xlarge east-a", 1),
        ({"accelerators": "L4", "infra": "aws/west"}, "g6.xlarge west-a", 0.9),
        (SPOT_L4, "g6.xlarge east-b", 0.25),
        ({"accelerators": "A100:8"}, "p4d.24xlarge east-a", 32),
        ({"accelerators": "80GB+:8"}, "p4de.24xlarge west-a", 30),
        ({"accelerators": {"A100": 8, "L4": 1}}, "g6.xlarge east-a", 0.8),
        ({"accelerators": ["A100:8", "L4"]}, "p4d.24xlarge east-a", 32),
        ({"accelerators": ["A100:8", "L4"], "max_hourly_cost": 5}, "g6.xlarge east-a", 0.8),
        ({"accelerators": {"H100": 8, "A100": 8}}, "p4d.24xlarge east-a", 32),
        ({"accelerators": "H100:8"}, "p5.48xlarge east-a", None),
    ],
)
def test_the_cheapest_that_matches_is_chosen(resources, chosen, cost):
    answer = take(request(resources), capacity())
    assert (where(answer), answer.hourly_cost) == (chosen, cost)


def test_a_gang_is_in_one_zone_and_its_cap_is_for_each_node():
    answer = take(request({"accelerators": "L4", "max_hourly_cost": 0.8}, nodes=3), capacity())
    assert ({offer.infra for offer in answer.offers}, answer.hourly_cost) == ({"aws/east/east-a"}, 2.4)


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"accelerators": "A100:4"}, "no machine with A100:4 is on offer in any provider; the nearest offers are p4de"),
        ({"accelerators": "A100:8", "use_spot": True}, "no spot machine with A100:8"),
        ({"instance_type": "g6.large"}, "the nearest offers are g6.xlarge in aws/east/east-a (4 CPUs"),
        ({"accelerators": "L4", "max_hourly_cost": 0.5}, "g6.xlarge in aws/east/east-a at $0.80 an hour, over its"),
        ({"accelerators": "H100:8", "max_hourly_cost": 500}, "has no price in the catalog"),
    ],
)
def test_what_cannot_fit_is_told_what_comes_closest(resources, words):
    answer = take(request(resources), capacity())
    assert isinstance(answer, Impossible) and words in answer.message


def test_it_fails_over_by_zone_region_and_provider_and_then_waits():
    wanted = request({"ordered": [{"infra": "aws", **SPOT_L4}, {"infra": "ssh", "accelerators": "L4"}]})
    shortages, places = [], []
    for place in ("aws/east/east-b", "aws/east/east-a", "aws/west"):
        places.append(where(take(wanted, capacity(box=True, shortages=shortages))))
        shortages.append(Shortage(place, "g6.xlarge", True, 0, "it is sold out"))
    places.append(where(take(wanted, capacity(box=True, shortages=shortages))))
    assert places == ["g6.xlarge east-b", "g6.xlarge east-a", "g6.xlarge west-a", "box"]
    assert "it is sold out" in take(request(SPOT_L4), capacity(shortages=shortages)).message
    assert where(take(request({"accelerators": "L4"}), capacity(shortages=shortages))) == "g6.xlarge east-a"


@pytest.mark.parametrize(
    ("history", "zone"),
    [
        ({"avoid": ("aws/east",)}, "west-a"),
        ({"avoid": ("aws/east", "aws/west")}, "east-b"),
        ({"prefer": "aws/west"}, "west-a"),
        ({"zones": ("aws/east/east-a",)}, "east-a"),
    ],
)
def test_recovery_and_volumes_come_before_price(history, zone):
    assert where(take(request(SPOT_L4, **history), capacity())) == f"g6.xlarge {zone}"


@pytest.mark.parametrize(
    ("prices", "places"),
    [
        ({}, ["box", "box", "g6.xlarge east-a"]),
        ({"ssh": Price(gpu=0.1), "ssh/lab": Price(gpu=2)}, ["g6.xlarge east-a"] * 3),
    ],
)
def test_owned_hardware_comes_first_unless_it_is_priced_higher(prices, places):
    requests = [request({"accelerators": "L4"}, f"job/{n}", age=n) for n in range(3)]
    assert list(map(where, allocate(requests, capacity(box=True, prices=prices)).values())) == places


@pytest.mark.parametrize("budget", [Budget(max_hourly_cost=2.5), Budget(max_gpus=3)])
def test_asks_queue_inside_the_budget(budget):
    requests = [request({"accelerators": "L4"}, f"job/{n}", age=n) for n in range(3)]
    answers = list(allocate(requests, capacity(budget=budget, spent=0.8, gpus_held=1)).values())
    assert [isinstance(answer, Queued) and answer.on_budget for answer in answers] == [False, False, True]
    assert "over the whole budget" in take(request({"accelerators": "A100:8"}), capacity(budget=budget)).message


def test_an_unknown_price_is_never_taken_under_a_cost_budget():
    capped, on_box = capacity(box=True, budget=Budget(max_hourly_cost=500)), request({"infra": "ssh"})
    assert "no price in the catalog" in take(request({"accelerators": "H100:8"}), capped).message
    assert "no price in `prices`" in take(on_box, capped).message
    assert where(take(replace(on_box, is_overhead=True), capped)) == "box"
    assert take(on_box, replace(capped, prices={"ssh": Price()})).hourly_cost == 0


def test_a_search_lists_what_is_owned_and_then_the_cheapest():
    owned, rented = search(Candidate(accelerators="L4"), capacity(box=True, prices={"ssh": Price(gpu=2)}), True)
    assert [offer.hourly_cost for offer in owned + rented] == [4, 0.8, 0.8, 0.9, 1]
    assert [offer.instance_type for offer in search(Candidate(accelerators="A100"), capacity(), True)[1]] == [
        "p4d.24xlarge"
    ]


def test_a_region_that_is_not_set_up_is_told_those_that_are():
    assert take(request({"infra": "aws/north"}), capacity()).message.endswith("gives are aws/east, aws/west")


def test_overhead_rents_a_small_machine():
    answer = take(request({}, is_overhead=True), capacity())
    assert (where(answer), answer.candidate.disk_size) == ("m6i.large east-a", 30)
