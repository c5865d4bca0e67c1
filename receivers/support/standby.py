"""Ask a PostgreSQL standby how far it is behind its primary.

The age of its last commit does not tell, because the primary may be idle. So we also ask whether
it is receiving, and watch whether it replays what it has received.
"""

import time
from typing import NamedTuple

from sqlalchemy import Connection

from receivers.support.errors import SetupError

READING_INTERVAL = 0.5  # Seconds between two readings.
CATCH_UP_SECONDS = 3  # How long we watch a standby before we give up on it.
_USUAL_TIMEOUT = 60  # The default of wal_receiver_timeout.


class Replication(NamedTuple):
    """One reading of a standby. Times are in seconds, and places in the log are in bytes."""

    is_paused: bool
    is_receiving: bool
    received: int
    replayed: int
    last_commit: float | None  # when the primary made the last commit that was replayed here
    now: float
    silence: float | None  # since the primary's last message. Only pg_monitor may see it.
    timeout: float  # The standby drops a primary that is silent for this long. 0 means never.


# Without pg_monitor, pg_stat_wal_receiver still has its row, but every column except pid is null.
_READING = """
    SELECT pg_is_wal_replay_paused(),
        pid IS NOT NULL AND coalesce(status = 'streaming', true),
        (greatest(pg_last_wal_receive_lsn(), latest_end_lsn, '0/0') - '0/0')::int8,
        (pg_last_wal_replay_lsn() - '0/0')::int8,
        extract(epoch FROM pg_last_xact_replay_timestamp())::float8,
        extract(epoch FROM clock_timestamp())::float8,
        extract(epoch FROM clock_timestamp() - last_msg_receipt_time)::float8,
        setting::float8 / 1000
    FROM pg_settings LEFT JOIN pg_stat_wal_receiver ON true WHERE name = 'wal_receiver_timeout'"""


class Stale(SetupError):
    """The message says what is wrong with the standby, and starts with "it"."""


def lag(connection: Connection, limit: float) -> float:
    """How many seconds the standby is behind. Raises `Stale` unless that is at most `limit`."""

    def read() -> Replication:
        return Replication(*connection.exec_driver_sql(_READING).one())

    first, deadline = read(), time.monotonic() + CATCH_UP_SECONDS
    while True:
        time.sleep(READING_INTERVAL)
        try:
            return lag_between(first, read(), limit)
        except Stale:
            if time.monotonic() > deadline:
                raise


def lag_between(first: Replication, last: Replication, limit: float) -> float:
    if last.is_paused:
        raise Stale("its replay is paused")
    # If the primary has removed the log that it needs, a standby connects briefly, again and again.
    if not (first.is_receiving and last.is_receiving):
        raise Stale("it is not receiving from its primary")
    age = None if last.last_commit is None else max(last.now - last.last_commit, 0)
    is_idle = last.replayed >= first.received and last.last_commit == first.last_commit
    if is_idle:
        if age is None or age > limit:
            _require_heartbeat(last, limit)
        return 0
    if age is None:
        raise Stale("it has not yet replayed what it has received")
    if age > limit:
        raise Stale(f"it is {age:,.0f} s behind its primary, and the limit is {limit:,g} s")
    return age


def _require_heartbeat(reading: Replication, limit: float) -> None:
    """Tell an idle primary from a dead link. A standby pings its primary after half its timeout."""
    if reading.silence is None:
        if not 0 < reading.timeout <= max(limit, _USUAL_TIMEOUT):
            raise Stale(
                "it has no recent commit, and with its wal_receiver_timeout, only a role with "
                "pg_monitor can see whether it still hears from its primary"
            )
    elif reading.silence > max(limit, min(reading.timeout, _USUAL_TIMEOUT) / 2 + 2):
        raise Stale(f"it has received nothing from its primary for {reading.silence:,.0f} s")
