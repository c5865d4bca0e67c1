"""Connections and transactions: all that differs between SQLite and PostgreSQL."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from receivers.protocol.contract import SetupError
from receivers.protocol.errors import StoreUnavailable
from receivers.support.text import printable

LOCK_SECONDS = 2  # the longest wait for someone else's lock
MIGRATION_LOCK_SECONDS = 60
CONNECTIONS = 5
_MIGRATION_LOCK = 0x63E5  # an arbitrary key for PostgreSQL's advisory lock


def cause(error: BaseException) -> str:
    """The driver's own first line, without the statement or its parameters."""
    return printable(str(getattr(error, "orig", None) or error).strip().partition("\n")[0])


def failed(error: SQLAlchemyError) -> StoreUnavailable:
    return StoreUnavailable(f"failed ({cause(error)})")


class Database:
    def __init__(self, address: str, *, as_found: bool = False) -> None:
        """`as_found` leaves a file's journal mode alone, for one that may not be ours."""
        try:
            url = make_url(address)
        except (ArgumentError, ValueError):
            url = URL.create("unreadable")  # not echoed: it may hold a password
        self.name = printable(url.set(query={}).render_as_string(hide_password=True))
        self._is_sqlite = url.get_backend_name() == "sqlite"
        if self._is_sqlite:
            self.engine = _sqlite_engine(url, as_found)
        elif url.get_backend_name() in ("postgresql", "postgres"):
            self.engine = _postgresql_engine(url)
        else:
            raise SetupError(
                "The database must be a URL like sqlite:///receivers.db or "
                "postgresql://user@host/name."
            )
        self._sqlite_turn = threading.Lock()

    def is_missing_file(self) -> bool:
        return self._is_sqlite and not Path(self.engine.url.database or "").exists()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is on disk once the block ends."""
        if not self._is_sqlite:
            with self.engine.begin() as connection:
                yield connection
            return
        # SQLite's busy handler sleeps and polls, so our own threads queue here instead.
        if not self._sqlite_turn.acquire(timeout=2 * LOCK_SECONDS):
            raise StoreUnavailable("is locked")
        try:
            with self.engine.begin() as connection:
                # A deferred transaction would let several callbacks read "running" and all win.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        finally:
            self._sqlite_turn.release()

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        """A transaction that one process at a time may hold, and that others wait for."""
        with self.engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={MIGRATION_LOCK_SECONDS * 1000}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                connection.exec_driver_sql(f"PRAGMA busy_timeout={LOCK_SECONDS * 1000}")
            else:
                connection.execute(text(f"SET LOCAL lock_timeout = '{MIGRATION_LOCK_SECONDS}s'"))
                connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
            yield connection


def _engine(url: URL, **options: Any) -> Engine:
    try:
        return create_engine(
            url, pool_size=CONNECTIONS, max_overflow=1, hide_parameters=True, **options
        )
    except (ArgumentError, TypeError, ValueError) as error:
        raise SetupError(f"An option in the database's URL is wrong: {cause(error)}") from None


def _sqlite_engine(url: URL, as_found: bool) -> Engine:
    if url.host or url.database in (None, "", ":memory:"):
        raise SetupError(
            "SQLite needs a file, since a callback is on disk before it is answered: "
            "sqlite:///relative.db or sqlite:////absolute.db."
        )
    engine = _engine(
        url.set(drivername="sqlite"),
        paramstyle="named",  # as psycopg's is, so that Bulk can give both the same rows
        connect_args={"isolation_level": None, "timeout": LOCK_SECONDS},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        if not as_found:
            _switch_to_wal(connection)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """The switch ignores the busy timeout, so simultaneous first opens must retry it."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _postgresql_engine(url: URL) -> Engine:
    options = f"{url.query.get('options', '')} -c lock_timeout={LOCK_SECONDS}s"
    # A frozen process must not hold its runs' locks against the others for ever.
    options += " -c idle_in_transaction_session_timeout=30s"
    try:
        return _engine(
            url.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            connect_args={"connect_timeout": 3, "tcp_user_timeout": 10_000, "options": options},
        )
    except ImportError:
        raise SetupError(
            "PostgreSQL needs the postgres extra (psycopg 3). Install "
            "callback-receivers[postgres]: in the checkout, pip install '.[postgres]'."
        ) from None
