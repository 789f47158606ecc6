"""Brings recorded times back to the present after the clock has been put back, so that no wait outlasts its length."""

from dataclasses import replace

from skyctl.model.member import MemberStatus
from skyctl.model.resource import Progress, RecoveringProgress, ReplicaSetProgress, ReplicaSetStatus

LONGEST_BACKOFF = 60
_SLACK = 1  # seconds, for clocks that differ a little


def corrected(progress: Progress, now: float) -> Progress:
    if isinstance(progress, RecoveringProgress) and progress.not_before > now + LONGEST_BACKOFF + _SLACK:
        progress = replace(progress, not_before=now)
    if isinstance(progress, ReplicaSetProgress) and progress.replica_set:
        progress = replace(progress, replica_set=_corrected_set(progress.replica_set, now))
    if max(progress.changed_at, progress.ended_at) > now + _SLACK:
        progress = replace(progress, changed_at=_by(now, progress.changed_at), ended_at=_by(now, progress.ended_at))
    return progress


def _corrected_set(record: ReplicaSetStatus, now: float) -> ReplicaSetStatus:
    return replace(
        record,
        bypassed_at=_by(now, record.bypassed_at),
        members={number: _corrected_member(member, now) for number, member in record.members.items()},
        scale=replace(record.scale, since=_by(now, record.scale.since)),
        canary=record.canary and replace(record.canary, since=_by(now, record.canary.since)),
    )


def _corrected_member(member: MemberStatus, now: float) -> MemberStatus:
    times = member.created_at, member.started_at, member.unready_since, member.next_probe_since, member.draining_since
    if max(times) <= now + _SLACK:
        return member
    return replace(
        member,
        created_at=_by(now, member.created_at),
        started_at=_by(now, member.started_at),
        unready_since=_by(now, member.unready_since),
        next_probe_since=_by(now, member.next_probe_since),
        draining_since=_by(now, member.draining_since),
    )


def _by(now: float, time: float) -> float:
    return now if time > now + _SLACK else time
