"""Deletes from state what is over and old, in transactions short enough for a driver to write in between."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, func, select, update
from sqlalchemy.orm import Mapped
from sqlmodel import col

from skyctl.model.codec import decode
from skyctl.model.kind import Kind
from skyctl.model.resource import Accepted, stable_spec_in
from skyctl.model.tree import blobs_in, read_tree
from skyctl.model.unit import Phase, Run
from skyctl.spec.settings.retention import Retention
from skyctl.spec.values import seconds_in
from skyctl.state.blobs import BYTES_PER_TRANSACTION, delete_blobs
from skyctl.state.database import StateError
from skyctl.state.sealed import put_sealed, sealed_blobs
from skyctl.state.statements import BATCH, batches
from skyctl.state.store import Counters, counters_in
from skyctl.state.tables import BlobRow, EventRow, HistoryRow, LogRow, ResourceRow, RunRow, UnitRow, WorkspaceRow
from skyctl.state.writer import Writer

TOMBSTONE_SECONDS = 7 * 86400  # far longer than any create can be late
_KEY = "buried"
_TRIES = 3


@dataclass(frozen=True, slots=True)
class _Buried:
    """When a trim first saw each tombstone. A unit records only when it was made."""

    since: dict[str, float] = field(default_factory=dict)


def trim(store: Writer, retention: Retention, now: float) -> None:
    """Trims this workspace's records, and the snapshots that no workspace needs. Raises LeaseLost if displaced."""
    _trim_by_age(store, EventRow, col(EventRow.id), now - seconds_in(retention.events))
    _trim_by_age(store, HistoryRow, col(HistoryRow.serial), now - seconds_in(retention.history))
    for ids in batches(old_runs(store.runs(), now - seconds_in(retention.runs))):
        with store.writing_in_charge() as db:
            db.execute(delete(LogRow).where(col(LogRow.run).in_(ids)))
            db.execute(delete(RunRow).where(col(RunRow.id).in_(ids)))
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


def _trim_by_age(
    store: Writer, table: type[EventRow | HistoryRow], key: Mapped[int] | Mapped[int | None], before: float
) -> None:
    """The newest row stays: SQLite would use its number again, and a reader's cursor would pass over the new row."""
    is_own = col(table.workspace) == store.workspace
    newest = select(func.max(key)).where(is_own).correlate(None).scalar_subquery()
    old = select(key).where(is_own, col(table.time) < before, key < newest).limit(BATCH)
    while True:
        with store.reading() as db:
            keys = db.scalars(old).all()
        if not keys:
            return
        with store.writing_in_charge() as db:
            db.execute(delete(table).where(is_own, key.in_(keys)))


def _trim_tombstones(store: Writer, now: float) -> None:
    known, world = (store.value(_KEY, _Buried) or _Buried()).since, store.world()
    since = {key: known.get(key, now) for key, unit in world.tombstones.items() if unit.phase is Phase.GONE}
    old = [key for key, at in since.items() if at <= now - TOMBSTONE_SECONDS and not world.runs_on(key)]
    for ids in batches(old):
        with store.writing_in_charge() as db:
            db.execute(delete(UnitRow).where(col(UnitRow.id).in_(ids)))
            # A new revision makes the driver read state again, and so drop these tombstones too.
            own = update(WorkspaceRow).where(col(WorkspaceRow.name) == store.workspace)
            db.execute(own.values(revision=col(WorkspaceRow.revision) + 1))
    for key in old:
        del since[key]
    if since != known:
        store.put_value(_KEY, _Buried(since))


def _trim_sealed(store: Writer, before: float) -> None:
    """A Job that has failed keeps its sealed values for a `retry`, for as long as runs are kept."""
    if not (addresses := store.all_sealed().keys()):
        return
    world = store.world()
    jobs = (item for key, item in world.resources.items() if key in addresses and item.kind is Kind.JOB)
    if old := [job.address for job in jobs if job.outcome and 0 < job.progress.ended_at < before]:
        with store.writing_in_charge() as db:
            if (counters_in(db, store.workspace) or Counters()).revision == world.revision:
                put_sealed(db, store.workspace, dict.fromkeys(old))


def _trim_snapshots(store: Writer) -> bool:
    """Deletes unused blobs. Returns False if it had to stop because a plan was accepted meanwhile.

    Only a plan can bring a blob into use. A driver just copies references that state already holds.
    """
    with store.reading() as db:
        serials = _serials(db)
        resources = db.execute(select(col(ResourceRow.accepted), col(ResourceRow.progress))).all()
        trees = {tree for accepted, progress in resources for tree in _trees(accepted, progress)}
        name, size = col(BlobRow.digest), func.sum(func.length(col(BlobRow.data)))
        sizes = {digest: int(total) for digest, total in db.execute(select(name, size).group_by(name))}
    # `state recover` may have adopted a resource whose snapshot was lost.
    needed = trees & sizes.keys()
    for tree in list(needed):
        try:
            needed |= blobs_in(read_tree(store.blobs, tree))
        except StateError:
            if tree in store.blobs.names():
                raise
            return False  # the tree fell out of use just now, and another workspace's trim has taken it
    for names in _loads(sizes.keys() - needed, sizes):
        with store.writing_in_charge() as db:
            if _serials(db) != serials:
                return False
            delete_blobs(db, set(names) - sealed_blobs(db))
    return True


def _serials(db: Connection) -> dict[str, int]:
    return {row.name: row.serial for row in db.execute(select(col(WorkspaceRow.name), col(WorkspaceRow.serial)))}


def _trees(accepted: str, progress: str) -> Iterator[str]:
    yield from decode(Accepted, accepted).content.snapshots
    if stable := stable_spec_in(progress):
        yield from stable.content.snapshots


def _loads(names: Iterable[str], sizes: Mapping[str, int]) -> Iterator[list[str]]:
    """Groups blobs so that each group is small enough for one transaction."""
    load: list[str] = []
    size = 0
    for name in names:
        load.append(name)
        size += sizes[name]
        if len(load) == BATCH or size >= BYTES_PER_TRANSACTION:
            yield load
            load, size = [], 0
    if load:
        yield load
