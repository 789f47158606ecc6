"""Encrypted secrets and outside mounts in state, and the public keys of the watches that they are sealed for.

Each resource has at most one record, in a note. Its files are the pieces of one blob, which has a random name.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from skyctl.model.codec import decode, encode
from skyctl.state.database import Database
from skyctl.state.snapshots import Trimmed
from skyctl.state.sql import Sql

WATCH_KEYS = "watch-keys"  # the name of a note
_PREFIX = "sealed:"
_IS_SEALED = f"substr(name, 1, {len(_PREFIX)}) = '{_PREFIX}'"
_AT = "WHERE workspace = :own AND name = :name"
_BYTES_PER_TRANSACTION = 32 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Sealed:
    keys: dict[str, str]  # a reader's public key -> the data key, encrypted for that reader
    values: str  # encrypted with the data key
    origin: str  # a digest of the account and the machine that sealed it
    root: str  # the checkout that it was read in
    task_id: str  # of the generation that it was read for
    blob: str = ""
    pieces: int = 0


@dataclass(frozen=True, slots=True)
class WatchKeys:
    seen: dict[str, float] = field(default_factory=dict)  # public key -> when its watch last ran


def sealed_at(sql: Sql, address: str) -> Sealed | None:
    text = sql.value(f"SELECT value FROM note {_AT}", name=_PREFIX + address)
    return None if text is None else decode(Sealed, text)


def all_sealed(sql: Sql) -> dict[str, Sealed]:
    rows = sql(f"SELECT name, value FROM note WHERE workspace = :own AND {_IS_SEALED}")
    return {name.removeprefix(_PREFIX): decode(Sealed, text) for name, text in rows}


def sealed_blobs(sql: Sql) -> set[str]:
    """Of every workspace."""
    return {decode(Sealed, text).blob for (text,) in sql(f"SELECT value FROM note WHERE {_IS_SEALED}")}


def put_sealed(sql: Sql, address: str, sealed: Sealed | None) -> None:
    """Replaces or removes the record, and deletes the files of the one before. Raises Trimmed if its own are gone."""
    old = sealed_at(sql, address)
    if old:
        sql(f"DELETE FROM note {_AT}", name=_PREFIX + address)
    if old and not (sealed and sealed.blob == old.blob):
        sql("DELETE FROM blob WHERE digest = :blob", blob=old.blob)
    if sealed:
        if sql.value("SELECT count(*) FROM blob WHERE digest = :blob", blob=sealed.blob) != sealed.pieces:
            raise Trimmed
        insert = "INSERT INTO note (workspace, name, value) VALUES (:own, :name, :value)"
        sql(insert, name=_PREFIX + address, value=encode(sealed))


def move_sealed(sql: Sql, old: str, new: str) -> None:
    sql(f"UPDATE note SET name = :new {_AT}", new=_PREFIX + new, name=_PREFIX + old)


def add_pieces(database: Database, blob: str, pieces: Iterable[bytes]) -> int:
    """Gives their number. Short transactions let a live driver write in between."""
    rows: list[dict[str, object]] = []
    count = size = 0

    def flush() -> None:
        with database.writing() as sql:
            sql.insert("blob", rows)
        rows.clear()

    for data in pieces:
        rows.append({"digest": blob, "piece": count, "data": zlib.compress(data, 0)})
        count, size = count + 1, size + len(data)
        if size >= _BYTES_PER_TRANSACTION:
            flush()
            size = 0
    flush()
    return count


def read_piece(database: Database, blob: str, piece: int) -> bytes:
    """Empty if it is gone."""
    with database.querying() as sql:
        query = "SELECT data FROM blob WHERE digest = :blob AND piece = :piece"
        packed = sql.value(query, blob=blob, piece=piece)
    return zlib.decompress(packed) if packed else b""
