"""What a workspace spends now, beside its budget."""

from dataclasses import dataclass

from skyctl.model.capacity import dollars
from skyctl.model.words import counted
from skyctl.model.world import World
from skyctl.spec.settings.money import Budget


@dataclass(frozen=True)
class Spend:
    hourly: float
    priced: int  # units
    unpriced: int
    gpus: int
    budget: Budget

    @property
    def is_known(self) -> bool:
        return bool(self.priced or not self.unpriced)

    @property
    def text(self) -> str:
        return dollars(self.hourly) if self.is_known else "No prices"

    @property
    def against_budget(self) -> str:
        cost, gpus = self.budget.max_hourly_cost, self.budget.max_gpus
        parts = [
            cost and f"{self.hourly / cost:.0%} of {dollars(cost)}",
            gpus is not None and f"{self.gpus:,} of {counted(gpus, 'GPU')}",
            not cost and gpus is None and "No budget is set",
            self.priced and self.unpriced and f"{counted(self.unpriced, 'unit')} with no price",
        ]
        return " · ".join(part for part in parts if isinstance(part, str))


def spend_of(world: World, budget: Budget | None) -> Spend:
    units = world.costing_units
    prices = [unit.hourly_cost for unit in units if unit.hourly_cost is not None]
    gpus = sum(unit.gpu_count for unit in units)
    unpriced = sum(unit.hourly_cost is None and unit.is_billed for unit in units)
    return Spend(sum(prices), len(prices), unpriced, gpus, budget or Budget())
