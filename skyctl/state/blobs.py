"""Snapshots' contents, kept in state by their SHA-256."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from itertools import count

from sqlalchemy import Connection, bindparam, delete, insert, select
from sqlmodel import col

from skyctl.model.tree import Blobs
from skyctl.state.database import Database, corrupt
from skyctl.state.statements import KEY, execute_many
from skyctl.state.tables import BlobRow

BYTES_PER_TRANSACTION = 32 * 1024 * 1024

_DIGEST, _NUMBER = col(BlobRow.digest), col(BlobRow.piece)
_NAMES = select(_DIGEST).where(_NUMBER == 0)
_ANY_PIECE = select(_NUMBER).where(_DIGEST == KEY).limit(1)
_PIECE = select(col(BlobRow.data)).where(_DIGEST == KEY, bindparam("piece") == _NUMBER)
INSERT_PIECE = insert(BlobRow)
_DELETE = delete(BlobRow).where(_DIGEST == KEY)


def blob_names(db: Connection) -> set[str]:
    return set(db.scalars(_NAMES).all())


def packed_piece(database: Database, name: str, piece: int) -> bytes | None:
    with database.reading() as db:
        return db.scalar(_PIECE, {"key": name, "piece": piece})


def delete_blobs(db: Connection, names: Iterable[str]) -> None:
    execute_many(db, _DELETE, [{"key": name} for name in names])


class BlobStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def names(self) -> set[str]:
        with self._database.reading() as db:
            return blob_names(db)

    def add(self, digests: Iterable[str], source: Blobs) -> None:
        """Each blob goes in whole or not at all. Short transactions let a live driver write in between."""
        pending = sorted(set(digests) - self.names())
        while pending:
            with self._database.writing() as db:
                size = 0
                while pending and size < BYTES_PER_TRANSACTION:
                    digest = pending.pop()
                    if db.execute(_ANY_PIECE, {"key": digest}).first():
                        continue
                    for piece, data in enumerate(_at_least_one(source.read(digest))):
                        db.execute(INSERT_PIECE, {"digest": digest, "piece": piece, "data": zlib.compress(data, 1)})
                        size += len(data)

    def read(self, digest: str) -> Iterator[bytes]:
        seen = hashlib.sha256()
        for piece in count():
            packed = packed_piece(self._database, digest, piece)
            try:
                data = zlib.decompress(packed or b"")
            except zlib.error:
                raise corrupt(self._database.location, f"the snapshot {digest[:12]} is missing or damaged") from None
            seen.update(data)
            yield data
            if seen.hexdigest() == digest:
                return


def _at_least_one(pieces: Iterator[bytes]) -> Iterator[bytes]:
    yield next(pieces, b"")
    yield from pieces
