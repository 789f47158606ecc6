"""What was chosen and what was passed over, as a person is told of it."""

from skyctl.model.capacity import Capacity, Choice, Offer
from skyctl.placement.requests import Machine, Option

_RUNNERS_UP = 3


def choice_of(placed: Machine | Option) -> Choice:
    return _choice(placed.offers[0], placed.shares[0], placed.hourly_cost)


def whole(offer: Offer) -> Choice:
    return _choice(offer, offer.total, offer.hourly_cost)


def _choice(offer: Offer, share: Capacity, hourly_cost: float | None) -> Choice:
    return Choice(offer.place, offer.instance_type, offer.is_spot, str(share), hourly_cost)


def runners_up(machine: Machine) -> list[Choice]:
    """The other zones of a region at the same price tell a reviewer nothing, so they are left out."""
    distinct: dict[object, Option] = {}
    for option in machine.options:
        offer = option.offers[0]
        distinct.setdefault((offer.region, offer.instance_type, option.hourly_cost), option)
    return [choice_of(option) for option in list(distinct.values())[1 : _RUNNERS_UP + 1]]
