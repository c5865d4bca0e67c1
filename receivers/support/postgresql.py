"""Connections to PostgreSQL that never wait for ever. `databases.engine` uses them."""

import os
import threading
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

CONNECT_SECONDS = 3  # for each address of the host
# With these, a server that has gone away without a word is noticed within 20 s, also during a
# statement that may rightly take longer.
_KEEPALIVES = {
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}


def connector(
    settings: Mapping[str, Any], answer_within: float, abandon: threading.Event | None
) -> Callable[..., "TimedConnection"]:
    """The function that opens a connection. Raises `ValueError` if a setting is wrong."""
    options = {**_KEEPALIVES, **settings, "client_encoding": "UTF8"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        options.setdefault("connect_timeout", CONNECT_SECONDS)
    adapters = options.pop("context", None)
    # By default we prepare no statement, because PgBouncer may not keep it.
    threshold = str(options.pop("prepare_threshold", "none")).lower()
    if not (threshold == "none" or threshold.isdecimal()):
        raise ValueError("prepare_threshold must be a whole number, or none.")
    try:
        conninfo = make_conninfo(**options)
    except psycopg.ProgrammingError as error:
        raise ValueError(f"{str(error).strip()}. It takes libpq's parameters.") from None

    def connect(*_: object) -> TimedConnection:
        connection = TimedConnection.connect(
            conninfo,
            context=adapters,
            prepare_threshold=None if threshold == "none" else int(threshold),
        )
        connection.answer_within, connection.abandon = answer_within, abandon or threading.Event()
        try:
            # Psycopg reads times in no other style. PgBouncer carries this setting along.
            connection.execute("SET DateStyle = ISO")
            connection.commit()
        except psycopg.Error:
            connection.close()
            raise
        return connection

    return connect


class _NoAnswer(Exception):
    pass


class TimedConnection(psycopg.Connection[Any]):
    """A connection that closes itself when the server is silent for `answer_within` seconds.

    No other timeout covers a frozen server process: the server's own timeouts are frozen with
    it, and its kernel still answers TCP keepalives.
    """

    answer_within: float
    abandon: threading.Event

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **options: Any) -> Any:
        try:
            return super().wait(self._watch(gen), *args, **options)
        except _NoAnswer:
            # A server that is only slow would otherwise go on with the statement.
            if psycopg.capabilities.has_cancel_safe():
                with suppress(psycopg.Error):
                    self.cancel_safe(timeout=0.5)
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no answer in {self.answer_within} s") from None

    def _watch(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Psycopg resumes this when the socket is ready, and every 0.1 s when it is not."""
        heard = time.monotonic()
        try:
            awaited = next(steps)
            while True:
                if ready := (yield awaited):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.answer_within or self.abandon.is_set():
                    raise _NoAnswer
                awaited = steps.send(ready)
        except StopIteration as done:
            return done.value
