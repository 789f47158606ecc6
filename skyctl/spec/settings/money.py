"""`budget` and `prices`, in US dollars an hour."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from skyctl.spec.base import Model, spelled
from skyctl.spec.models.infra import is_within, read_infra
from skyctl.spec.values import Count, Positive

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Budget(Model):
    max_hourly_cost: Positive | None = None
    max_gpus: Count | None = None


class Price(Model):
    """What a node on owned hardware is charged."""

    node: _Amount = 0
    cpu: _Amount = 0
    gpu: _Amount = 0

    def of(self, cpus: float, gpus: int) -> float:
        return self.node + self.cpu * cpus + self.gpu * gpus


Prices = dict[
    Annotated[str, spelled(read_infra, str)],
    Annotated[
        Price, spelled(lambda value: value if isinstance(value, dict | Price) else {"node": value}, float | Price)
    ],
]


def price_at(prices: Mapping[str, Price], place: str) -> Price | None:
    """The price that is set for the narrowest place which contains this one."""
    holding = [outer for outer in prices if is_within(place, outer)]
    return prices[max(holding, key=len)] if holding else None
