"""The first format."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Float, Integer, LargeBinary, String

revision = "0001"
down_revision = None


def _table(name: str, keys: dict[str, Any], nullable: tuple[str, ...] = (), **columns: Any) -> None:
    op.create_table(
        name,
        *(Column(key, kind, primary_key=True) for key, kind in keys.items()),
        *(Column(key, kind, nullable=key in nullable) for key, kind in columns.items()),
    )


def upgrade() -> None:
    _table("identity", {"state_id": String}, project=String, salt=String)
    _table(
        "workspace",
        {"name": String},
        nullable=("observed_at", "lease_holder"),
        serial=Integer,
        revision=Integer,
        observed_at=Float,
        lease_token=Integer,
        lease_holder=String,
        lease_expires=Float,
    )
    _table(
        "resource",
        {"workspace": String, "address": String},
        revision=Integer,
        accepted=String,
        actions=String,
        progress=String,
    )
    _table("unit", {"id": String}, workspace=String, address=String, record=String)
    _table("run", {"id": String}, workspace=String, address=String, collected=Boolean, record=String)
    _table("log", {"run": String, "rank": Integer}, skipped=BigInteger, data=LargeBinary)
    _table("event", {"id": Integer}, workspace=String, address=String, time=Float, status=String, message=String)
    _table("history", {"workspace": String, "serial": Integer}, time=Float, actor=String, digest=String, changes=String)
    _table("secret_file", {"path": String})
    _table("blob", {"digest": String, "piece": Integer}, data=LargeBinary)
    for table, column in (("unit", "address"), ("run", "address"), ("run", "collected"), ("event", "address")):
        op.create_index(f"ix_{table}_{column}", table, [column])
