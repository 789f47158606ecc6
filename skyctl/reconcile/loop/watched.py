"""The runs that a driver has observed without a gap, ever since it knew them to be unfinished.

When a provider takes a Cluster's node, such a run was cut short. Any other run there may have finished unobserved.
"""

import time
from collections.abc import Mapping

from skyctl.model.observed import Present, Unknown, View
from skyctl.model.world import World

_LONGEST_GAP = 20  # seconds between two refreshes, by the wall clock, which also counts a laptop's sleep


class WatchedRuns:
    def __init__(self) -> None:
        self._seen_at: dict[str, float] = {}

    def __contains__(self, run_id: object) -> bool:
        return isinstance(run_id, str) and abs(time.time() - self._seen_at.get(run_id, 0)) < _LONGEST_GAP

    def add(self, run_id: str) -> None:
        self._seen_at[run_id] = time.time()

    def take(self, views: Mapping[str, View], world: World) -> None:
        """Notes what a refresh of one provider has shown."""
        now, seen_at = time.time(), {}
        for key, run in world.runs.items():
            view, last = views.get(run.unit), self._seen_at.get(key, 0)
            is_observed = view is not None and not isinstance(view, Unknown)
            seen_at[key] = (
                now if is_observed and (abs(now - last) < _LONGEST_GAP or _is_unfinished(key, view)) else last
            )
        self._seen_at = seen_at


def _is_unfinished(run_id: str, view: View | None) -> bool:
    awake = (report for report in view.reports if report and not report.is_asleep) if isinstance(view, Present) else ()
    return any((rank := report.ranks.get(run_id)) and rank.stage and not rank.ending for report in awake)
