"""The schema. A change here needs a revision in `migrations/versions`, and a state in `tests/state/formats`.

A value that is only ever read whole is one JSON column, whose shape is a dataclass of `skyctl.model`.
"""

from sqlalchemy import BigInteger, PrimaryKeyConstraint
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel


class _Row(SQLModel, registry=registry()):
    """The base of skyctl's tables. Its own registry keeps them apart from any tables that a plug-in declares."""


class FormatRow(_Row, table=True):
    """The one row that names the state's format. Alembic keeps it."""

    __tablename__ = "alembic_version"
    __table_args__ = (PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),)

    version_num: str = Field(primary_key=True, max_length=32)


class IdentityRow(_Row, table=True):
    """The one row that says which state this is."""

    __tablename__ = "identity"

    state_id: str = Field(primary_key=True)
    project: str
    salt: str


class WorkspaceRow(_Row, table=True):
    """A workspace's counters, and its lease."""

    __tablename__ = "workspace"

    name: str = Field(primary_key=True)
    serial: int
    revision: int
    observed_at: float | None
    lease_token: int
    lease_holder: str | None
    lease_expires: float


class ResourceRow(_Row, table=True):
    """A resource, in three parts that each have one writer."""

    __tablename__ = "resource"

    workspace: str = Field(primary_key=True)
    address: str = Field(primary_key=True)
    revision: int
    accepted: str  # `Accepted`, written when a plan is accepted
    orders: str  # `ManualActions`, written by commands such as `cancel`
    progress: str  # written by the driver


class UnitRow(_Row, table=True):
    __tablename__ = "unit"

    id: str = Field(primary_key=True)
    workspace: str
    address: str = Field(index=True)
    record: str


class RunRow(_Row, table=True):
    __tablename__ = "run"

    id: str = Field(primary_key=True)
    workspace: str
    address: str = Field(index=True)
    collected: bool = Field(index=True)
    record: str


class LogRow(_Row, table=True):
    """The end of one rank's log, compressed. `skipped` counts the bytes before it."""

    __tablename__ = "log"

    run: str = Field(primary_key=True)
    rank: int = Field(primary_key=True)
    skipped: int = Field(sa_type=BigInteger)
    data: bytes


class EventRow(_Row, table=True):
    __tablename__ = "event"

    id: int | None = Field(default=None, primary_key=True)
    workspace: str
    address: str = Field(index=True)
    time: float
    status: str
    message: str


class HistoryRow(_Row, table=True):
    """One accepted plan."""

    __tablename__ = "history"

    workspace: str = Field(primary_key=True)
    serial: int = Field(primary_key=True)
    time: float
    actor: str
    digest: str
    changes: str
    source: str | None


class ValueRow(_Row, table=True):
    """A workspace's key-value store, for such things as the status of its sync."""

    __tablename__ = "note"

    workspace: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    value: str


class SpanRow(_Row, table=True):
    """A stretch of time for which a unit cost money. It outlives the unit."""

    __tablename__ = "span"

    unit: str = Field(primary_key=True)
    number: int = Field(primary_key=True)
    workspace: str
    address: str
    labels: str
    hourly_cost: float | None
    began: float
    ended: float | None


class SecretFileRow(_Row, table=True):
    """A file that a secret has been read from, which no snapshot may hold."""

    __tablename__ = "secret_file"

    path: str = Field(primary_key=True)


class TokenRow(_Row, table=True):
    __tablename__ = "token"

    digest: str = Field(primary_key=True)
    record: str


class BlobRow(_Row, table=True):
    """One compressed piece of a snapshot's file, or of sealed files."""

    __tablename__ = "blob"

    digest: str = Field(primary_key=True)
    piece: int = Field(primary_key=True)
    data: bytes


METADATA = _Row.metadata
