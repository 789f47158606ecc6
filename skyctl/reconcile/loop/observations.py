"""The driver's latest look at the world, and whether it is new enough to act on."""

import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from skyctl.model.member import top_of
from skyctl.model.observed import Observation, Present, Unknown, View
from skyctl.model.unit import AnyUnit, Phase
from skyctl.model.world import World
from skyctl.reconcile.effects.firewalls import guarded_refresh
from skyctl.reconcile.loop.executor import Executor, Refresh
from skyctl.reconcile.loop.watched import WatchedRuns
from skyctl.reconcile.observe.custody import renewing
from skyctl.reconcile.observe.observe import inventories
from skyctl.reconcile.session import Session

# Look often just after something happened, and less often the longer nothing does.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_LONGEST_PAUSE_OF_A_WATCH = 1.0  # nobody waits at a terminal, and it goes on for months
_REST_PER_BUSY, _LONGEST_REST = 5, 1.5
_LONGEST_GAP = 30


class ObservationCache:
    def __init__(self, session: Session, workers: Executor, is_watch: bool = False) -> None:
        self._longest_pause = _LONGEST_PAUSE_OF_A_WATCH if is_watch else _LONGEST_PAUSE
        self._session = session
        self._executor = workers
        self._looks: dict[str, Refresh] = {}
        self._looking: set[str] = set()
        self._touched: dict[str, float] = {}  # by unit or run
        self._stirred = self._due = time.monotonic()
        self._orphans: dict[str, list[str]] = {}
        self._taken: dict[str, str] = {}  # by resource, a unit of its family that another state has
        self._marked: dict[str, dict[str, float]] = {}  # by provider and unit
        self.watched = WatchedRuns()

    @property
    def views(self) -> Mapping[str, View]:
        return ChainMap(*(look.observation.views for look in self._looks.values()))

    @property
    def observations(self) -> list[Observation]:
        return [look.observation for look in self._looks.values()]

    @property
    def has_refreshed(self) -> bool:
        return self._looks.keys() >= self._session.providers.keys()

    @property
    def pause(self) -> float:
        """How long until the next look is due."""
        return _LONGEST_PAUSE if self._looking else self._due - time.monotonic()

    def touch(self, ids: Iterable[str]) -> None:
        """A look that began before now says nothing about these."""
        self._stirred = self._due = time.monotonic()
        self._touched |= dict.fromkeys(ids, self._stirred)

    def refresh_if_due(self, world: World, confirm_lease: Callable[[], None]) -> None:
        now = time.monotonic()
        if now < self._due or (self._looking and self._looking >= self._session.providers.keys()):
            return
        self._due = now + min(max((now - self._stirred) / 5, _SHORTEST_PAUSE), self._longest_pause)
        for name, known in inventories(self._session, world).items():
            if name not in self._looking:
                self._looking.add(name)
                provider = self._session.providers.get(name)
                look = guarded_refresh(name, provider, known, world, confirm_lease)
                tried = self._marked.setdefault(name, {})
                self._executor.look(name, partial(renewing, look, provider, known.units, known.here, tried))

    def take(self, look: Refresh, world: World) -> list[str]:
        """Gives the units that it shows otherwise than the look before did."""
        self._looking.discard(look.provider)
        now = time.monotonic()
        if self._stirred < look.began:  # with nothing to confirm, a provider that is slow to answer is asked less often
            took = now - look.began
            rest = min(max(took, now - self._stirred), _REST_PER_BUSY * took, _LONGEST_REST)
            self._due = max(self._due, now + rest)
        self._time_the_unknown(look)
        self.watched.take(look.observation.views, world)
        last = self._looks.get(look.provider)
        before = last.observation.views if last else {}
        changed = [key for key, view in look.observation.views.items() if view != before.get(key)]
        self._looks[look.provider] = look
        oldest = min(look.began for look in self._looks.values())
        self._touched = {key: at for key, at in self._touched.items() if at >= oldest}
        self._orphans = {}
        for unit in (unit for look in self._looks.values() for unit in look.observation.orphans):
            self._orphans.setdefault(unit.marks.address, []).append(unit.id)
        self._taken = {top_of(unit.address): unit.id for seen in self.observations for unit in seen.taken}
        return changed

    def _time_the_unknown(self, look: Refresh) -> None:
        """Only time that this driver has watched counts, and it starts over when a grace time begins to apply."""
        last = self._looks.get(look.provider)
        for key, view in look.observation.views.items():
            if not (isinstance(view, Unknown) and last and (before := last.observation.views.get(key))):
                continue
            lasted, was_seen = 0.0, True
            if isinstance(before, Unknown):
                was_seen = before.was_seen
                if view.grace is None or before.grace is not None:
                    lasted = before.lasted + min(look.began - last.began, _LONGEST_GAP)  # longer is a laptop that slept
            look.observation.views[key] = replace(view, lasted=lasted, was_seen=was_seen)

    def is_fresh(self, unit: AnyUnit, subject: str) -> bool:
        """Whether the look at `unit` began after the last effect on `subject`, which is the unit or a run on it."""
        look = self._looks.get(unit.provider)
        return look is not None and unit.id in look.observation.views and look.began > self._touched.get(subject, -1)

    def orphan_at(self, address: str, world: World) -> str:
        # A unit that was recorded after a look began is no orphan.
        return next(
            (key for key in self._orphans.get(address, ()) if key not in world.units and key not in world.tombstones),
            self._taken.get(top_of(address), ""),
        )

    def returned_from_the_dead(self, world: World) -> list[AnyUnit]:
        """Deleted units that a late create has brought back, and abandoned ones whose hosts have returned."""
        buried = (
            key for look in self._looks.values() for key in look.observation.views.keys() & world.tombstones.keys()
        )
        seen = (key for key in sorted(buried) if not isinstance(self.views[key], Unknown))
        units = (world.tombstones[key] for key in seen if self.is_fresh(world.tombstones[key], key))
        return [unit for unit in units if unit.phase is Phase.ABANDONED or isinstance(self.views[unit.id], Present)]
