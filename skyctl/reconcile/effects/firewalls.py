"""Keeps providers' firewalls in line with their settings and with state."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from skyctl.model.member import Role, top_of
from skyctl.model.observed import Observation
from skyctl.model.provider import Firewalled, Guarded, Provider, ServingPort
from skyctl.model.traffic import Routes
from skyctl.model.unit import Unit, machines_in
from skyctl.model.world import World
from skyctl.providers.calls import explained, logged_call
from skyctl.reconcile.observe.observe import Inventory, observe
from skyctl.reconcile.session import Session
from skyctl.state.store import Store


def admit_gateway(session: Session, store: Store, gateway: Unit, routes: Routes) -> None:
    """Before the gateway is told its routes: a new gateway and a new replica both lead to that."""
    firewalls = {name: provider for name, provider in session.providers.items() if isinstance(provider, Firewalled)}
    units = store.units() if firewalls else {}
    for backend in routes.backends:
        replica = units.get(backend.unit)
        if isinstance(replica, Unit) and not replica.is_leaving and replica.provider in firewalls:
            firewalls[replica.provider].admit(gateway, replica, backend.port)


def guarded_refresh(
    name: str, provider: Provider | None, known: Inventory, world: World, confirm_lease: Callable[[], None]
) -> Callable[[], Observation]:
    """A driver's look, for another thread. It corrects the firewall too, so a new unit is admitted before its run."""
    look = partial(observe, name, provider, known)
    if not isinstance(provider, Guarded):
        return look
    units = [unit for unit in machines_in(known.units.values()) if not unit.is_buried]
    serving = {
        run.unit: ServingPort(run.port, world.unit_of(f"{top_of(run.address)}/{Role.GATEWAY}"))
        for run in known.runs
        if run.port and isinstance(unit := known.units.get(run.unit), Unit) and not unit.usage.is_gateway
    }

    def look_and_guard() -> Observation:
        seen = look()
        try:
            confirm_lease()
            taken = {unit.id for unit in seen.taken}
            with logged_call(name, "guard"):
                has_changed = provider.guard([unit for unit in units if unit.id not in taken], serving)
            return look() if has_changed else seen
        except Exception as error:  # what was seen still holds, and the next look tries again
            cause = explained(error)
            return replace(seen, warnings=(*seen.warnings, f"the firewall on {name} could not be changed: {cause}"))

    return look_and_guard
