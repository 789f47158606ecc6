"""State in the schema `skyctl` of a PostgreSQL database."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, column, create_engine, extract, func, inspect, select, table
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateSchema

from skyctl.spec.settings.state_location import PostgresUrl
from skyctl.state import sqlite
from skyctl.state.copying import copy_rows, portable_schema
from skyctl.state.database import Database, Fill, StateError, lease_seconds
from skyctl.state.postgres.failures import explained
from skyctl.state.postgres.link import open_link

_SCHEMA = "skyctl"
_WRITE_LOCK = int.from_bytes(b"skyctl")
_STATEMENT_SECONDS = 60
_IDLE_SECONDS = 20  # the limit for a transaction that no driver waits behind

_NOW = select(extract("epoch", func.clock_timestamp()))
_DATABASES = table("pg_database", column("oid"), column("datname"), schema="pg_catalog")
_SERVER_ID = select(func.pg_control_system().table_valued("system_identifier")).scalar_subquery()
_STORAGE_ID = select(func.concat(_SERVER_ID, "/", _DATABASES.c.oid)).where(
    _DATABASES.c.datname == func.current_database()
)


class Postgres(Database):
    def __init__(self, url: PostgresUrl, writable: bool) -> None:
        super().__init__(url)
        self._url = url
        self._writable = writable
        # A paused writer is cut off early enough for a live holder, who waits behind it, to renew in time.
        self._write_idle_seconds = lease_seconds() * 2 / 3
        self._statement_seconds = max(_STATEMENT_SECONDS, lease_seconds())
        # Only one thread queues for the lock, or a paused process would block the others once for each.
        self._turn = threading.Lock()
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=partial(open_link, url, self._statement_seconds + 5),
            max_overflow=-1,
            use_native_hstore=False,
            hide_parameters=True,
        )

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[Connection]:
        if write:
            with self._writing(self._write_idle_seconds) as db:
                yield db
        else:
            with self._begun(self._opening("REPEATABLE READ, READ ONLY", _IDLE_SECONDS)) as db:
                yield db

    @contextmanager
    def _writing(self, idle_seconds: float) -> Iterator[Connection]:
        # READ COMMITTED, as a snapshot would date from before the wait for the lock.
        opening = self._opening("READ COMMITTED" + ("" if self._writable else ", READ ONLY"), idle_seconds)
        # Commits must be durable: if a crash undid a recorded intent, the machine made for it would leak.
        opening += (
            "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';"
            f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        )
        with self._turn, self._begun(opening) as db:
            yield db
            with explained(self._url, is_commit=True):
                db.commit()

    def _opening(self, mode: str, idle_seconds: float) -> str:
        settings = {
            "search_path": _SCHEMA,
            "statement_timeout": int(self._statement_seconds * 1000),
            "idle_in_transaction_session_timeout": int(idle_seconds * 1000),
            "tcp_user_timeout": int(idle_seconds * 1000),  # a client that stops reading a long answer is not idle
        }
        return f"BEGIN ISOLATION LEVEL {mode};" + "".join(f"SET LOCAL {k} = {v};" for k, v in settings.items())

    @contextmanager
    def _begun(self, opening: str) -> Iterator[Connection]:
        with explained(self._url, forget_connections=self._engine.dispose), self._engine.connect() as db:
            try:
                db.exec_driver_sql(opening)
            except DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                db.rollback()  # the connection was pooled before the server restarted, so retrying is safe
                db.exec_driver_sql(opening)
            yield db
            db.commit()

    def now(self, db: Connection) -> float:
        return float(db.execute(_NOW).scalar_one())

    def table_names(self, db: Connection) -> set[str]:
        # The catalog also lists what this role may not read, which must not pass for "no state" (P4).
        return set(inspect(db).get_table_names(_SCHEMA))

    def check_intact(self, db: Connection) -> None:
        """Does nothing, as the server checks its own files."""

    def storage_id(self) -> str:
        with self.reading() as db:
            return str(db.scalar(_STORAGE_ID))

    def copy_to(self, target: Path) -> None:
        def fill(copy: Connection) -> None:
            with self.reading() as db:
                schema = portable_schema(db)
            schema.create_all(copy)
            copy_rows(self, copy, schema)

        sqlite.write_file(target, fill)

    def close(self) -> None:
        self._engine.dispose()


def connect(url: PostgresUrl, writable: bool) -> Database | None:
    database = Postgres(url, writable)
    try:
        with database.reading() as db:
            if database.table_names(db):
                if not db.scalar(select(func.has_schema_privilege(_SCHEMA, "USAGE"))):
                    cause = f"cannot use the state at {url}: permission denied for schema {_SCHEMA}"
                    raise StateError(cause, "Grant this role USAGE on it, and SELECT on its tables.")
                return database
    except BaseException:
        database.close()
        raise
    database.close()
    return None


def create(url: PostgresUrl, fill: Fill) -> bool:
    with closing(Postgres(url, writable=True)) as database, database._writing(_IDLE_SECONDS) as db:
        if database.table_names(db):
            return False
        if (encoding := db.scalar(select(func.current_setting("server_encoding")))) not in ("UTF8", "SQL_ASCII"):
            cause = f"the database {url} is encoded in {encoding}, which cannot hold all text"
            raise StateError(cause, "Create one with `ENCODING 'UTF8'`.")
        # IF NOT EXISTS would ask for the right to create the schema, even where it has been made for this role.
        if not inspect(db).has_schema(_SCHEMA):
            db.execute(CreateSchema(_SCHEMA))
        fill(db)
    return True
