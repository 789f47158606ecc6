"""Progress has a type for each kind, and one stored form."""

import json
from dataclasses import replace

import pytest

from skyctl.model.codec import encode
from skyctl.model.member import Member, Role
from skyctl.model.reason import Reason
from skyctl.model.resource import (
    Accepted,
    ClusterProgress,
    Content,
    JobProgress,
    Progress,
    ReplicaSetProgress,
    Resource,
    ScheduleProgress,
    Status,
    SweepProgress,
    decode_progress,
)

SET = {"misses": 2, "fleet": {"made": 1, "posts": {"1": {"created_at": 5.0, "is_ready": True}}}}


def accepted(role=None, fault=""):
    return Accepted(Content("{}"), member=role and Member(role, fault=fault))


@pytest.mark.parametrize(
    ("address", "role", "stored", "kind"),
    [
        ("job/a", None, {"attempts": 2, "restarts": 1, "prefer": "aws/eu", "message": '"tally":'}, JobProgress),
        ("job/a", None, {"tally": {"RUNNING": 2}, "queued": 3}, SweepProgress),
        ("job/a", None, {"calendar": {"rule": "@daily UTC", "next": 9.0}}, ScheduleProgress),
        ("job/a/tick", Role.TICK, {"tally": {"FAILED": 1}}, SweepProgress),
        ("cluster/a", None, {"idle": True, "ran": True, "starts": 1, "remounts": "u"}, ClusterProgress),
        ("pool/a/1", Role.WORKER, {"attempts": 1, "losses": 1}, ClusterProgress),
        ("service/a/gateway", Role.GATEWAY, {"ran": True, "setbacks": 1}, JobProgress),
        ("service/a", None, SET, ReplicaSetProgress),
        ("pool/a", None, SET, ReplicaSetProgress),
        ("volume/a", None, {"status": "READY", "wait": "nothing"}, Progress),
    ],
)
def test_what_is_stored_is_read_as_its_kinds_type_and_written_back_alike(address, role, stored, kind):
    progress = decode_progress(address, accepted(role), json.dumps(stored))
    assert (type(progress), json.loads(encode(progress))) == (kind, stored)


def test_an_owner_blames_the_members_that_failed_for_its_reason():
    def service(reason, outcome=Status.FAILED):
        progress = decode_progress("service/a", accepted(), json.dumps(SET))
        return Resource("service/a", 0, accepted(), progress=replace(progress, outcome=outcome, outcome_reason=reason))

    def member(name, role, reason, fault=""):
        return Resource(f"service/a/{name}", 0, accepted(role, fault), progress=JobProgress(outcome_reason=reason))

    members = {
        "setup": member(1, Role.REPLICA, Reason.SETUP_FAILED),
        "drained": member(2, Role.REPLICA, Reason.UNHEALTHY, "it was not ready"),
        "gateway": member("gateway", Role.GATEWAY, Reason.SETUP_FAILED),
    }

    def blamed(owner):
        return [name for name, item in members.items() if owner.blames(item)]

    assert blamed(service(Reason.SETUP_FAILED)) == ["setup"]
    assert blamed(service(Reason.SETUP_FAILED, Status.FAILED_SETUP)) == ["gateway"]
    assert blamed(service(Reason.CANARY_FAILED)) == ["drained"]
    assert blamed(service(Reason.PROBE_FAILED)) == []
    assert blamed(service(Reason.NONE)) == ["setup", "drained"]
