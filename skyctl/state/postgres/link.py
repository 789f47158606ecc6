"""A connection to PostgreSQL on which neither side waits for the other for ever."""

import os
from collections.abc import Iterable
from typing import Any

import psycopg
from psycopg.abc import Params, Query
from psycopg.conninfo import conninfo_to_dict

from skyctl.diagnostics.masking import hide
from skyctl.spec.settings.state_location import URL_FIX, PostgresUrl
from skyctl.state.database import StateError

_BATCH_CHARACTERS = 256 * 1024
_DEFAULTS = {
    "fallback_application_name": "skyctl",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 2,
    "tcp_user_timeout": 20_000,
}


class _Cursor(psycopg.ClientCursor[Any]):
    """Sends each request as one message. Halfway through a pipeline, the server's time-outs are all off."""

    def executemany(self, query: Query, params_seq: Iterable[Params], *, returning: bool = False) -> None:
        batch: list[str] = []
        size = 0
        for params in params_seq:
            batch.append(self.mogrify(query, params))
            size += len(batch[-1])
            if size > _BATCH_CHARACTERS:
                self.execute(";".join(batch))
                batch, size = [], 0
        if batch:
            self.execute(";".join(batch))


class _Link(psycopg.Connection[Any]):
    answer_seconds: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """A server that hangs enforces no time-out of its own, and its kernel still answers keep-alives."""
        try:
            return super().wait(gen, interval, timeout or self.answer_seconds)
        except psycopg.Error:
            if self.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.pgconn.finish()
            raise psycopg.OperationalError("the server does not answer") from None


def open_link(url: PostgresUrl, answer_seconds: float) -> psycopg.Connection[Any]:
    try:
        given = conninfo_to_dict(url.with_secrets)
    except (psycopg.Error, ValueError):  # its message quotes the URL
        raise StateError("the state's URL has an unknown parameter, or a bad percent-encoding", URL_FIX) from None
    hide(str(given.get("password", "")))
    timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT") or 10}
    options: dict[str, Any] = {**_DEFAULTS, **timeout, **given, "client_encoding": "UTF8"}
    # Autocommit leaves BEGIN to the caller, who sends it with the transaction's settings in one trip.
    link = _Link.connect(autocommit=True, cursor_factory=_Cursor, **options)
    link.answer_seconds = answer_seconds
    return link
