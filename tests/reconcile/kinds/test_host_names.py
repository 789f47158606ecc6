import json

import pytest

from skyctl.model.resource import Content
from skyctl.reconcile.kinds.shared.host_names import uses_host_names

VARIABLE = "SKYPILOT_JOBGROUP_NAME"


@pytest.mark.parametrize(
    ("run", "group", "reads", "uses"),
    [
        (f"curl server-0.${{{VARIABLE}}}:80", {}, [VARIABLE], True),
        (f'ping "worker-$i".${VARIABLE}', {}, [VARIABLE], True),
        ("curl server-0.rl", {}, [], True),
        ("curl server-0.old", {"alias": "client.old"}, [], True),
        ("python client.py", {}, [VARIABLE], True),
        ("python client.py", {"inter_connection": True}, [], True),
        (f"train --run-name ${VARIABLE} >train-1.log", {}, [VARIABLE], False),
        ("curl server-0.rl", {"inter_connection": False}, [], False),
    ],
)
def test_which_jobs_get_the_names(run, group, reads, uses):
    spec = json.dumps({"kind": "Job", "name": "a", "run": run, "group": {"name": "rl"} | group})
    assert uses_host_names(Content(spec, reads=tuple(reads))) is uses
