"""Every write to state, each one transaction behind its guard: the serial, the revision or the lease."""

import json
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

from skyctl.errors import PLAN_AGAIN
from skyctl.model.change import Change, Plan
from skyctl.model.codec import decode, encode
from skyctl.model.resource import Accepted, ManualActions, Progress, Resource
from skyctl.model.sync import Source
from skyctl.model.unit import AnyUnit, Run
from skyctl.model.world import WHOLE, Event, Writes
from skyctl.spec.settings.state_location import StateLocation
from skyctl.state import ledger
from skyctl.state.database import StateError, named
from skyctl.state.lease import actor
from skyctl.state.sealed import WATCH_KEYS, Sealed, WatchKeys, move_sealed, put_sealed
from skyctl.state.snapshots import require_blobs
from skyctl.state.sql import Sql, Values, storable
from skyctl.state.store import (
    IN_FAMILY,
    OWN,
    SHORTAGES,
    SUSPENDED,
    Counters,
    Store,
    counters_in,
    note_in,
    secret_files_in,
)

_AT = f"{OWN} AND address = :address"


class Conflict(StateError):
    """State changed between a read and the write that rested on it."""

    def __init__(self) -> None:
        super().__init__("state has changed since this was planned", PLAN_AGAIN)


class Writer(Store):
    user = ""  # who gives the orders, if not whoever runs this process

    @classmethod
    def create(cls, location: StateLocation, project: str, workspace: str) -> Self:
        """Opens the state, making it first if there is none."""
        if store := cls.open(location, project, workspace, writable=True):
            return store
        from skyctl.state.creating import add_identity, create_database  # slow to import

        create_database(location, partial(add_identity, project))
        store = cls.open(location, project, workspace, writable=True)
        if store is None:
            raise StateError(f"{named(location)} was removed as soon as it was made", "Try again.")
        return store

    @contextmanager
    def _writing(self) -> Iterator[Sql]:
        with self.database.writing() as sql:
            yield sql.in_workspace(self.workspace)

    @contextmanager
    def writing_in_charge(self) -> Iterator[Sql]:
        """A `watch`'s write. Raises LeaseLost if another has taken its place."""
        with self._writing() as sql:
            self.lease.check_in_charge(sql)
            yield sql

    @contextmanager
    def _amending(self, serial: int | None = None, revision: int | None = None) -> Iterator[tuple[Sql, int]]:
        """A write from outside the driver. Gives the new revision, which tells the driver to read again."""
        with self._writing() as sql:
            if (now := counters_in(sql)) is None:
                now, zeros = Counters(), dict.fromkeys(("serial", "revision", "lease_token", "lease_expires"), 0)
                sql.insert("workspace", [{"name": self.workspace, **zeros}])
            if serial not in (None, now.serial) or revision not in (None, now.revision):
                raise Conflict
            moved = {"serial": now.serial + (serial is not None), "revision": now.revision + 1}
            sql("UPDATE workspace SET serial = :serial, revision = :revision WHERE name = :own", **moved)
            yield sql, now.revision + 1

    def accept(
        self,
        plan: Plan,
        serial: int,
        source: Source | None = None,
        blobs: Set[str] = frozenset(),
        sealed: Mapping[str, Sealed | None] | None = None,
    ) -> None:
        """Makes the plan the accepted truth, if nothing else was accepted since `serial` and `blobs` are in state."""
        with self._amending(serial=serial) as (sql, revision):
            self.lease.check_in_charge(sql)
            require_blobs(sql, blobs)
            for change in plan.changes:
                if change.moved_from:
                    _move(sql, change.moved_from, change.address)
            before = {address: rest for address, *rest in sql(f"SELECT address, accepted, orders FROM resource {OWN}")}
            new, changed = [], []
            for change in plan.changes:
                row = {"address": change.address, "revision": revision, "accepted": encode(change.after)}
                if old := before.get(change.address):
                    changed.append(row | {"orders": _orders_after(change, *old)})
                elif not change.after.deleting:
                    new.append(row | {"orders": encode(ManualActions()), "progress": encode(Progress())})
            self._insert(sql, "resource", new)
            self._update(sql, "resource", "address", changed)
            _put_all_sealed(sql, sealed or {})
            changes = [c.to_json() | ({"one_off": True} if c.after.one_off else {}) for c in plan.changes]
            self._add_history(sql, serial + 1, plan.digest, changes, source)
            self._add_events(sql, (_event(c.address, "ACCEPTED", f"{c.action}: {c.reason}") for c in plan.changes))

    def order(self, orders: Mapping[str, ManualActions], revision: int, verb: str) -> None:
        with self._amending(revision=revision) as (sql, moved):
            rows = [{"address": key, "revision": moved, "orders": encode(value)} for key, value in orders.items()]
            self._update(sql, "resource", "address", rows)
            self._add_events(sql, (_event(address, "ORDERED", f"{verb}, by {self._by}") for address in orders))

    def suspend_all(self, is_suspended: bool) -> None:
        with self._amending() as (sql, revision):
            self._upsert(sql, "note", "name", [{"name": SUSPENDED, "value": encode(revision * is_suspended)}])
            verb = "suspend" if is_suspended else "resume"
            self._add_events(sql, [_event(WHOLE, "ORDERED", f"{verb}, by {self._by}")])

    def ask_for_sync(self) -> None:
        """Whichever `watch` is in charge sees the revision move."""
        with self._amending() as (sql, _):
            self._add_events(sql, [_event(WHOLE, "ORDERED", f"sync, by {self._by}")])

    @property
    def _by(self) -> str:
        return self.user or actor()

    def put_note(self, name: str, value: object, events: Iterable[Event] = ()) -> None:
        with self.writing_in_charge() as sql:
            self._upsert(sql, "note", "name", [{"name": name, "value": encode(value)}])
            self._add_events(sql, events)

    def enter(self) -> None:
        """Gives the workspace its row, which holds its lease, so that it can be driven before anything is applied."""
        if not self.revision():
            with self._amending():
                pass

    def add_secret_files(self, paths: set[str]) -> None:
        with self._writing() as sql:
            new = set(map(storable, paths)) - secret_files_in(sql)
            sql.insert("secret_file", [{"path": path} for path in new])

    def add_secret_digests(
        self, accepted: Mapping[str, Accepted], revision: int, sealed: Mapping[str, Sealed] | None = None
    ) -> None:
        """For secrets that could not be read when accepted, or that a `retry` reads anew. The serial stays."""
        with self._amending(revision=revision) as (sql, _):
            rows = [{"address": address, "accepted": encode(value)} for address, value in accepted.items()]
            self._update(sql, "resource", "address", rows)
            _put_all_sealed(sql, sealed or {})

    def put_sealed(self, sealed: Mapping[str, Sealed], revision: int) -> None:
        with self._amending(revision=revision) as (sql, _):
            _put_all_sealed(sql, sealed)

    def drop_sealed(self, addresses: Iterable[str], revision: int) -> None:
        """For records that no run can need, so the driver has nothing to read again."""
        with self._writing() as sql:
            if (counters_in(sql) or Counters()).revision != revision:
                raise Conflict
            _put_all_sealed(sql, dict.fromkeys(addresses))

    def add_watch_key(self, key: str, forget_before: float) -> None:
        """Any watch may, as one that stands by must be able to open what is sealed meanwhile."""
        with self._writing() as sql:
            old = (note_in(sql, WATCH_KEYS, WatchKeys) or WatchKeys()).seen
            seen = {other: at for other, at in old.items() if at > forget_before} | {key: time.time()}
            self._upsert(sql, "note", "name", [{"name": WATCH_KEYS, "value": encode(WatchKeys(seen))}])

    def adopt(
        self,
        resources: Sequence[Resource],
        units: Sequence[AnyUnit],
        runs: Sequence[Run],
        serial: int,
        blobs: Set[str] = frozenset(),
    ) -> None:
        with self._amending(serial=serial) as (sql, revision):
            require_blobs(sql, blobs)
            self._upsert(sql, "resource", "address", [_row(item) | {"revision": revision} for item in resources])
            self._put(sql, units, runs)
            addresses = sorted({item.address for item in resources} | {unit.address for unit in units})
            self._add_history(sql, serial + 1, "", [{"address": key, "action": "recover"} for key in addresses])
            self._add_events(sql, (_event(address, "RECOVERED", f"by {actor()}") for address in addresses))

    def remove(self, addresses: Sequence[str], serial: int) -> None:
        """Forgets resources, and leaves what they run alone."""
        with self._amending(serial=serial) as (sql, _):
            for address in addresses:
                _forget(sql, address)
                for (unit,) in sql(f"SELECT id FROM unit {_AT}", address=address):
                    ledger.close(sql, unit, time.time())
                sql(f"DELETE FROM unit {_AT}", address=address)
            self._add_history(sql, serial + 1, "", [{"address": key, "action": "forget"} for key in addresses])
            self._add_events(sql, (_event(address, "FORGOTTEN", f"by {actor()}") for address in addresses))

    def record(self, writes: Writes, revision: int | None) -> None:
        """The driver's write. Decisions give the revision that they rest on. Results are facts, and give none."""
        with self._writing() as sql:
            self.lease.check(sql)
            counters = counters_in(sql)
            if counters is None or revision not in (None, counters.revision):
                raise Conflict
            self._upsert(sql, "resource", "address", list(map(_row, writes.members.values())))
            rows = [{"address": address, "progress": encode(value)} for address, value in writes.progress.items()]
            self._update(sql, "resource", "address", rows)
            self._put(sql, writes.units.values(), writes.runs.values(), may_add=revision is not None)
            if writes.shortages:
                self._upsert(sql, "note", "name", [{"name": SHORTAGES, "value": encode(writes.shortages)}])
            for log in writes.logs:
                sql("DELETE FROM log WHERE run = :run AND rank = :rank", run=log.run, rank=log.rank)
                row = {"run": log.run, "rank": log.rank, "skipped": log.offset, "data": zlib.compress(log.data)}
                sql.insert("log", [row])
            self._add_events(sql, writes.events)
            for address in writes.forgotten:
                _forget(sql, address)
            sql("UPDATE workspace SET observed_at = :now WHERE name = :own", now=time.time())

    def _put(self, sql: Sql, units: Iterable[AnyUnit], runs: Iterable[Run], may_add: bool = True) -> None:
        units = list(units)
        ledger.keep(sql, self.workspace, units)
        for table, items in (("unit", units), ("run", list(runs))):
            rows: list[dict[str, Any]] = [
                {"id": item.id, "record": encode(item)}
                | ({"collected": item.collected} if isinstance(item, Run) else {})
                | ({"address": item.address} if may_add else {})
                for item in items
            ]
            (self._upsert if may_add else self._update)(sql, table, "id", rows)

    def _add_history(
        self, sql: Sql, serial: int, digest: str, changes: list[dict[str, Any]], source: Source | None = None
    ) -> None:
        row = {"serial": serial, "time": time.time(), "actor": storable(actor()), "digest": digest}
        self._insert(sql, "history", [row | {"changes": json.dumps(changes), "source": source and encode(source)}])

    def _add_events(self, sql: Sql, events: Iterable[Event]) -> None:
        rows = [
            {"time": e.time, "address": e.address, "status": e.status, "message": storable(e.message)} for e in events
        ]
        self._insert(sql, "event", rows)

    def _insert(self, sql: Sql, table: str, rows: Sequence[Values]) -> None:
        sql.insert(table, [{"workspace": self.workspace, **row} for row in rows])

    def _update(self, sql: Sql, table: str, key: str, rows: Sequence[Values]) -> None:
        if rows:
            columns = ", ".join(f"{name} = :{name}" for name in rows[0] if name != key)
            sql.for_each(f"UPDATE {table} SET {columns} {OWN} AND {key} = :{key}", rows)

    def _upsert(self, sql: Sql, table: str, key: str, rows: Sequence[Values]) -> None:
        sql.for_each(f"DELETE FROM {table} {OWN} AND {key} = :{key}", rows)
        self._insert(sql, table, rows)


def _move(sql: Sql, old: str, new: str) -> None:
    for table in ("resource", "unit", "run", "event", "span"):
        moved = f"UPDATE {table} SET address = :new || substr(address, length(:top) + 1)"
        sql(f"{moved} {OWN} AND {IN_FAMILY}", new=new, top=old)
    move_sealed(sql, old, new)


def _put_all_sealed(sql: Sql, sealed: Mapping[str, Sealed | None]) -> None:
    for address, record in sealed.items():
        put_sealed(sql, address, record)


def _forget(sql: Sql, address: str) -> None:
    sql(f"DELETE FROM log WHERE run IN (SELECT id FROM run {_AT})", address=address)
    for table in ("run", "resource"):
        sql(f"DELETE FROM {table} {_AT}", address=address)
    if address.count("/") == 1:  # a member uses its owner's
        put_sealed(sql, address, None)


def _row(resource: Resource) -> dict[str, Any]:
    parts = {"accepted": encode(resource.accepted), "orders": encode(resource.actions)}
    parts["progress"] = encode(resource.progress)
    return {"address": resource.address, "revision": resource.revision, **parts}


def _event(address: str, status: str, message: str) -> Event:
    return Event(time.time(), address, status, message)


def _orders_after(change: Change, accepted: str, orders: str) -> str:
    """A cancel was meant for the spec that it saw, and a stop for a Cluster that has not been deleted since."""
    before = decode(Accepted, accepted)
    if before.generation == change.after.generation:
        return orders
    old = decode(ManualActions, orders)
    return encode(replace(old, cancelled=False, stopped=old.stopped and not before.deleting))
