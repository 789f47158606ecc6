"""Copies a whole state from one database into another, of either kind."""

from collections.abc import Generator
from contextlib import closing

from sqlalchemy import Connection, LargeBinary, MetaData, Table, cast, column, func, insert, select, table, tuple_
from sqlalchemy.dialects.postgresql import REGCLASS
from sqlmodel import col

from skyctl.state.database import Database
from skyctl.state.statements import Values, storable
from skyctl.state.tables import EventRow

_ROWS, _LARGE_ROWS = 1000, 8  # how many rows are held in memory at a time
_EVENT_IDS = "event_id_seq"  # PostgreSQL's sequence


def portable_schema(db: Connection) -> MetaData:
    """The tables that `db` has, which may be of an older format, in types that any database can create."""
    schema = MetaData()
    schema.reflect(db)
    for each in schema.tables.values():
        for field in each.columns:
            field.type, field.server_default = field.type.as_generic(), None
    return schema


def copy_rows(source: Database, target: Connection, schema: MetaData) -> None:
    with closing(_pages(source, schema)) as pages:
        for into, rows in pages:
            target.execute(insert(into), rows)
    if target.dialect.name == "postgresql":
        # The sequence only ever moves forward, because a rollback would not undo the move.
        current = select(column("last_value")).select_from(table(_EVENT_IDS)).scalar_subquery()
        newest = func.greatest(func.max(col(EventRow.id)), current)
        target.execute(select(func.setval(cast(_EVENT_IDS, REGCLASS), newest)))


def _pages(source: Database, schema: MetaData) -> Generator[tuple[Table, list[Values]]]:
    """Every row, a page at a time, all read in one transaction."""
    with source.reading() as db:
        for each in schema.sorted_tables:
            keys = list(each.primary_key)
            size = _LARGE_ROWS if any(isinstance(field.type, LargeBinary) for field in each.columns) else _ROWS
            query = first = select(each).order_by(*keys).limit(size)
            while rows := db.execute(query).mappings().all():
                yield each, [{k: storable(v) if isinstance(v, str) else v for k, v in row.items()} for row in rows]
                query = first.where(tuple_(*keys) > tuple(rows[-1][key] for key in keys))
