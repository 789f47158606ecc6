"""`/infrastructure`: the machines that there are, and which GPUs are free."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from skyctl.model.capacity import Gpu, Offer
from skyctl.model.member import top_of
from skyctl.model.world import World
from skyctl.placement.market import price_key
from skyctl.placement.requests import FreeCapacity
from skyctl.reconcile.session import Session
from skyctl.server.dashboard.paging import number_in, paged
from skyctl.server.dashboard.refresh import Refresh, latest_refresh
from skyctl.server.dashboard.render import View, respond

_SHOWN_HOLDERS = 25


@dataclass
class Stock:
    name: str
    counted: int = 0
    free: int = 0
    scheduled: int = 0  # by their provider, which does not say how many are free


async def show(request: web.Request) -> web.Response:
    page = number_in(request.query.get("page"))
    return await respond(request, partial(view_of, await latest_refresh(request, patience=2), page))


def view_of(refresh: Refresh | None, page: int, session: Session) -> View:
    capacity = refresh.capacity if refresh else FreeCapacity([], ())
    values = {
        "refresh": refresh,
        "gpus": _stocks(capacity.offers),
        "page": paged(sorted(capacity.offers, key=lambda offer: offer.infra), page, capacity.priced),
        "to_rent": _cheapest(offer for market in capacity.markets for offer in market.offers),
        "holders": _holders(session.world())[:_SHOWN_HOLDERS],
    }
    return View("infrastructure", values, "/infrastructure")


def _stocks(offers: Iterable[Offer]) -> list[Stock]:
    stocks: dict[str, Stock] = {}
    for offer in offers:
        for gpu in offer.total.gpus:
            stock = stocks.setdefault(gpu.name, Stock(gpu.name))
            if offer.schedules_itself:
                stock.scheduled += 1
            else:
                stock.counted += 1
                stock.free += gpu in offer.free.gpus and not offer.is_retired
    return [stocks[name] for name in sorted(stocks)]


def _cheapest(offers: Iterable[Offer]) -> list[Offer]:
    usual = (offer for offer in offers if offer.total.gpus and not (offer.is_spot or offer.is_special))
    by_gpu = {offer.total.gpus[0].name: offer for offer in sorted(usual, key=price_key, reverse=True)}
    return sorted(by_gpu.values(), key=price_key)


def _holders(world: World) -> list[tuple[tuple[str, str], list[Gpu]]]:
    """By address and place, those with the most first."""
    held = defaultdict(list)
    for unit in world.costing_units:
        for share in unit.shares:
            for gpu in share.gpus:
                held[top_of(unit.address), unit.infra].append(gpu)
    return sorted(held.items(), key=lambda item: (-len(item[1]), item[0]))
