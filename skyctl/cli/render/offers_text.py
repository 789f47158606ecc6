"""Offers, as a table and as JSON."""

from collections import Counter
from collections.abc import Sequence

from skyctl.cli.render import output
from skyctl.model.capacity import Capacity, Offer, dollars
from skyctl.responses.providers import HardwareInfo, OfferInfo


def _amounts(capacity: Capacity) -> HardwareInfo:
    gpus = dict(Counter(gpu.name for gpu in capacity.gpus))
    return {"cpus": round(capacity.cpus, 2), "memory": round(capacity.memory, 1), "accelerators": gpus}


def offer_json(offer: Offer) -> OfferInfo:
    return {
        "infra": offer.infra,
        "instance_type": offer.instance_type or None,
        "spot": offer.is_spot,
        **_amounts(offer.total),
        "free": None if offer.schedules_itself else _amounts(offer.free),
        "hourly_cost": offer.hourly_cost,
    }


def print_offers(offers: Sequence[Offer]) -> None:
    if not offers:
        output.note("Nothing on offer matches. `skyctl check` says which providers work.")
        return
    rows = list(map(_row, offers))
    columns = [name for name in rows[0] if name == "GPUS" or any(row[name] for row in rows)]
    output.table(columns, ([row[name] or "-" for name in columns] for row in rows))


def _row(offer: Offer) -> dict[str, str]:
    total, free = _amounts(offer.total), _amounts(offer.free)
    left = f"{free['cpus']:g} CPUs, {free['memory']:g} GB, {len(offer.free.gpus)} GPUs"
    unpriced = "unknown" if offer.instance_type else ""
    return {
        "INFRA": offer.infra,
        "TYPE": offer.instance_type + " (spot)" * offer.is_spot,
        "CPUS": f"{total['cpus']:g}",
        "MEMORY": f"{total['memory']:g} GB",
        "GPUS": ", ".join(f"{count} x {name}" for name, count in total["accelerators"].items()),
        "FREE": "" if offer.schedules_itself else left,
        "HOURLY": unpriced if offer.hourly_cost is None else dollars(offer.hourly_cost),
    }
