"""Every offer that suits a candidate, for a person to look through."""

from skyctl.model.capacity import Offer
from skyctl.placement.fit import may_go_to, share_of
from skyctl.placement.market import dearness, matching, wish_of
from skyctl.placement.requests import Supply
from skyctl.spec.models.resources import Candidate


def search(wanted: Candidate, supply: Supply, any_count: bool) -> tuple[list[Offer], list[Offer]]:
    """The owned ones, priced whole, and those to rent. With `any_count`, the number of GPUs does not matter."""
    owned = [
        supply.priced(offer)
        for offer in (() if wanted.use_spot or wanted.instance_type else supply.offers)
        if may_go_to(wanted, offer.infra, supply.unnamed) and share_of(wanted, offer.total)
    ]
    wish, rented = wish_of(wanted), []
    for market in supply.markets:
        counts = (
            {len(offer.total.gpus) for offer in market.offers} if any_count and not wish.instance_type else {wish.gpus}
        )
        rented += [offer for count in counts for offer in matching(market, wish._replace(gpus=count))]
    return owned, sorted((offer for offer in rented if may_go_to(wanted, offer.infra, supply.unnamed)), key=dearness)


def doubts_about(wanted: Candidate, supply: Supply) -> list[str]:
    """Why a search may have missed something."""
    doubts = [why for place, why in supply.errors.items() if may_go_to(wanted, place, supply.unnamed)]
    there = (offer for offer in supply.offers if may_go_to(wanted, offer.infra, supply.unnamed))
    doubts += (f"{offer.infra}: {offer.gpu_error}" for offer in there if offer.gpu_error)
    return doubts
