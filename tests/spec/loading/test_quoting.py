"""Values that are put into other fields of a manifest, and not only into the environment."""

import json

from tests.spec.helpers import Folder


def test_a_value_that_needs_quoting_is_put_into_other_fields_whole(tmp_path):
    value = 'it\'s "so" \\n \\1 `id` $(id) é\nend'
    probe = {"path": "/", "post_data": {"prompt": "<$VALUE>"}}
    form = Folder(tmp_path).one(
        json.dumps({"envs": {"VALUE": value}, "service": {"readiness_probe": probe}, "run": "x"})
    )
    assert form["service"]["readiness_probe"]["post_data"] == {"prompt": f"<{value}>"}
