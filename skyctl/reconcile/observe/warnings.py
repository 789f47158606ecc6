"""Warnings about the world, which `plan` and `status` both give."""

from collections.abc import Container, Iterable, Iterator

from skyctl.model.observed import Observation
from skyctl.model.world import World


def of_providers(observations: Iterable[Observation]) -> Iterator[str]:
    for observation in observations:
        for place, why in observation.unreachable.items():
            yield f"{place} cannot be read, so nothing is launched or deleted there: {why}"
        yield from observation.warnings


def of_abandoned(world: World) -> Iterator[str]:
    for unit in world.abandoned.values():
        yield (
            f"{unit.address} left the unit {unit.id} on {unit.infra} when its host stopped answering. "
            "It may still be running, and the first `skyctl apply` that reaches the host ends it."
        )


def of_old_failures(world: World, renewed: Container[str] = ()) -> Iterator[str]:
    for address, resource in sorted(world.tops.items()):
        if resource.progress.outcome and resource.has_failed and address not in renewed:
            yield f"{address} is {resource.status}, and stays so until it changes or `skyctl retry {address}`"
