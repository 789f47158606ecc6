import pytest

from skyctl.model.kind import kind_of
from skyctl.model.member import Role
from skyctl.model.usage import Usage, usage_at, usage_for


@pytest.mark.parametrize(
    ("address", "role", "usage"),
    [
        ("job/a", None, Usage(runs_once=True, may_finish=True)),
        ("job/a/gateway", Role.TRIAL, Usage(runs_once=True, may_finish=True)),
        ("cluster/gateway", None, Usage(keeps_disks=True)),
        ("pool/p/1", Role.WORKER, Usage()),
        ("service/s/1", Role.REPLICA, Usage(runs_once=True, is_behind_gateway=True)),
        ("service/s/gateway", Role.GATEWAY, Usage(runs_once=True, is_gateway=True)),
    ],
)
def test_a_record_that_states_no_usage_has_the_one_that_it_would_be_given_now(address, role, usage):
    assert usage_at(address) == usage_for(kind_of(address), role) == usage


def test_an_address_of_no_known_kind_has_no_usage():
    assert usage_at("") == usage_at("other/a") == Usage()
