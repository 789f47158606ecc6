"""The driver's latest look at the world, and whether it is new enough to act on."""

import time
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import partial

from skyctl.model.observed import Present, View
from skyctl.model.unit import Phase, Unit
from skyctl.model.world import World
from skyctl.placement.allocate import Host, Supply
from skyctl.reconcile.observe import inventories, observe
from skyctl.reconcile.session import Session
from skyctl.reconcile.workers import Look, Workers

# Look often just after something happened, and less often the longer nothing does.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class Sight:
    def __init__(self, session: Session, workers: Workers) -> None:
        self._session = session
        self._workers = workers
        self._looks: dict[str, Look] = {}
        self._looking: set[str] = set()
        self._touched: dict[str, float] = {}  # by unit or run
        self._stirred = self._due = time.monotonic()
        self._orphans: dict[str, list[str]] = {}

    @property
    def views(self) -> Mapping[str, View]:
        return ChainMap(*(look.observation.views for look in self._looks.values()))

    @property
    def has_looked(self) -> bool:
        return self._looks.keys() >= self._session.providers.keys()

    @property
    def pause(self) -> float:
        """How long until the next look is due."""
        return _LONGEST_PAUSE if self._looking else self._due - time.monotonic()

    def touch(self, ids: Iterable[str]) -> None:
        """A look that began before now says nothing about these."""
        self._stirred = self._due = time.monotonic()
        self._touched |= dict.fromkeys(ids, self._stirred)

    def look_if_due(self, world: World) -> None:
        now = time.monotonic()
        if now < self._due or (self._looking and self._looking >= self._session.providers.keys()):
            return
        self._due = now + min(max((now - self._stirred) / 5, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        for name, known in inventories(self._session, world).items():
            if name not in self._looking:
                self._looking.add(name)
                self._workers.look(name, partial(observe, name, self._session.providers.get(name), known))

    def take(self, look: Look) -> None:
        self._looking.discard(look.provider)
        self._looks[look.provider] = look
        oldest = min(look.began for look in self._looks.values())
        self._touched = {key: at for key, at in self._touched.items() if at >= oldest}
        self._orphans = {}
        for unit in (unit for look in self._looks.values() for unit in look.observation.orphans):
            self._orphans.setdefault(unit.marks.address, []).append(unit.id)

    def is_fresh(self, unit: Unit, subject: str) -> bool:
        """Whether the look at `unit` began after the last effect on `subject`, which is the unit or a run on it."""
        look = self._looks.get(unit.provider)
        return look is not None and unit.id in look.observation.views and look.began > self._touched.get(subject, -1)

    def orphan_at(self, address: str, world: World) -> str:
        # A unit that was recorded after a look began is no orphan.
        return next(
            (key for key in self._orphans.get(address, ()) if key not in world.units and key not in world.tombstones),
            "",
        )

    def returned_from_the_dead(self, world: World) -> list[Unit]:
        """Deleted units that a late create has brought back."""
        seen = (key for key, view in self.views.items() if isinstance(view, Present) and key in world.tombstones)
        return [world.tombstones[key] for key in seen if self.is_fresh(world.tombstones[key], key)]

    def supply(self, world: World, hosts: Iterable[str]) -> Supply:
        observations = {name: look.observation for name, look in self._looks.items()}
        # What was granted since the look began is not in its count.
        unseen = [unit for unit in world.units.values() if unit.phase in (Phase.CREATING, Phase.WAKING)]
        views = self.views
        unseen = [unit for unit in unseen if not (isinstance(v := views.get(unit.id), Present) and not v.halted)]
        offers = [
            offer.without(share for unit in unseen if unit.scope == offer.scope for share in unit.shares)
            for observation in observations.values()
            for offer in observation.offers
        ]
        errors = {name: observation.error for name, observation in observations.items() if observation.error}
        return Supply(offers, self._session.providers.unnamed, {key: _host(world, key) for key in hosts}, errors)


def _host(world: World, key: str) -> Host:
    """The room on a Cluster's nodes. Its own `run` takes none, or a notebook would keep every Job out."""
    unit = world.units[key]
    guests = [run for run in world.runs_on(key) if run.is_live and run.address != unit.address]
    free = tuple(
        room.without(run.shares[run.ranks.index(node)] for run in guests if node in run.ranks)
        for node, room in enumerate(unit.room)
    )
    return Host(unit.address, unit.room, free)
