"""The part of the world that a command waits for, so that it does not depend on other people's work. Pure."""

from collections.abc import Mapping
from dataclasses import replace

from skyctl.model.resource import Accepted, Wait
from skyctl.model.world import World
from skyctl.reconcile.loop.goal import Goal, is_between_writes


def is_own_work_done(goal: Goal, world: World) -> bool:
    """Own work is the goal's scope, and whatever that is waiting for."""
    if goal.awaits_work(world):
        return False
    if goal.scope is not None and not world.tops.keys() <= set(goal.scope):
        awaited = _with_needs(goal, world)
        families = (world.resources[key] for address in awaited for key in world.family_of(address))
        goal, world = replace(goal, scope=awaited), World(families, world.units.values(), world.runs.values())
    return goal.is_reached(world) and not is_between_writes(world)


def renamed(applied: Mapping[str, Accepted], world: World) -> dict[str, str]:
    """The new addresses of one-offs that have made way for a manifest."""
    now = ((key, was, world.resources.get(key)) for key, was in applied.items() if was.one_off and not was.deleting)
    lost = {was.task_id: key for key, was, found in now if not (found and found.accepted.one_off)}
    tops = world.tops.items() if lost else ()
    return {lost[item.accepted.task_id]: key for key, item in tops if item.accepted.task_id in lost}


def _with_needs(goal: Goal, world: World) -> set[str]:
    found: set[str] = set()
    pending = list(goal.scope or ())
    while pending:
        resource = world.resources.get(pending.pop())
        if resource and resource.address not in found:
            found.add(resource.address)
            if resource.wait is Wait.DEPENDENCY and not resource.accepted.deleting:
                pending += (*resource.accepted.needs, *(other.address for other in world.group_of(resource)))
    return found
