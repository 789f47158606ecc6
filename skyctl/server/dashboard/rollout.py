"""A Service's traffic, and how far its update has come."""

from dataclasses import dataclass

from skyctl.model.resource import ReplicaSetStatus, Resource
from skyctl.model.words import counted
from skyctl.reconcile.kinds.shared.specs import service_in
from skyctl.responses.status import MembersInfo


@dataclass(frozen=True)
class Rollout:
    strategy: str
    traffic: list[tuple[str, int]]
    split: list[tuple[str, str, int]]  # tones, names and shares
    steps: list[tuple[str, str]]  # of a canary: names and tones
    rule: str


def rollout_of(service: Resource, report: MembersInfo) -> Rollout:
    """`report` is the members' part of `status`."""
    replica_set, update = service.replica_set or ReplicaSetStatus(), service_in(service.accepted.content).service.update
    canary, steps = update.canary, []
    if replica_set.canary and not service.outcome:
        at, names = replica_set.canary.index, [*(f"{percent}%" for percent in canary.steps), "All replicas"]
        steps = [
            (name, "good" if index < at else "busy" if index == at else "idle") for index, name in enumerate(names)
        ]
    least = f" and at least {counted(canary.min_requests, 'request')}" if canary.min_requests else ""
    rule = (
        f"Each step lasts {canary.interval}{least}. Above {canary.max_error_rate * 100:g}% errors, it is rolled back."
    )
    return Rollout(update.strategy, _traffic(report), _split(report, replica_set.routes.canary_percent), steps, rule)


def _traffic(report: MembersInfo) -> list[tuple[str, int]]:
    gateway = report["gateway"]
    if not gateway or gateway["in_flight"] is None:
        return []
    return [
        ("Requests in the last minute", gateway["requests_in_last_minute"] or 0),
        ("In flight", gateway["in_flight"]),
        ("Sent to these replicas", sum(row["requests"] or 0 for row in report["replicas"])),
        ("Errors among those", sum(row["errors"] or 0 for row in report["replicas"])),
    ]


def _split(report: MembersInfo, percent: int) -> list[tuple[str, str, int]]:
    stable, wanted = report["stable_version"], report["version"]
    ready = [row["version"] for row in report["replicas"] if row["status"] == "READY"]
    if percent and stable in ready and wanted in ready:
        return [
            ("good", f"{100 - percent}% of requests to the stable {stable}", 100 - percent),
            ("busy", f"{percent}% to the canary {wanted}", percent),
        ]
    parts = []
    for version in dict.fromkeys(ready):
        tone, name = (
            ("good", "stable") if version == stable else ("busy", "new") if version == wanted else ("idle", "old")
        )
        count = ready.count(version)
        parts.append((tone, f"{counted(count, 'ready replica')} of the {name} {version}", count))
    return parts
