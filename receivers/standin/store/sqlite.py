"""Connections and transactions on an SQLite file."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from sqlalchemy import URL, Connection, PoolProxiedConnection, event
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import SQLAlchemyError

from receivers.standin.errors import StoreUnavailable
from receivers.standin.store.engines import (
    ANSWER_SECONDS,
    LOCK_SECONDS,
    MIGRATION_LOCK_SECONDS,
    failed,
    pooled_engine,
)
from receivers.support import databases
from receivers.support.errors import SetupError

OLDEST_VERSION = (3, 35)  # the first that has RETURNING

# In a deferred transaction, several callbacks could read "running" and all close the run.
_BEGIN = "BEGIN IMMEDIATE"
_NEEDS_A_FILE = (
    "SQLite needs a file, because a callback is on disk before it is answered. "
    "Use sqlite:///relative.db or sqlite:////absolute.db."
)


class SQLite:
    lock_seconds: float = LOCK_SECONDS
    is_remote = False

    def __init__(self, url: URL, as_found: bool, read_only: bool) -> None:
        self.name = databases.name(url)
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise SetupError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and the receivers need "
                f"{'.'.join(map(str, OLDEST_VERSION))} or later. Use a newer build, or PostgreSQL."
            )
        if url.host or not url.database or url.database == ":memory:":
            raise SetupError(_NEEDS_A_FILE)
        if as_found and not Path(url.database).exists():
            raise SetupError(f"There is no database {self.name}. Name one with --database.")
        # The last connection to close would move a crashed server's log into the file. Where there
        # is no log, `mode=ro` would make one and leave it behind.
        if read_only and Path(f"{Path(url.database).resolve()}-wal").exists():
            uri = Path(url.database).resolve().as_uri()
            url = url.set(database=uri).update_query_dict({"uri": "true", "mode": "ro"})
        self._as_found = as_found
        self._write_lock = threading.Lock()
        self._cursor_connection: PoolProxiedConnection | None = None
        self._file = ""
        self._inodes: dict[str, int | None] = {}
        self.engine = pooled_engine(
            url,
            answer_within=LOCK_SECONDS,
            paramstyle="named",  # Psycopg's too, so compiled statements take the same rows.
            connect_args={"isolation_level": None},
        )
        event.listen(self.engine, "connect", self._configure)

    def check(self, connection: Connection) -> None:
        if not self._file:  # A URI can name a database in memory in several ways.
            raise SetupError(_NEEDS_A_FILE)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        self._check_files()
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._write_lock_held(), self.engine.begin() as connection:
            connection.exec_driver_sql(_BEGIN)
            yield connection

    @contextmanager
    def writing_on_cursor(self) -> Iterator[DBAPICursor]:
        try:
            with self._write_lock_held():
                # Always the same connection, because another would find its cache out of date.
                self._cursor_connection = self._cursor_connection or self.engine.raw_connection()
                with cast(
                    sqlite3.Connection, self._cursor_connection.driver_connection
                ) as connection:
                    yield cast(DBAPICursor, connection.execute(_BEGIN))
        except (sqlite3.Error, SQLAlchemyError) as error:
            raise failed(error) from None

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={MIGRATION_LOCK_SECONDS * 1000}")
            connection.exec_driver_sql(_BEGIN)
            connection.exec_driver_sql(f"PRAGMA busy_timeout={LOCK_SECONDS * 1000}")
            yield connection

    def disconnect(self) -> None:
        self.engine.dispose()
        self._inodes.pop(self._log, None)  # SQLite removes it when the last connection closes.

    def close(self) -> None:
        if self._cursor_connection and self._write_lock.acquire(blocking=False):
            self._cursor_connection.close()
            self._cursor_connection = None
            self._write_lock.release()
        self.engine.dispose()

    @contextmanager
    def _write_lock_held(self) -> Iterator[None]:
        # SQLite's busy handler sleeps and polls, so our own threads queue here instead.
        if not self._write_lock.acquire(timeout=ANSWER_SECONDS - LOCK_SECONDS):
            raise StoreUnavailable("is locked")
        try:
            self._check_files()
            yield
            self._check_files()
        finally:
            self._write_lock.release()

    def _configure(self, connection: sqlite3.Connection, _: object) -> None:
        if not self._as_found:
            _switch_to_wal(connection)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA fullfsync=ON")  # On macOS, fsync stops at the drive's cache.
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute("PRAGMA schema_version").fetchall()  # A read opens the write-ahead log.
        self._file = connection.execute("PRAGMA database_list").fetchall()[0][2]
        self._inodes = {name: _inode(name) for name in (self._file, self._log)} | self._inodes

    @property
    def _log(self) -> str:
        return f"{self._file}-wal"

    def _check_files(self) -> None:
        """SQLite goes on writing to a file that was deleted, and reports success."""
        for name, inode in self._inodes.items():
            if inode is not None and _inode(name) != inode:
                what = f"file {Path(name).name} was deleted or replaced"
                raise StoreUnavailable(f"{what}, so the server must be restarted")


def _inode(name: str) -> int | None:
    try:
        return os.stat(name).st_ino  # noqa: PTH116 (a Path costs more than the call)
    except OSError:
        return None


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """The switch ignores the busy timeout, so processes that start together must retry it."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if "BUSY" not in error.sqlite_errorname or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
