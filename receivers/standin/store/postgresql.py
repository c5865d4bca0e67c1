"""Connections and transactions on PostgreSQL, directly or through PgBouncer.

In its transaction mode, PgBouncer may give each transaction another server connection. So we
send no startup options, prepare no statements, and make our settings in each transaction. The
exception is DateStyle, which PgBouncer itself carries from one server connection to the next.
"""

import math
import os
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import psycopg
from psycopg.conninfo import make_conninfo
from sqlalchemy import URL, Connection, event
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import SQLAlchemyError

from receivers.standin.store.engines import (
    ANSWER_SECONDS,
    LOCK_SECONDS,
    MIGRATION_LOCK_SECONDS,
    display_name,
    failed,
    pooled_engine,
    wrong_option,
)
from receivers.support.errors import SetupError

CONNECT_SECONDS = 3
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
        self.name = display_name(url)
        self._prepare_threshold = _prepare_threshold(url)
        self._make_settings = f"SELECT {_COMMIT_TO_DISK}"
        self._closed = threading.Event()
        self.engine = pooled_engine(
            url.set(drivername="postgresql+psycopg").difference_update_query(["prepare_threshold"]),
            pool_pre_ping=True,
            # A connection keeps a buffer as large as its largest row, so use as few as possible.
            pool_use_lifo=True,
            # A callback that waited for a run's lock must then read the winner's changes.
            isolation_level="READ COMMITTED",
        )
        event.listen(self.engine, "do_connect", self._connect)
        event.listen(self.engine, "checkout", _silence_limit_setter(QUERY_SECONDS))
        event.listen(self.engine, "checkin", _silence_limit_setter(PING_SECONDS))

    def check(self, connection: Connection) -> None:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding != "UTF8":
            raise SetupError(
                f"The database {self.name} has the encoding {encoding}, which cannot hold every "
                "callback. Create one with: createdb --encoding UTF8 --template template0 NAME"
            )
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
        try:
            with self.engine.connect() as pooled:
                connection = _driver(pooled)
                connection.silence_limit = ANSWER_SECONDS  # Every other callback waits behind this.
                try:
                    connection.execute(self._make_settings)
                    yield cast(DBAPICursor, connection.cursor())
                    connection.commit()
                except psycopg.OperationalError:
                    pooled.invalidate()
                    raise
        except (psycopg.Error, SQLAlchemyError) as error:
            raise failed(error) from None

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            _driver(connection).silence_limit = math.inf
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{MIGRATION_LOCK_SECONDS}s'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            yield connection

    def disconnect(self) -> None:
        self.engine.dispose()

    def close(self) -> None:
        """End the statements in progress too, or their threads would keep the process alive."""
        self._closed.set()
        self.engine.dispose()

    def _connect(
        self, _: object, __: object, ___: object, options: dict[str, Any]
    ) -> "_TimedConnection":
        options = options | {"client_encoding": "UTF8"}
        adapters = options.pop("context", None)
        if "PGCONNECT_TIMEOUT" not in os.environ:
            options.setdefault("connect_timeout", CONNECT_SECONDS)
        connection = _TimedConnection.connect(
            make_conninfo(**options), context=adapters, prepare_threshold=self._prepare_threshold
        )
        connection.abandoned = self._closed
        try:
            connection.execute("SET DateStyle = ISO")  # Psycopg reads times in no other style.
            connection.commit()
        except psycopg.Error:
            connection.close()
            raise
        return connection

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


class _NoAnswer(Exception):
    pass


class _TimedConnection(psycopg.Connection[Any]):
    """A connection that closes itself when the server is silent for `silence_limit` seconds.

    No other timeout covers a frozen server process: the server's own timeouts are frozen with
    it, and its kernel still answers TCP keepalives.
    """

    silence_limit: float = ANSWER_SECONDS
    abandoned: threading.Event

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **options: Any) -> Any:
        try:
            return super().wait(self._watch(gen), *args, **options)
        except _NoAnswer:
            # A server that is only slow would otherwise go on with the statement.
            if psycopg.capabilities.has_cancel_safe():
                with suppress(psycopg.Error):
                    self.cancel_safe(timeout=0.5)
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no answer in {self.silence_limit} s") from None

    def _watch(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Psycopg resumes this when the socket is ready, and every 0.1 s when it is not."""
        heard = time.monotonic()
        try:
            awaited = next(steps)
            while True:
                if ready := (yield awaited):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.silence_limit or self.abandoned.is_set():
                    raise _NoAnswer
                awaited = steps.send(ready)
        except StopIteration as done:
            return done.value


def _driver(connection: Connection) -> _TimedConnection:
    return cast(_TimedConnection, connection.connection.driver_connection)


def _silence_limit_setter(seconds: float) -> Any:
    def set_limit(connection: _TimedConnection | None, *_: object) -> None:
        if connection:  # The pool passes None for a connection that it has discarded.
            connection.silence_limit = seconds

    return set_limit


def _prepare_threshold(url: URL) -> int | None:
    """Psycopg's option, which it takes only as a number. None prepares no statement."""
    value = str(url.query.get("prepare_threshold", "none"))
    if value.lower() == "none":
        return None
    if not value.isdecimal():
        raise wrong_option("prepare_threshold must be a whole number, or none.")
    return int(value)
