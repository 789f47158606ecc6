"""The SQLite file: creating it, checking it, and transactions on it."""

import fcntl
import os
import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, QueuePool, create_engine, insert, select
from sqlalchemy.exc import DBAPIError

from skyctl.errors import SkyctlError
from skyctl.state import migrations, tables

_RESTORE = "It was left as it is. Restore a backup, or move it away and run `skyctl state recover`."
_BUSY_SECONDS = 60


class StateError(SkyctlError):
    pass


def corrupt(path: Path, detail: str) -> StateError:
    return StateError(f"the state file {path} is corrupt ({detail})", _RESTORE)


class Database:
    def __init__(self, path: Path, writable: bool, file: Path | None = None) -> None:
        self.path = path
        self._file = file or path
        self._writable = writable
        self._inode = self._file.stat().st_ino
        self._scratch: str | None = None
        self._engine = create_engine("sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1)

    def _connect(self) -> sqlite3.Connection:
        # A `mode=ro` reader cannot remove the side files that it makes, so it would leave litter behind.
        mode = "mode=rw"
        if not (os.access(self._file, os.W_OK) and os.access(self._file.parent, os.W_OK)):
            mode = "mode=ro" if Path(f"{self._file}-wal").exists() else "immutable=1"
        connection = sqlite3.connect(
            f"{self._file.as_uri()}?{mode}",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA synchronous = FULL" if self._writable else "PRAGMA query_only = ON")
        return connection

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        self._check_in_place()
        with _explained(self.path), self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def _check_in_place(self) -> None:
        # SQLite would go on writing to a deleted file, and nobody would see what it recorded.
        with suppress(OSError):
            if self._file.stat().st_ino == self._inode:
                return
        fix = "Workloads keep running. Put it back, or run `skyctl state recover`."
        raise StateError(f"the state file {self.path} was removed or replaced while in use", fix)

    def copy_to(self, target: Path) -> None:
        """A consistent copy in one file, which appears whole or not at all."""
        with _explained(target), _draft_of(target) as draft:
            with closing(self._connect()) as source, closing(sqlite3.connect(draft)) as copy:
                source.backup(copy)
            draft.replace(target)

    def close(self) -> None:
        self._engine.dispose()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def open_database(path: Path, writable: bool) -> Database | None:
    """The state at `path` in today's format, or None if there is none. A reader changes nothing (P1)."""
    with _explained(path):
        try:
            with path.open("rb") as file:
                header = file.read(16)
        except FileNotFoundError:
            return None
    if header != b"SQLite format 3\0":
        raise corrupt(path, "it is not a SQLite database" if header else "it is empty")
    database = Database(path, writable)
    try:
        version = _checked_version(database)
        return database if version == migrations.known_versions()[-1] else _upgraded(database, version, writable)
    except BaseException:
        database.close()
        raise


def _checked_version(database: Database) -> str:
    with database.transaction() as connection:
        names = set(connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type = 'table'").scalars())
        if not {"alembic_version", "identity"} <= names:
            raise StateError(f"{database.path} is a database, but not skyctl's state", "Choose another path.")
        version = str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar())
        if version not in migrations.known_versions():
            cause = f"the state file {database.path} was written by a newer skyctl (format {version})"
            raise StateError(cause, "It was left as it is. Upgrade skyctl.")
        # Blobs and logs are large, and each is checked when it is read.
        for name in names & tables.identity.metadata.tables.keys() - {"blob", "log"}:
            if (verdict := connection.exec_driver_sql(f'PRAGMA quick_check("{name}")').scalar()) != "ok":
                raise corrupt(database.path, str(verdict).splitlines()[-1])
        if connection.execute(select(tables.identity.c.state_id)).first() is None:
            raise corrupt(database.path, "it has no identity")
    return version


def _upgraded(database: Database, version: str, writable: bool) -> Database:
    if writable:
        database.copy_to(Path(f"{database.path}.format-{version}.backup"))
    else:
        scratch = tempfile.mkdtemp(prefix="skyctl-")
        database.copy_to(Path(scratch, "state.db"))
        database.close()
        database = Database(database.path, writable=True, file=Path(scratch, "state.db"))
        database._scratch = scratch
    with database.transaction(write=True) as connection:
        migrations.upgrade(connection)
    return database


def create_database(path: Path, project: str) -> None:
    """Make an empty state unless there is one. It appears whole or not at all."""
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if path.exists():
                return
            # SQLite would replay a deleted state's log into the new file. Drafts are from a killed creator.
            drafts = [item for item in path.parent.iterdir() if item.name.startswith(f".{path.name}.draft-")]
            for stale in (Path(f"{path}-wal"), Path(f"{path}-shm"), *drafts):
                stale.unlink(missing_ok=True)
            with _draft_of(path) as draft:
                with closing(Database(path, writable=True, file=draft)) as new, new.transaction(write=True) as db:
                    migrations.upgrade(db)
                    row = {"state_id": secrets.token_hex(8), "project": project, "salt": secrets.token_hex(16)}
                    db.execute(insert(tables.identity), row)
                with closing(sqlite3.connect(draft)) as raw:
                    raw.execute("PRAGMA journal_mode = WAL")
                draft.replace(path)
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    handle, name = tempfile.mkstemp(prefix=f".{target.name}.draft-", dir=target.parent)
    os.close(handle)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, sqlite3.Error) as wrapped:
        error = getattr(wrapped, "orig", wrapped)
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or name in ("SQLITE_ERROR", ""):
            raise corrupt(path, str(error)) from None
        fix = "Check its permissions, and that its disk has space. What was recorded before is intact."
        if name.startswith("SQLITE_BUSY"):
            fix = "Another process has held it for a minute. Let that end, and try again."
        raise StateError(f"cannot use the state file {path}: {error}", fix) from None
    except OSError as error:
        fix = "Check the path and its permissions, and that its disk has space."
        raise StateError(f"cannot use the state file {path}: {error.strerror}", fix) from None
