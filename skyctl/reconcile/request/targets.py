"""What `--target` takes in. Pure."""

from collections import defaultdict
from collections.abc import Mapping

from skyctl.model.member import top_of
from skyctl.model.world import World
from skyctl.reconcile.request.request import Desired, Request


def selected(request: Request, world: World) -> set[str] | None:
    """The targets, with all that must change along with them. None means everything."""
    if not request.targets:
        return None
    desired = request.desired
    renamed_to = {item.renamed_from: address for address, item in desired.items() if item.renamed_from}
    groups = defaultdict(list)
    for address, item in desired.items():
        groups[item.group].append(address)
    chosen: set[str] = set()
    pending = [*request.targets, *map(top_of, request.replace)]
    while pending:
        address = pending.pop()
        if address in chosen:
            continue
        chosen.add(address)
        if address in desired:
            item = desired[address]
            # A one-off's needs are in state already, and are not its to change.
            pending += (need for need in item.needs if need in desired)
            pending += groups[item.group] if item.group else ()
            pending += [item.renamed_from] if item.renamed_from in world.resources else ()
        else:
            # It goes, or moves, so what needs it cannot stay as it is.
            pending += (other.address for other in world.dependents_of(address))
            pending += [renamed_to[address]] if address in renamed_to else ()
    return chosen


def pipelines_in(desired: Mapping[str, Desired], world: World) -> dict[str, list[str]]:
    """The Jobs of each pipeline and group, by its own address. A resource with that address comes first."""
    wholes = {address: resource.accepted.pipeline for address, resource in world.tops.items()}
    wholes |= {address: item.pipeline for address, item in desired.items()}
    found = defaultdict(list)
    for address, whole in sorted(wholes.items()):
        if whole and whole not in wholes:
            found[whole].append(address)
    return dict(found)
