"""Deletes from state what is over and old, in transactions short enough for a driver to write in between."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from skyctl.model.codec import decode
from skyctl.model.resource import Accepted, Progress
from skyctl.model.tree import blobs_in, read_tree
from skyctl.model.unit import Phase, Run
from skyctl.spec.settings.retention import Retention
from skyctl.spec.values import seconds_in
from skyctl.state.database import StateError
from skyctl.state.sealed import put_sealed, sealed_blobs
from skyctl.state.sql import Sql
from skyctl.state.store import OWN, Counters, counters_in
from skyctl.state.writer import Writer

T = TypeVar("T")
TOMBSTONE_SECONDS = 7 * 86400  # far longer than any create can be late
_NOTE = "buried"
_ROWS, _BYTES = 500, 32 * 1024 * 1024  # in one transaction
_TRIES = 3


@dataclass(frozen=True, slots=True)
class _Buried:
    """When a trim first saw each tombstone. A unit records only when it was made."""

    since: dict[str, float] = field(default_factory=dict)


def trim(store: Writer, retention: Retention, now: float) -> None:
    """Trims this workspace's records, and the snapshots that no workspace needs. Raises LeaseLost if displaced."""
    _trim_by_age(store, "event", "id", now - seconds_in(retention.events))
    _trim_by_age(store, "history", "serial", now - seconds_in(retention.history))
    for ids in _chunks(old_runs(store.runs(), now - seconds_in(retention.runs))):
        with store.writing_in_charge() as sql:
            _delete(sql, "log WHERE run", ids)
            _delete(sql, "run WHERE id", ids)
    _trim_tombstones(store, now)
    _trim_sealed(store, now - seconds_in(retention.runs))
    for _ in range(_TRIES):
        if _trim_snapshots(store):
            break


def old_runs(oldest_first: Sequence[Run], before: float) -> list[str]:
    by_address: dict[str, list[Run]] = defaultdict(list)
    for run in oldest_first:
        by_address[run.address].append(run)
    earlier = (run for runs in by_address.values() for run in runs[:-1])
    return [run.id for run in earlier if run.collected and run.ended_at is not None and run.ended_at < before]


def _delete(sql: Sql, rows: str, keys: Iterable[object]) -> None:
    sql.for_each(f"DELETE FROM {rows} = :key", [{"key": key} for key in keys])


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _ROWS] for start in range(0, len(items), _ROWS))


def _trim_by_age(store: Writer, table: str, key: str, before: float) -> None:
    """The newest row stays: SQLite would use its number again, and a reader's cursor would pass over that."""
    newest = f"SELECT max({key}) FROM {table} {OWN}"
    old = f"SELECT {key} FROM {table} {OWN} AND time < :before AND {key} < ({newest}) LIMIT {_ROWS}"
    while True:
        with store.querying() as sql:
            keys = [found for (found,) in sql(old, before=before)]
        if not keys:
            return
        with store.writing_in_charge() as sql:
            _delete(sql, f"{table} {OWN} AND {key}", keys)


def _trim_tombstones(store: Writer, now: float) -> None:
    known, world = (store.note(_NOTE, _Buried) or _Buried()).since, store.world()
    since = {key: known.get(key, now) for key, unit in world.tombstones.items() if unit.phase is Phase.GONE}
    old = [key for key, at in since.items() if at <= now - TOMBSTONE_SECONDS and not world.runs_on(key)]
    for ids in _chunks(old):
        with store.writing_in_charge() as sql:
            _delete(sql, "unit WHERE id", ids)
            # So that the driver reads again, and lets go of them too.
            sql("UPDATE workspace SET revision = revision + 1 WHERE name = :own")
    for key in old:
        del since[key]
    if since != known:
        store.put_note(_NOTE, _Buried(since))


def _trim_sealed(store: Writer, before: float) -> None:
    """A Job that has failed keeps its sealed values for a `retry`, for as long as runs are kept."""
    if not (addresses := store.all_sealed().keys()):
        return
    world = store.world()
    jobs = (item for key, item in world.resources.items() if key in addresses and item.kind == "job")
    if old := [job.address for job in jobs if job.outcome and 0 < job.progress.ended_at < before]:
        with store.writing_in_charge() as sql:
            if (counters_in(sql) or Counters()).revision == world.revision:
                for address in old:
                    put_sealed(sql, address, None)


def _trim_snapshots(store: Writer) -> bool:
    """Whether it got to the end with nothing accepted meanwhile. A driver only copies what is referred to already."""
    with store.querying() as sql:
        serials = _serials(sql)
        trees = {tree for row in sql("SELECT accepted, progress FROM resource") for tree in _trees(*row)}
        sizes = {name: int(size) for name, size in sql("SELECT digest, sum(length(data)) FROM blob GROUP BY digest")}
    # `state recover` may have adopted a resource whose snapshot was lost.
    needed = trees & sizes.keys()
    for tree in list(needed):
        try:
            needed |= blobs_in(read_tree(store.blobs, tree))
        except StateError:
            if tree in store.blobs.names():
                raise
            return False  # it fell out of use just now, and another workspace's trim has taken it
    for names in _loads(sizes.keys() - needed, sizes):
        with store.writing_in_charge() as sql:
            if _serials(sql) != serials:
                return False
            _delete(sql, "blob WHERE digest", set(names) - sealed_blobs(sql))
    return True


def _serials(sql: Sql) -> dict[str, int]:
    return dict(sql("SELECT name, serial FROM workspace"))


def _trees(accepted: str, progress: str) -> Iterator[str]:
    yield from decode(Accepted, accepted).content.files.values()
    if (fleet := decode(Progress, progress).fleet) and fleet.stable:
        yield from fleet.stable.content.files.values()


def _loads(names: Iterable[str], sizes: Mapping[str, int]) -> Iterator[list[str]]:
    load: list[str] = []
    size = 0
    for name in names:
        load.append(name)
        size += sizes[name]
        if len(load) == _ROWS or size >= _BYTES:
            yield load
            load, size = [], 0
    if load:
        yield load
