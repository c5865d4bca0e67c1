"""Connections and transactions on PostgreSQL, directly or through PgBouncer.

In its transaction mode, PgBouncer may give each transaction another server connection. So we
send no startup options, prepare no statements, and make our settings in each transaction. The
exception is DateStyle, which PgBouncer itself carries from one server connection to the next.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from sqlalchemy import URL, Connection, event
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import SQLAlchemyError

from receivers.standin.store.engines import (
    ANSWER_SECONDS,
    LOCK_SECONDS,
    MIGRATION_LOCK_SECONDS,
    failed,
    pooled_engine,
)
from receivers.support import databases

if TYPE_CHECKING:
    from receivers.support.postgresql import TimedConnection

PING_SECONDS = 2  # short enough to leave a request the time to use a new connection
QUERY_SECONDS = 60

# Each applies to our transactions, unless the user or the server's administrator has set it.
_DEFAULTS = {
    "lock_timeout": f"{LOCK_SECONDS}s",
    # A frozen process must not keep its runs locked for ever.
    "idle_in_transaction_session_timeout": "30s",
}
# With `off`, a commit returns before it is on disk. Any other level is the administrator's choice.
# Each transaction looks for itself, since the setting can change while we run.
_COMMIT_TO_DISK = (
    "CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_MIGRATION_LOCK = 0x63E5  # an arbitrary key for an advisory lock


class PostgreSQL:
    lock_seconds: float = LOCK_SECONDS
    is_remote = True

    def __init__(self, url: URL) -> None:
        self.name = databases.name(url)
        self._make_settings = f"SELECT {_COMMIT_TO_DISK}"
        self._closed = threading.Event()
        self.engine = pooled_engine(
            url,
            answer_within=ANSWER_SECONDS,
            abandon=self._closed,
            pool_pre_ping=True,
            # A connection keeps a buffer as large as its largest row, so use as few as possible.
            pool_use_lifo=True,
            # A callback that waited for a run's lock must then read the winner's changes.
            isolation_level="READ COMMITTED",
        )
        event.listen(self.engine, "checkout", _deadline_setter(QUERY_SECONDS))
        event.listen(self.engine, "checkin", _deadline_setter(PING_SECONDS))

    def check(self, connection: Connection) -> None:
        databases.require_utf8(connection, self.name)
        self._read_settings(connection)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql(self._make_settings)
            yield connection

    @contextmanager
    def writing_on_cursor(self) -> Iterator[DBAPICursor]:
        driver = self.engine.dialect.loaded_dbapi
        try:
            with self.engine.connect() as pooled:
                connection = _driver(pooled)
                connection.answer_within = ANSWER_SECONDS  # Every other callback waits behind this.
                try:
                    connection.execute(self._make_settings)
                    yield cast(DBAPICursor, connection.cursor())
                    connection.commit()
                except driver.OperationalError:
                    pooled.invalidate()
                    raise
        except (driver.Error, SQLAlchemyError) as error:
            raise failed(error) from None

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            _driver(connection).answer_within = math.inf
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{MIGRATION_LOCK_SECONDS}s'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            yield connection

    def disconnect(self) -> None:
        self.engine.dispose()

    def close(self) -> None:
        """End the statements in progress too, or their threads would keep the process alive."""
        self._closed.set()
        self.engine.dispose()

    def _read_settings(self, connection: Connection) -> None:
        names = ", ".join(f"'{name}'" for name in _DEFAULTS)
        query = f"SELECT name, setting FROM pg_settings WHERE name IN ({names})"
        rows = connection.exec_driver_sql(f"{query} AND source <> 'default'")
        theirs = {row.name: row.setting for row in rows}
        ours = [(name, value) for name, value in _DEFAULTS.items() if name not in theirs]
        calls = [f"set_config('{name}', '{value}', true)" for name, value in ours]
        self._make_settings = f"SELECT {', '.join([_COMMIT_TO_DISK, *calls])}"
        if "lock_timeout" in theirs:
            self.lock_seconds = int(theirs["lock_timeout"]) / 1000 or math.inf  # 0 is no limit.


def _driver(connection: Connection) -> "TimedConnection":
    return cast("TimedConnection", connection.connection.driver_connection)


def _deadline_setter(seconds: float) -> Any:
    def set_limit(connection: "TimedConnection | None", *_: object) -> None:
        if connection:  # The pool passes None for a connection that it has discarded.
            connection.answer_within = seconds

    return set_limit
