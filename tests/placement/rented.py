"""A made-up catalog, and a box with two L4s beside it."""

from pathlib import Path

from skyctl.model.capacity import Capacity, Gpu, Offer
from skyctl.placement.requests import FreeCapacity
from skyctl.providers.aws.catalog import market_for

SCOPES = {"east": "1/east", "west": "1/west"}
BOX = Capacity(16, 64, (Gpu("0", "NVIDIA L4"), Gpu("1", "NVIDIA L4")))


def capacity(box=False, **changes):
    market = market_for("prices.csv", Path(__file__).parent, SCOPES, None)
    owned = [Offer("ssh", "ssh/lab/box", "box", BOX, BOX, pool="ssh/lab")] if box else []
    return FreeCapacity(owned, ["ssh", "aws"], markets=[market], **changes)
