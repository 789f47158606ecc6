"""Brings recorded times back to the present after the clock has been put back, so that no wait outlasts its length."""

from dataclasses import replace
from typing import TypeVar

from skyctl.model.member import CanaryStep, Post, Scale
from skyctl.model.resource import Fleet, Progress

LONGEST_BACKOFF = 60
_SLACK = 1  # seconds, for clocks that differ a little

T = TypeVar("T", Progress, Fleet, Post, Scale, CanaryStep)


def corrected(progress: Progress, now: float) -> Progress:
    if progress.not_before > now + LONGEST_BACKOFF + _SLACK:
        progress = replace(progress, not_before=now)
    if progress.fleet and (fleet := _corrected_fleet(progress.fleet, now)) != progress.fleet:
        progress = replace(progress, fleet=fleet)
    return _by(now, progress, "changed_at", "ended_at")


def _corrected_fleet(fleet: Fleet, now: float) -> Fleet:
    times = ("created_at", "started_at", "unready_since", "next_probe_since", "draining_since")
    return replace(
        _by(now, fleet, "bypassed_at"),
        posts={number: _by(now, post, *times) for number, post in fleet.posts.items()},
        scale=_by(now, fleet.scale, "since"),
        canary=fleet.canary and _by(now, fleet.canary, "since"),
    )


def _by(now: float, value: T, *fields: str) -> T:
    """`value`, with none of these fields later than `now`."""
    late = [name for name in fields if getattr(value, name) > now + _SLACK]
    return replace(value, **dict.fromkeys(late, now)) if late else value  # type: ignore[arg-type]
