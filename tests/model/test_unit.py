import json

import pytest

from skyctl.model.codec import encode
from skyctl.model.unit import BucketUnit, EndpointUnit, Unit, VolumeUnit, decode_unit

# As stored when all units were of one type, and so all had `shares` and `room`.
STORED = {
    "id": "a-1",
    "address": "job/a",
    "provider": "aws",
    "infra": "aws/east/east-a",
    "scopes": ["1/east"],
    "marks": dict.fromkeys(["project", "workspace", "state_id", "address", "spec_hash", "token"], "x"),
    "shares": [],
    "room": [],
    "generation": 1,
    "hardware": 1,
    "created_at": 5,
}


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"shares": [{}], "room": [{}], "note": "late", "labels": {"volume": "1"}}, Unit),
        ({"volume": {}, "shares_host": False}, VolumeUnit),
        ({"bucket": {"store": "s3", "name": "b"}}, BucketUnit),
        ({"serves": 80, "traffic": {"serial": 1}}, EndpointUnit),
    ],
)
def test_a_stored_record_decodes_to_its_own_type(keys, kind):
    unit = decode_unit(json.dumps(STORED | keys))
    assert type(unit) is kind
    assert decode_unit(encode(unit)) == unit


@pytest.mark.parametrize(
    "text", ["", "[]", "5", "{}", '{"volume": {}}', b"\xff", pytest.param("[" * 100_000, id="deep")]
)
def test_anything_else_is_a_value_error(text):
    with pytest.raises(ValueError):
        decode_unit(text)
