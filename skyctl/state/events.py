"""Appends to a workspace's events."""

from collections.abc import Iterable

from sqlalchemy import Connection, insert

from skyctl.model.world import Event
from skyctl.state.statements import execute_many, storable
from skyctl.state.tables import EventRow

_INSERT = insert(EventRow)


def add_events(db: Connection, workspace: str, events: Iterable[Event]) -> None:
    rows = [{"time": e.time, "address": e.address, "status": e.status, "message": storable(e.message)} for e in events]
    execute_many(db, _INSERT, [{"workspace": workspace, **row} for row in rows])
