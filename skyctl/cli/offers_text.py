"""Offers, as a table and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from skyctl.cli import output
from skyctl.model.capacity import Capacity, Offer


def _amounts(capacity: Capacity) -> dict[str, Any]:
    gpus = dict(Counter(gpu.name for gpu in capacity.gpus))
    return {"cpus": round(capacity.cpus, 2), "memory": round(capacity.memory, 1), "accelerators": gpus}


def offer_json(offer: Offer) -> dict[str, Any]:
    """`free` is null where the provider does its own scheduling."""
    free = None if offer.schedules_itself else _amounts(offer.free)
    return {"infra": offer.infra, **_amounts(offer.total), "free": free, "hourly_cost": offer.hourly_cost}


def print_offers(offers: Sequence[Offer]) -> None:
    if offers:
        output.table(("INFRA", "CPUS", "MEMORY", "GPUS", "FREE"), map(_row, offers))
    else:
        output.note("Nothing on offer matches. `skyctl check` says which providers work.")


def _row(offer: Offer) -> tuple[str, ...]:
    total, free = _amounts(offer.total), offer.free
    gpus = ", ".join(f"{count} x {name}" for name, count in total["accelerators"].items()) or "-"
    left = "-" if offer.schedules_itself else f"{free.cpus:g} CPUs, {free.memory:.0f} GB, {len(free.gpus)} GPUs"
    return offer.infra, f"{total['cpus']:g}", f"{total['memory']:g} GB", gpus, left
