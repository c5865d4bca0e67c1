"""Open a database by its URL. `sqlite.py` and `postgresql.py` hold all that differs."""

from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy import Connection, Engine
from sqlalchemy.engine.interfaces import DBAPICursor

from receivers.standin.store.postgresql import PostgreSQL
from receivers.standin.store.sqlite import SQLite
from receivers.support import databases


class Database(Protocol):
    name: str  # the URL without its password, for messages
    engine: Engine
    lock_seconds: float  # the longest wait for someone else's lock
    is_remote: bool  # whether another process does the work, and so may stop answering

    def check(self, connection: Connection) -> None:
        """Read the database's settings at start. Raise SetupError if it is not fit for use."""

    def reading(self) -> AbstractContextManager[Connection]: ...

    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that is on disk once the block ends."""

    def writing_on_cursor(self) -> AbstractContextManager[DBAPICursor]:
        """Like `writing`, but on the driver's own cursor. A failure raises StoreUnavailable."""

    def migrating(self) -> AbstractContextManager[Connection]:
        """A transaction that one process at a time may hold, and that the others wait for."""

    def disconnect(self) -> None:
        """Close the idle connections. The next transaction opens a new one."""

    def close(self) -> None: ...


def open_database(address: str, *, as_found: bool = False, read_only: bool = False) -> Database:
    """With `as_found`, an SQLite file must exist already, and its journal mode is left alone.

    With `read_only`, closing the database does not change the file either.
    """
    url = databases.parse(address)
    if url.get_backend_name() == "sqlite":
        return SQLite(url, as_found, read_only)
    return PostgreSQL(url)
