"""One workspace of a state, and every way to read it. The ways to write it are in `writer`."""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

from skyctl.model.capacity import Shortage
from skyctl.model.codec import decode
from skyctl.model.resource import Accepted, ManualActions, Progress, Resource
from skyctl.model.spend import Span
from skyctl.model.sync import Source, Sync
from skyctl.model.unit import AnyUnit, Run, decode_unit
from skyctl.model.world import Event, LogEnd, World
from skyctl.spec.settings.state_location import StateLocation
from skyctl.state.blobs import BlobStore
from skyctl.state.database import Database, StateError, corrupt, named
from skyctl.state.lease import Lease
from skyctl.state.opening import open_database
from skyctl.state.sealed import Sealed, all_sealed, sealed_at
from skyctl.state.sql import Sql, storable

T = TypeVar("T")
SYNC, SUSPENDED, SHORTAGES = "sync", "suspended", "shortages"  # the names of notes
# The rows of the resource `:top` and of its members. SQLite's LIKE would ignore case.
IN_FAMILY = "(address = :top OR substr(address, 1, length(:top) + 1) = :top || '/')"
OWN = "WHERE workspace = :own"
_UNITS, _RUNS = (f"SELECT address, record FROM {table} {OWN}" for table in ("unit", "run"))
_NO_LIMIT = 2**62


class Counters(NamedTuple):
    serial: int = 0
    revision: int = 0
    observed_at: float | None = None


@dataclass(frozen=True, slots=True)
class Acceptance:
    serial: int
    time: float
    actor: str
    digest: str
    changes: list[dict[str, Any]]
    source: Source | None


class Store:
    def __init__(self, database: Database, workspace: str) -> None:
        self.database = database
        self.workspace = workspace
        self.blobs = BlobStore(database)
        self.lease = Lease(database, workspace)
        with self.querying() as sql:
            identities = sql("SELECT state_id, project, salt FROM identity")
        if len(identities) != 1:
            raise corrupt(database.location, "it has more than one identity")
        self.state_id: str = identities[0][0]
        self.project: str = identities[0][1]
        self.salt: str = identities[0][2]

    @classmethod
    def open(cls, location: StateLocation, project: str, workspace: str, writable: bool = False) -> Self | None:
        database = open_database(location, writable)
        if database is None:
            return None
        store = cls(database, workspace)
        if store.project != project:
            database.close()
            cause = f"{named(location)} belongs to the project `{store.project}`, not to `{project}`"
            raise StateError(cause, f"Give `{project}` a state of its own, or change the name back.")
        return store

    def close(self) -> None:
        self.database.close()

    @contextmanager
    def querying(self) -> Iterator[Sql]:
        """A read in which `:own` is this workspace."""
        try:
            with self.database.querying() as sql:
                yield sql.in_workspace(self.workspace)
        except (ValueError, zlib.error):
            raise corrupt(self.database.location, "a record cannot be read") from None

    def _decoded(self, read: Callable[[Any], T], rows: Sequence[Any]) -> Iterable[T]:
        return map(read, rows)

    def _counters(self) -> Counters:
        with self.querying() as sql:
            return counters_in(sql) or Counters()

    def serial(self) -> int:
        return self._counters().serial

    def revision(self) -> int:
        return self._counters().revision

    def actions_taken(self) -> int:
        """Moves on every write that is neither the driver's nor a plan."""
        counters = self._counters()
        return counters.revision - counters.serial

    def observed_at(self) -> float | None:
        """When a driver last looked at the providers."""
        return self._counters().observed_at

    def world(self) -> World:
        with self.querying() as sql:
            counters = counters_in(sql) or Counters()
            resources = sql(f"SELECT address, revision, accepted, orders, progress FROM resource {OWN}")
            return World(
                self._decoded(_resource, resources),
                self._decoded(_unit, sql(_UNITS)),
                self._decoded(_run, sql(f"{_RUNS} AND collected = false")),
                serial=counters.serial,
                revision=counters.revision,
                suspended_at=note_in(sql, SUSPENDED, int) or 0,
                shortages=note_in(sql, SHORTAGES, tuple[Shortage, ...]) or (),
            )

    def note(self, name: str, kind: type[T]) -> T | None:
        with self.querying() as sql:
            return note_in(sql, name, kind)

    def sync(self) -> Sync | None:
        """What a syncing `watch` last found, if there ever was one."""
        return self.note(SYNC, Sync)

    def accepted(self, address: str) -> Accepted | None:
        with self.querying() as sql:
            text = sql.value(f"SELECT accepted FROM resource {OWN} AND address = :address", address=address)
            return None if text is None else decode(Accepted, text)

    def sealed(self, address: str) -> Sealed | None:
        with self.querying() as sql:
            return sealed_at(sql, address)

    def all_sealed(self) -> dict[str, Sealed]:
        with self.querying() as sql:
            return all_sealed(sql)

    def submitter(self, address: str) -> str:
        """Who accepted its spec. Where the spec does not say, that is in the history, or else unknown."""
        if (accepted := self.accepted(address)) and accepted.submitter:
            return accepted.submitter
        for plan in reversed(self.history()):
            for change in (change for change in plan.changes if change["address"] == address):
                if change["action"] in ("create", "replace"):
                    return plan.actor
                address = change.get("moved_from") or address
        return ""

    def has_only_one_offs_since(self, serial: int) -> bool:
        """Whether every plan that was accepted after `serial` only made or deleted one-offs."""
        with self.querying() as sql:
            now = (counters_in(sql) or Counters()).serial
            rows = sql(f"SELECT changes FROM history {OWN} AND serial > :serial", serial=serial)
        return len(rows) == now - serial and all(item.get("one_off") for (text,) in rows for item in json.loads(text))

    def secret_files(self) -> set[str]:
        with self.querying() as sql:
            return secret_files_in(sql)

    def workspaces_in_use(self) -> set[str]:
        with self.querying() as sql:
            return {name for (name,) in sql("SELECT DISTINCT workspace FROM resource")}

    def units(self) -> dict[str, AnyUnit]:
        """With the tombstones."""
        with self.querying() as sql:
            return {unit.id: unit for unit in map(_unit, sql(_UNITS))}

    def runs(self, address: str | None = None) -> list[Run]:
        """Oldest first, with those of its members."""
        with self.querying() as sql:
            rows = sql(f"{_RUNS} AND {IN_FAMILY}", top=storable(address)) if address else sql(_RUNS)
            return sorted(self._decoded(_run, rows), key=lambda run: (run.generation, run.attempt, run.created_at))

    def log_end(self, run: str, rank: int) -> LogEnd | None:
        with self.querying() as sql:
            rows = sql("SELECT skipped, data FROM log WHERE run = :run AND rank = :rank", run=run, rank=rank)
            return LogEnd(run, rank, rows[0][0], zlib.decompress(rows[0][1])) if rows else None

    def events(self, address: str | None = None, after: int = 0, last: int | None = None) -> list[Event]:
        chosen = f"{OWN} AND id > :after" + (f" AND {IN_FAMILY}" if address else "")
        query = f"SELECT time, address, status, message, id FROM event {chosen} ORDER BY id DESC LIMIT :last"
        with self.querying() as sql:
            rows = sql(query, after=after, top=storable(address or ""), last=_limit(last))
        return [Event(*row) for row in reversed(rows)]

    def latest_source(self) -> Source | None:
        """That of the last plan that was accepted from one."""
        query = f"SELECT source FROM history {OWN} AND source IS NOT NULL ORDER BY serial DESC LIMIT 1"
        with self.querying() as sql:
            return decode(Source, text) if (text := sql.value(query)) else None

    def spans(self, since: float) -> list[Span]:
        query = (
            f"SELECT address, labels, hourly_cost, began, ended FROM span {OWN} AND (ended IS NULL OR ended > :since)"
        )
        with self.querying() as sql:
            return [Span(address, json.loads(labels), *rest) for address, labels, *rest in sql(query, since=since)]

    def history(self, before: int | None = None, last: int | None = None) -> list[Acceptance]:
        query = f"SELECT serial, time, actor, digest, changes, source FROM history {OWN} AND serial < :before"
        with self.querying() as sql:
            rows = sql(f"{query} ORDER BY serial DESC LIMIT :last", before=_limit(before or None), last=_limit(last))
            return [
                Acceptance(serial, time, actor, digest, json.loads(changes), source and decode(Source, source))
                for serial, time, actor, digest, changes, source in reversed(rows)
            ]


def counters_in(sql: Sql) -> Counters | None:
    rows = sql("SELECT serial, revision, observed_at FROM workspace WHERE name = :own")
    return Counters(*rows[0]) if rows else None


def secret_files_in(sql: Sql) -> set[str]:
    return {path for (path,) in sql("SELECT path FROM secret_file")}


def _limit(number: int | None) -> int:
    return _NO_LIMIT if number is None else min(number, _NO_LIMIT)


def note_in(sql: Sql, name: str, kind: type[T]) -> T | None:
    text = sql.value(f"SELECT value FROM note {OWN} AND name = :name", name=name)
    return None if text is None else decode(kind, text)


def _resource(row: Sequence[Any]) -> Resource:
    address, revision, accepted, orders, progress = row
    return Resource(
        address, revision, decode(Accepted, accepted), decode(ManualActions, orders), decode(Progress, progress)
    )


# A rename changes only the address column, so that it cannot clash with the driver's writes to the record.
def _unit(row: Sequence[Any]) -> AnyUnit:
    address, unit = row[0], decode_unit(row[1])
    return unit if unit.address == address else replace(unit, address=address)


def _run(row: Sequence[Any]) -> Run:
    address, run = row[0], decode(Run, row[1])
    return run if run.address == address else replace(run, address=address)
