"""Each workspace's key-value store, for small records that need no table of their own."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from sqlalchemy import Connection, delete, insert, select
from sqlmodel import col

from skyctl.model.codec import decode, encode
from skyctl.state.statements import KEY, OWN, execute_many
from skyctl.state.tables import ValueRow

T = TypeVar("T")

_AT_KEY = (col(ValueRow.workspace) == OWN, col(ValueRow.name) == KEY)
_SELECT = select(col(ValueRow.value)).where(*_AT_KEY)
_DELETE = delete(ValueRow).where(*_AT_KEY)
_INSERT = insert(ValueRow)


def get(db: Connection, workspace: str, key: str, kind: type[T]) -> T | None:
    text = db.scalar(_SELECT, {"own": workspace, "key": key})
    return None if text is None else decode(kind, text)


def put(db: Connection, workspace: str, by_key: Mapping[str, object]) -> None:
    remove(db, workspace, by_key)
    rows = [{"workspace": workspace, "name": key, "value": encode(value)} for key, value in by_key.items()]
    execute_many(db, _INSERT, rows)


def remove(db: Connection, workspace: str, keys: Iterable[str]) -> None:
    execute_many(db, _DELETE, [{"own": workspace, "key": key} for key in keys])
