"""How a worker tells `status` that it is alive, and what keeps it from working."""

import os
import secrets
import socket
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, column, func, select, table

from receivers.sender import rows
from receivers.sender.database import DatabaseTrouble, OutboxDatabase
from receivers.sender.tables import Now

BEAT_SECONDS = 2
_FORGET_SECONDS = 86_400
_SIGNAL = "outbox: "  # PostgreSQL keeps 63 bytes of an application_name, so this is short.


class Worker(NamedTuple):
    name: str
    silent_for: float  # The seconds since it last reported.
    is_working: bool
    last_trouble: str | None


class Heartbeat:
    def __init__(self, database: OutboxDatabase) -> None:
        self._database, self._table = database, database.tables.workers
        self._name = f"{socket.gethostname()}, process {os.getpid()} ({secrets.token_hex(2)})"
        self._signal: Connection | None = None

    def report(self, trouble: str | None) -> None:
        """`trouble` is what keeps the worker from working now, if anything does."""
        workers = self._table
        values = {"seen_at": Now(), "is_working": trouble is None}
        if trouble:
            values["last_trouble"] = trouble
        try:
            with self._database.transaction() as connection:
                update = workers.update().where(workers.c.name == self._name).values(values)
                if not connection.execute(update).rowcount:
                    is_old = workers.c.seen_at < Now() - _FORGET_SECONDS
                    connection.execute(workers.delete().where(is_old))
                    connection.execute(workers.insert().values(name=self._name, **values))
        except DatabaseTrouble as error:
            self._show(error.cause)
            raise
        self.close()

    def close(self) -> None:
        if signal := self._signal:
            self._signal = None
            with suppress(Exception):
                signal.invalidate()  # It must not go back to the pool with that name.
                signal.close()

    def _show(self, cause: str) -> None:
        """A worker that cannot write can still name a connection, and any role can read that."""
        if self._database.is_sqlite:
            return
        try:
            signal = self._signal = self._signal or self._database.connect()
            signal.execute(select(func.set_config("application_name", _SIGNAL + cause, False)))
            signal.commit()
        except Exception:
            self.close()


def read(database: OutboxDatabase) -> list[Worker]:
    """The workers of the last day, the latest first."""
    row = database.tables.workers.c
    query = select(
        rows.text(row.name),
        Now() - rows.seconds(row.seen_at),
        row.is_working,
        rows.text(row.last_trouble),
    )
    with database.transaction(writes=False) as connection:
        found = list(map(Worker._make, connection.execute(query)))
    return sorted(found, key=lambda worker: worker.silent_for)


def unrecorded_trouble(database: OutboxDatabase) -> str | None:
    """Why a worker cannot even report, if we can tell."""
    if database.is_sqlite:  # A worker is on this machine, so it meets what we meet.
        workers = database.tables.workers
        try:
            with database.transaction() as connection:
                connection.execute(workers.insert().values(name="", seen_at=0, is_working=False))
                connection.execute(workers.delete().where(workers.c.name == ""))
        except DatabaseTrouble as error:
            return f"`status` cannot write to the database either: {error.cause}"
        return None
    sessions = table("pg_stat_activity", column("datname"), column("application_name")).c
    query = select(sessions.application_name).where(
        sessions.datname == func.current_database(), sessions.application_name.startswith(_SIGNAL)
    )
    with database.transaction(writes=False) as connection:
        name = connection.scalar(query.limit(1))
    return name and f"A worker is running, but it cannot write: {name.removeprefix(_SIGNAL)}"
