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
    """Opens each replica's port to the gateway. It goes before each change of routes."""
    firewalls = {name: provider for name, provider in session.providers.items() if isinstance(provider, Firewalled)}
    units = store.units() if firewalls else {}
    for backend in routes.backends:
        replica = units.get(backend.unit)
        if isinstance(replica, Unit) and not replica.is_leaving and replica.provider in firewalls:
            firewalls[replica.provider].admit(gateway, replica, backend.port)


def guarded_refresh(
    name: str, provider: Provider | None, known: Inventory, world: World, confirm_lease: Callable[[], None]
) -> Callable[[], Observation]:
    """A refresh for another thread to call. It also corrects the firewall, so a new unit is admitted before its run."""
    refresh = partial(observe, name, provider, known)
    if not isinstance(provider, Guarded):
        return refresh
    units = [unit for unit in machines_in(known.units.values()) if not unit.is_buried]
    serving = {
        run.unit: ServingPort(run.port, world.unit_of(f"{top_of(run.address)}/{Role.GATEWAY}"))
        for run in known.runs
        if run.port and isinstance(unit := known.units.get(run.unit), Unit) and not unit.usage.is_gateway
    }

    def refresh_and_guard() -> Observation:
        seen = refresh()
        try:
            confirm_lease()
            taken = {unit.id for unit in seen.taken}
            with logged_call(name, "guard"):
                has_changed = provider.guard([unit for unit in units if unit.id not in taken], serving)
            return refresh() if has_changed else seen
        except Exception as error:  # what was seen still holds, and the next refresh tries again
            cause = explained(error)
            return replace(seen, warnings=(*seen.warnings, f"the firewall on {name} could not be changed: {cause}"))

    return refresh_and_guard
