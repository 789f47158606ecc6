from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from skyctl.model.capacity import Capacity
from skyctl.placement import allocate as allocating
from skyctl.placement.allocate import allocate
from skyctl.placement.requests import Queued
from skyctl.placement.waiters import Waiters
from tests.placement.test_allocate import capacity, request


def free(cpus):
    return capacity(Capacity(cpus, 32))


def waiting(requests):
    waiters, answers = Waiters(), allocate(requests, free(0))
    for each in requests:
        waiters.add(each, answers[each.address])
    return waiters


def test_only_as_many_are_woken_as_fit_and_the_rest_of_the_line_is_not_tried():
    waiters = waiting([request(f"job/{age}", age=age, cpus=1) for age in reversed(range(50))])
    with mock.patch.object(allocating, "take", wraps=allocating.take) as take:
        assert waiters.to_wake(free(3)) == ["job/0", "job/1", "job/2"]
    assert take.call_count == 4


def test_a_smaller_request_gets_past_a_larger_one():
    waiters = waiting([request("job/large", age=1, cpus=4), request("job/small", age=2, cpus=1)])
    assert waiters.to_wake(free(2)) == ["job/small"]


def test_a_newcomer_that_is_more_urgent_is_counted_first():
    waiters = waiting([request("job/a", cpus=2), request("job/b", age=1, cpus=1)])
    assert waiters.to_wake(free(2), [request("job/urgent", age=2, cpus=1, priority=1)]) == ["job/b"]


def test_a_group_is_woken_whole():
    waiters = waiting([request(f"job/{name}", group="both", group_size=2, cpus=2) for name in "ab"])
    assert waiters.to_wake(free(0)) == []
    assert waiters.to_wake(free(4)) == ["job/a", "job/b"]


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3), st.integers(0, 1)), max_size=12), st.integers(0, 8))
def test_those_woken_are_those_that_would_be_granted_if_all_asked_again(shapes, cpus):
    requests = [
        request(f"job/{number}", age=age, cpus=size, priority=priority)
        for number, (size, age, priority) in enumerate(shapes)
    ]
    granted = {key for key, answer in allocate(requests, free(cpus)).items() if not isinstance(answer, Queued)}
    assert set(waiting(requests).to_wake(free(cpus))) == granted
