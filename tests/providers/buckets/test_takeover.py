"""A second state beside the one that holds a bucket."""

import pytest

from tests.e2e.support import declare, job
from tests.e2e.test_two_states import check_takeover, clone


def bucket(name):
    return {"kind": "Bucket", "name": name, "lifecycle": {"on_delete": "delete"}}


def test_a_bucket_changes_hands_only_when_asked(project, s3):
    declare(project, bucket(name := s3.name()))
    project.apply()
    check_takeover(project, lambda: s3.exists(name), with_state=True)


@pytest.mark.parametrize("with_state", [False, True])
def test_a_second_state_may_use_a_bucket_but_neither_recovers_nor_deletes_it(project, s3, with_state):
    declare(project, job("first"))
    project.apply()
    declare(project, bucket(name := s3.name()))
    project.run("destroy", "--yes")
    second = clone(project, with_state)
    project.apply()
    project.apply(**second)
    assert str(project.state) in project.run("state", "recover", "--yes", code=1, **second).stderr
    project.run("destroy", "--yes", **second)
    assert s3.exists(name)
