"""What `events` shows."""

from dataclasses import asdict
from typing import Any

from skyctl.model.change import FORMAT_VERSION
from skyctl.reconcile.request.addresses import find
from skyctl.reconcile.session import Session
from skyctl.spec.models.manifest import KINDS


def events_of(session: Session, address: str | None, last: int | None, after: int = 0) -> dict[str, Any]:
    store = session.store()
    # A deleted resource has left state, but its events have not.
    if address:
        spellings = [address] if "/" in address else [f"{kind.lower()}/{address}" for kind in KINDS]
        known = [key for key in spellings if store and store.events(key, last=1)]
        address = known[0] if len(known) == 1 else find(session.world(), address).address
    found = store.events(address, after, last) if store else []
    return {"format_version": FORMAT_VERSION, "events": [asdict(event) for event in found]}
