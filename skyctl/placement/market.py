"""Searches what providers rent out."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from skyctl.model.capacity import Market, Offer
from skyctl.placement.fit import gpu_matches, gpus_wanted
from skyctl.spec.models.resources import Candidate

_NEAREST = 3


class Wish(NamedTuple):
    """The part of a candidate that picks a type."""

    instance_type: str | None = None
    is_spot: bool = False
    gpu: str = ""
    gpus: int = 0
    cpus: str | None = None
    memory: str | None = None
    local_disk: str | None = None


def wish_of(candidate: Candidate) -> Wish:
    gpu, count = gpus_wanted(candidate)
    return Wish(
        candidate.instance_type, candidate.use_spot, gpu, count, candidate.cpus, candidate.memory, candidate.local_disk
    )


def cheapest_in_each_zone(market: Market, candidate: Candidate) -> tuple[Offer, ...]:
    """Only one type for a zone, so that failing over never climbs to ever dearer machines."""
    wish = wish_of(candidate)
    if not (wish.memory or wish.gpus or wish.instance_type):  # SkyPilot's files count on its default size
        return _cheapest(market, wish._replace(cpus=wish.cpus or "8+", memory="4x")) or _cheapest(market, wish)
    return _cheapest(market, wish)


@lru_cache(maxsize=256)
def _cheapest(market: Market, wish: Wish) -> tuple[Offer, ...]:
    found: dict[str, Offer] = {}
    for offer in matching(market, wish):
        found.setdefault(offer.infra, offer)
    return tuple(found.values())


def matching(market: Market, wish: Wish) -> list[Offer]:
    """The cheapest first."""
    return sorted((offer for offer in _with_gpu(market, wish.gpu) if _suits(offer, wish)), key=dearness)


def _with_gpu(market: Market, name: str) -> list[Offer]:
    """`A100` is not `A100-80GB` where both are on offer."""
    if not name:
        return list(market.offers)
    kinds = {offer.total.gpus[0] for offer in market.offers if offer.total.gpus}
    meant = {gpu for gpu in kinds if gpu.name.lower() == name.lower()} or {
        gpu for gpu in kinds if gpu_matches(name, gpu)
    }
    return [offer for offer in market.offers if offer.total.gpus and offer.total.gpus[0] in meant]


def _suits(offer: Offer, wish: Wish) -> bool:
    total = offer.total
    if offer.is_spot != wish.is_spot or wish.instance_type not in (None, offer.instance_type):
        return False
    if not wish.instance_type and offer.is_special:
        return False
    if len(total.gpus) != wish.gpus and (wish.gpus or not wish.instance_type):
        return False
    if wish.local_disk:
        kind, _, size = wish.local_disk.partition(":")
        if not (offer.local_disk and kind in ("ssd", offer.local_disk[0]) and _meets(offer.local_disk[1], size)):
            return False
    if wish.memory and wish.memory.endswith("x"):
        return _meets(total.cpus, wish.cpus) and total.memory >= total.cpus * float(wish.memory[:-1])
    return _meets(total.cpus, wish.cpus) and _meets(total.memory, wish.memory)


def _meets(amount: float, wanted: str | None) -> bool:
    if not wanted:
        return True
    return amount >= float(wanted[:-1]) if wanted.endswith("+") else math.isclose(amount, float(wanted))


def dearness(offer: Offer) -> tuple[float, int, float, float]:
    """With no price to go by, the smaller is taken to be the cheaper."""
    total = offer.total
    return math.inf if offer.hourly_cost is None else offer.hourly_cost, len(total.gpus), total.cpus, total.memory


def nearest(offers: Iterable[Offer], candidate: Candidate) -> list[Offer]:
    """For a candidate that nothing suits: the cheapest offer of each of the types that come closest."""
    wish = wish_of(candidate)

    def apart(amount: float, wanted: str | None) -> float:
        if _meets(amount, None if not wanted or wanted.endswith("x") else wanted):
            return 0
        return abs(math.log((amount + 1) / (float((wanted or "").rstrip("+")) + 1)))

    def distance(offer: Offer) -> tuple[float, ...]:
        gpus = offer.total.gpus
        if wish.instance_type:
            family = wish.instance_type.partition(".")[0]
            unlike = (offer.instance_type != wish.instance_type) + (offer.instance_type.partition(".")[0] != family)
        else:
            unlike = (not gpus) + (not (gpus and gpu_matches(wish.gpu, gpus[0]))) if wish.gpus else bool(gpus)
        size = abs(math.log((len(gpus) + 1) / (wish.gpus + 1))) if not wish.instance_type else 0
        size += apart(offer.total.cpus, wish.cpus) + apart(offer.total.memory, wish.memory)
        return unlike, size, offer.is_spot != wish.is_spot, *dearness(offer)

    found: dict[str, Offer] = {}
    for offer in sorted(offers, key=distance):
        found.setdefault(offer.instance_type, offer)
    return list(found.values())[:_NEAREST]
