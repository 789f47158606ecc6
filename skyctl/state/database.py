"""What the store needs of a database, and the ways in which that can fail."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from skyctl.errors import SkyctlError
from skyctl.spec.settings.state_location import StateLocation
from skyctl.state.sql import Sql, sql_on

if TYPE_CHECKING:
    from sqlalchemy import Connection

Fill = Callable[["Connection"], None]  # writes a new state's tables and rows

_RESTORE = "It was left as it is. Move it away, and then restore a backup or run `skyctl state recover`."
_LEASE_SECONDS = 30.0


class StateError(SkyctlError):
    pass


class StateUnreachable(StateError):
    """Worth trying again later. A write that raises this may or may not have been committed."""


def named(location: StateLocation) -> str:
    return f"the state file {location}" if isinstance(location, Path) else f"the state at {location}"


def corrupt(location: StateLocation, detail: str) -> StateError:
    return StateError(f"{named(location)} is corrupt ({detail})", _RESTORE)


def lease_seconds() -> float:
    try:
        seconds = float(os.environ.get("SKYCTL_LEASE_SECONDS") or _LEASE_SECONDS)
    except ValueError:
        seconds = math.nan
    if not 1 <= seconds <= 3600:
        raise SkyctlError("$SKYCTL_LEASE_SECONDS is not a number from 1 to 3600", "Unset it to get 30.")
    return seconds


class Database(ABC):
    def __init__(self, location: StateLocation) -> None:
        self.location = location
        self.commits = 0  # by this process, so that its readers need not poll for its own writes
        self._stamp: tuple[str, str] | None = None

    def querying(self) -> AbstractContextManager[Sql]:
        """A read, which sees one moment."""
        return self._statements(write=False)

    @contextmanager
    def writing(self) -> Iterator[Sql]:
        """Writes take turns, each seeing all before it, so ids are committed in order."""
        with self._statements(write=True) as sql:
            self._check_stamp(sql)
            yield sql
        self.commits += 1

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator["Connection"]:
        """Either of those through SQLAlchemy, which makes, migrates and copies tables."""
        with self._transaction(write) as db:
            if write:
                self._check_stamp(sql_on(db))
            yield db
        self.commits += write

    @contextmanager
    def _statements(self, write: bool) -> Iterator[Sql]:
        with self._transaction(write) as db:
            yield sql_on(db)

    def _check_stamp(self, sql: Sql) -> None:
        if self._stamp and self._stamp != _stamp_in(sql):
            cause = f"{named(self.location)} was replaced by a restore, or migrated by a newer skyctl, while in use"
            raise StateError(cause, "Workloads keep running. Start this command again.")

    def pin(self) -> None:
        """From now on, writes only to this very state in this very format."""
        with self.querying() as sql:
            self._stamp = _stamp_in(sql)
        if self._stamp is None:
            raise corrupt(self.location, "it has no identity")

    @abstractmethod
    def _transaction(self, write: bool) -> AbstractContextManager["Connection"]: ...

    @abstractmethod
    def now(self, sql: Sql) -> float:
        """The time by a clock that all who share this database agree on."""

    @abstractmethod
    def table_names(self, sql: Sql) -> set[str]: ...

    @abstractmethod
    def check_intact(self, sql: Sql) -> None: ...

    @abstractmethod
    def copy_to(self, target: Path) -> None:
        """A consistent copy in one SQLite file, which appears whole or not at all."""

    @abstractmethod
    def close(self) -> None: ...


def _stamp_in(sql: Sql) -> tuple[str, str] | None:
    rows = sql("SELECT state_id, version_num FROM identity, alembic_version")
    return (rows[0][0], rows[0][1]) if rows else None


def version_in(sql: Sql) -> str:
    return str(sql.value("SELECT version_num FROM alembic_version"))
