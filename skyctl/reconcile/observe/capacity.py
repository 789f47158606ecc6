"""What there is to give out: what the providers offer, less what state says is taken."""

import time
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence

from skyctl.model.member import top_of
from skyctl.model.observed import Observation, Present
from skyctl.model.unit import Phase
from skyctl.model.world import World
from skyctl.placement.requests import Host, Supply
from skyctl.reconcile.observe.observe import Inventory, observe
from skyctl.reconcile.session import Session
from skyctl.spec.models.infra import LOCAL


def supply_of(session: Session, observations: Iterable[Observation], world: World) -> Supply:
    supply, project = Supply.seen_in(observations, session.providers.unnamed), session.project
    supply.prices, supply.budget = project.settings.prices, project.budget
    supply.shortages = [shortage for shortage in world.shortages if shortage.holds_at(time.time())]
    for unit in world.costing_units if supply.budget else ():
        supply.spent += unit.hourly_cost or 0
        supply.gpus_held += unit.gpu_count
    return supply


def supply_to_plan_with(session: Session, observations: Mapping[str, Observation], world: World) -> Supply:
    """Where no look was asked for, only this machine is looked at, and what fits elsewhere stays open."""
    seen = dict(observations)
    for name in session.providers.keys() - seen.keys():
        unseen = Observation(unreachable={name: "it was not looked at"})
        seen[name] = observe(name, session.providers[name], Inventory("", "", {}, ())) if name == LOCAL else unseen
    return supply_of(session, seen.values(), world)


def supply_to_drive_with(
    session: Session, observations: Sequence[Observation], world: World, hosts: Iterable[str]
) -> Supply:
    """`hosts` are the units that Jobs ask for seats on."""
    supply = supply_of(session, observations, world)
    supply.hosts = {key: _host(world, key) for key in hosts}
    views = ChainMap(*(observation.views for observation in observations))
    # What was granted since the look began is not in its count.
    for unit in world.units.values():
        view = views.get(unit.id)
        if unit.phase in (Phase.CREATING, Phase.WAKING) and not (isinstance(view, Present) and not view.halted):
            supply.reserve(unit.scopes, unit.shares)
        if unit.port:
            supply.ports.add((unit.scopes[0], unit.port))
        supply.members[top_of(unit.address), unit.infra] += 1
    return supply


def _host(world: World, key: str) -> Host:
    """The room on a Cluster's nodes. Its own `run` takes none, or a notebook would keep every Job out."""
    unit = world.units[key]
    guests = [run for run in world.runs_on(key) if run.is_live and run.address != unit.address]
    free = tuple(
        room.without(run.shares[run.ranks.index(node)] for run in guests if node in run.ranks)
        for node, room in enumerate(unit.room)
    )
    return Host(unit.address, unit.room, free)
