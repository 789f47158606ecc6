"""What `events` shows."""

from skyctl.model.world import Event
from skyctl.reconcile.request.addresses import find
from skyctl.reconcile.session import Session
from skyctl.responses.common import FORMAT_VERSION
from skyctl.responses.events import EventInfo, EventsResponse
from skyctl.spec.models.manifest import KINDS


def events_of(session: Session, address: str | None, last: int | None, after: int = 0) -> EventsResponse:
    store = session.store()
    # A deleted resource has left state, but its events have not.
    if address:
        spellings = [address] if "/" in address else [f"{kind.lower()}/{address}" for kind in KINDS]
        known = [key for key in spellings if store and store.events(key, last=1)]
        address = known[0] if len(known) == 1 else find(session.world(), address).address
    found = store.events(address, after, last) if store else []
    return {"format_version": FORMAT_VERSION, "events": [event_info(event) for event in found]}


def event_info(event: Event) -> EventInfo:
    return {
        "time": event.time,
        "address": event.address,
        "status": event.status,
        "message": event.message,
        "id": event.id,
    }
