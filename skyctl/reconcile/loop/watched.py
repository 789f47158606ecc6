"""The runs that a driver has had in sight ever since it knew them to be unfinished.

When a provider takes a Cluster's node, such a run was cut short. Any other there may have finished while nobody looked.
"""

import time
from collections.abc import Mapping

from skyctl.model.observed import Present, Unknown, View
from skyctl.model.world import World

_LONGEST_GAP = 20  # seconds between two looks, by the wall clock, which also counts a laptop's sleep


class WatchedRuns:
    def __init__(self) -> None:
        self._seen_at: dict[str, float] = {}

    def __contains__(self, run_id: object) -> bool:
        return isinstance(run_id, str) and abs(time.time() - self._seen_at.get(run_id, 0)) < _LONGEST_GAP

    def add(self, run_id: str) -> None:
        self._seen_at[run_id] = time.time()

    def take(self, views: Mapping[str, View], world: World) -> None:
        """Notes what one provider's look has shown."""
        self._seen_at = {key: at for key, at in self._seen_at.items() if key in world.runs}
        for run in world.runs.values():
            view = views.get(run.unit)
            if view and not isinstance(view, Unknown) and (run.id in self or _is_unfinished(run.id, view)):
                self.add(run.id)


def _is_unfinished(run_id: str, view: View) -> bool:
    awake = (report for report in view.reports if report and not report.is_asleep) if isinstance(view, Present) else ()
    return any((rank := report.ranks.get(run_id)) and rank.stage and not rank.ending for report in awake)
