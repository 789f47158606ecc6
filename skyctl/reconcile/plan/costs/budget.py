"""Refuses a plan that takes what stays up further past the budget."""

from collections.abc import Callable, Mapping, Sequence

from skyctl.errors import SkyctlError
from skyctl.model.capacity import dollars
from skyctl.model.change import Change
from skyctl.model.kind import traits_of
from skyctl.model.resource import Accepted, Status
from skyctl.model.words import counted
from skyctl.model.world import World
from skyctl.placement.requests import FreeCapacity
from skyctl.reconcile.plan.costs.estimate import Estimator, Use, least_units, scaled


def check_budget(
    changes: Sequence[Change],
    world: World,
    capacity: FreeCapacity,
    estimator: Estimator,
    before: dict[str, Use],
    after: dict[str, Use],
) -> None:
    """Jobs and autoscaling queue inside the budget, so only what must stay up counts, at its least size."""

    def standing(accepted_by_address: dict[str, Accepted], uses: dict[str, Use]) -> dict[str, Use]:
        found = {}
        for address, accepted in accepted_by_address.items():
            if accepted.deleting or not traits_of(address).is_standing:
                continue
            use, least, old = uses[address], least_units(accepted.content.task), world.resources.get(address)
            is_resting = old and old.accepted is accepted and (old.status is Status.STOPPED or old.status.failed)
            if use.units:
                found[address] = scaled(use, least) if use.units > least else use
            elif least and not is_resting and old and old.accepted is accepted:
                found[address] = estimator.of(accepted, least)
        return found

    old_specs = {address: resource.accepted for address, resource in world.tops.items()}
    new_specs = {key: item for key, item in old_specs.items() if key in after} | {c.address: c.after for c in changes}
    was, now = standing(old_specs, before), standing(new_specs, after)
    assert capacity.budget
    costs = [{address: use.hourly_cost or 0 for address, use in uses.items()} for uses in (was, now)]
    _check_cap(
        "max_hourly_cost", capacity.budget.max_hourly_cost, costs[0], costs[1], lambda n: f"{dollars(n)} an hour"
    )
    gpus = [{address: use.gpus for address, use in uses.items()} for uses in (was, now)]
    _check_cap("max_gpus", capacity.budget.max_gpus, gpus[0], gpus[1], lambda n: counted(int(n), "GPU"))


def _check_cap(
    key: str, cap: float | None, was: Mapping[str, float], now: Mapping[str, float], shown: Callable[[float], str]
) -> None:
    # A plan that adds nothing must get through, or there would be no way back under a lowered budget.
    if cap is not None and sum(now.values()) > max(cap, sum(was.values())) + 1e-9:
        largest = sorted(now.items(), key=lambda item: -item[1])[:5]
        parts = ", ".join(f"{address} takes {shown(amount)}" for address, amount in largest if amount)
        cause = f"what stays up would take {shown(sum(now.values()))}, over the budget of {shown(cap)}: {parts}"
        raise SkyctlError(cause, f"Ask for less, or raise `budget.{key}` in skyctl.yaml.")
