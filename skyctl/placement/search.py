"""Every offer that suits a candidate, for a person to look through."""

from skyctl.model.capacity import Offer
from skyctl.placement.fit import may_go_to, share_of
from skyctl.placement.market import matching, price_key, type_filter
from skyctl.placement.requests import FreeCapacity
from skyctl.spec.models.resources import Candidate


def search(wanted: Candidate, capacity: FreeCapacity, any_count: bool) -> tuple[list[Offer], list[Offer]]:
    """The owned offers, priced whole, and the offers to rent. With `any_count`, any number of GPUs will do."""
    owned = [
        capacity.priced(offer)
        for offer in (() if wanted.use_spot or wanted.instance_type else capacity.offers)
        if may_go_to(wanted, offer.infra, capacity.unnamed) and share_of(wanted, offer.total)
    ]
    wanted_type, rented = type_filter(wanted), []
    for market in capacity.markets:
        counts = (
            {len(offer.total.gpus) for offer in market.offers}
            if any_count and not wanted_type.instance_type
            else {wanted_type.gpus}
        )
        rented += [offer for count in counts for offer in matching(market, wanted_type._replace(gpus=count))]
    return owned, sorted((offer for offer in rented if may_go_to(wanted, offer.infra, capacity.unnamed)), key=price_key)


def doubts_about(wanted: Candidate, capacity: FreeCapacity) -> list[str]:
    """Why a search may have missed something."""
    doubts = [why for place, why in capacity.errors.items() if may_go_to(wanted, place, capacity.unnamed)]
    there = (offer for offer in capacity.offers if may_go_to(wanted, offer.infra, capacity.unnamed))
    doubts += (f"{offer.infra}: {offer.gpu_error}" for offer in there if offer.gpu_error)
    return doubts
