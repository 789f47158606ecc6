"""What a backup and a restore record, so that a restored state can take over the units of the original."""

import time
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlmodel import col

from skyctl.model.codec import decode
from skyctl.state import values
from skyctl.state.lease import Holder
from skyctl.state.place import storage_id
from skyctl.state.store import Store
from skyctl.state.tables import WorkspaceRow

_KEY = "lineage"


@dataclass(frozen=True, slots=True)
class Lineage:
    backed_up_at: float = 0  # after a backup, a driver marks its units at once, to show that this state is in use
    inherits_until: float = 0  # a unit that was last driven by then passes to this state
    heir: str = ""  # the id of the storage that was restored into; a later copy of it inherits nothing


def lineage_of(store: Store) -> Lineage:
    found = store.value(_KEY, Lineage) or Lineage()
    return found if found.heir == storage_id(store.database) else Lineage(found.backed_up_at)


def record_backup(store: Store) -> None:
    with store.reading() as db:
        names = db.scalars(select(col(WorkspaceRow.name))).all()
    now = time.time()
    _put(store, {name: replace(lineage_of(Store(store.database, name)), backed_up_at=now) for name in names})


def record_restore(store: Store, backup: Store) -> None:
    with backup.reading() as db:
        rows = db.execute(
            select(col(WorkspaceRow.name), col(WorkspaceRow.observed_at), col(WorkspaceRow.lease_holder))
        ).all()
    heir, lineages = storage_id(store.database), {}
    for name, observed_at, holder in rows:
        is_in_use = holder and not decode(Holder, holder).is_dead
        lineages[name] = Lineage(inherits_until=0 if is_in_use else observed_at or 0, heir=heir)
    _put(store, lineages)


def _put(store: Store, by_workspace: dict[str, Lineage]) -> None:
    with store.database.writing() as db:
        for workspace, lineage in by_workspace.items():
            values.put(db, workspace, {_KEY: lineage})
