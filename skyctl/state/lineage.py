"""What a backup and a restore note, so that a restored state can succeed the one that was backed up."""

import time
from dataclasses import dataclass, replace

from skyctl.model.codec import decode, encode
from skyctl.state.lease import Holder
from skyctl.state.place import storage_id
from skyctl.state.store import OWN, Store

_NOTE = "lineage"


@dataclass(frozen=True, slots=True)
class Lineage:
    backed_up_at: float = 0  # a driver marks its units at once after that, to show that this state is still in use
    inherits_until: float = 0  # a unit that was last driven by then passes to this state
    heir: str = ""  # the storage that the backup was restored into, since a copy of that inherits nothing


def lineage_of(store: Store) -> Lineage:
    found = store.note(_NOTE, Lineage) or Lineage()
    return found if found.heir == storage_id(store.database) else Lineage(found.backed_up_at)


def note_backup(store: Store) -> None:
    with store.querying() as sql:
        names = [name for (name,) in sql("SELECT name FROM workspace")]
    now = time.time()
    _put(store, {name: replace(lineage_of(Store(store.database, name)), backed_up_at=now) for name in names})


def note_restore(store: Store, backup: Store) -> None:
    with backup.querying() as sql:
        rows = sql("SELECT name, observed_at, lease_holder FROM workspace")
    heir, notes = storage_id(store.database), {}
    for name, observed_at, holder in rows:
        is_in_use = holder and not decode(Holder, holder).is_dead
        notes[name] = Lineage(inherits_until=0 if is_in_use else observed_at or 0, heir=heir)
    _put(store, notes)


def _put(store: Store, by_workspace: dict[str, Lineage]) -> None:
    with store.database.writing() as sql:
        for workspace, lineage in by_workspace.items():
            sql.in_workspace(workspace)(f"DELETE FROM note {OWN} AND name = :name", name=_NOTE)
            sql.insert("note", [{"workspace": workspace, "name": _NOTE, "value": encode(lineage)}])
