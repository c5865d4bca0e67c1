"""Read a query's rows from PostgreSQL or SQLite, in a transaction that can change nothing.

The rows are streamed into a CSV file, which DuckDB then reads. Its own extensions for these
databases would have to be downloaded.
"""

import csv
import io
import math
import re
import select
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import sqlalchemy
from sqlalchemy.exc import DBAPIError

from receivers.audit import files, sqlite_files, tables
from receivers.audit.engine import Engine, first_line
from receivers.audit.exports import AuditError, Loaded, Rows
from receivers.audit.renames import Names
from receivers.support import databases, standby

if TYPE_CHECKING:
    import psycopg

_MAX_SUMMARY = 200_000  # In characters. It keeps any row under the size limit of a CSV row.
_ROWS_PER_STEP = 10_000
_FINAL_SEMICOLON = re.compile(r";(\s|;|--[^\n]*+|/\*.*?\*/)*+\Z")
_FRACTION_TYPES = (700, 701, 1700)  # real, double precision and numeric

_MAX_LAG = 60  # Seconds that a standby may be behind, if there is no --grace.

# Each setting lasts for one transaction. The time zone stays as it is, because the query's meaning
# may depend on it. READ COMMITTED lets the query see what a standby replayed while we watched it.
_SETTINGS = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY;
    SET LOCAL DateStyle = ISO;
    SET LOCAL row_security = {row_security};
    SELECT set_config(name, '60s', true)
    FROM pg_settings WHERE name = 'lock_timeout' AND source = 'default'"""


class _Copied(NamedTuple):
    header: list[str]
    fractional_ids: tuple[int, ...] = ()  # the places of ids whose type can hold a fraction
    standby_lag: float | None = None


class DatabaseSource:
    is_live = True

    def __init__(self, address: str, query: str, grace: float = 0) -> None:
        self._url = databases.parse(address)
        self._query = _FINAL_SEMICOLON.sub("", query)
        self._max_lag = grace or _MAX_LAG
        self.label = databases.name(self._url)

    def read(self, engine: Engine, names: Names, load: files.Load) -> Loaded:
        def progress(rows: int) -> None:
            engine.progress(f"Reading the {names.export.name} of {self.label}: {rows:,} rows")

        def load_with_exact_ids(rows: Rows) -> Loaded:
            exact = [f"exact_id(c{place}, true) AS c{place}" for place in copied.fractional_ids]
            query = f"SELECT * REPLACE ({', '.join(exact)}) FROM ({rows.query})"
            return load(rows._replace(query=query) if exact else rows)

        with engine.scratch_file() as file, files.explained(self.label, file):
            with files.create_private(file) as copy:
                if self._url.get_backend_name() == "sqlite":
                    copied = self._copy_sqlite(engine, names, copy, progress)
                else:
                    copied = self._copy_postgresql(names, copy, progress)
            loaded = files.read_own_csv(file, copied.header, load_with_exact_ids)
        return loaded._replace(standby_lag=copied.standby_lag)

    def _copy_sqlite(
        self, engine: Engine, names: Names, copy: BinaryIO, progress: Callable[[int], None]
    ) -> _Copied:
        path = Path((self._url.database or "").removeprefix("file:"))
        try:
            with engine.scratch_file() as spare, sqlite_files.opened(path, spare) as connection:
                # A read-only connection could still write another file, with ATTACH or VACUUM.
                connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
                connection.text_factory = bytes  # Its error for other text would quote the cell.
                connection.set_progress_handler(lambda: 0, 1_000_000)  # Let Python see Ctrl-C.
                cursor = connection.execute(self._query)
                header = [name for name, *_ in cursor.description or ()]
                places = list(tables.places(self.label, names, header).values())
                with io.TextIOWrapper(copy, "utf-8", newline="") as text:
                    writer, count = csv.writer(text), 0
                    writer.writerow(header := [header[place] for place in places])
                    while rows := cursor.fetchmany(_ROWS_PER_STEP):
                        writer.writerows([_as_text(row[each]) for each in places] for row in rows)
                        progress(count := count + len(rows))
                return _Copied(header)
        except sqlite3.Error as error:
            raise self._failed(error) from None

    def _copy_postgresql(
        self, names: Names, copy: BinaryIO, progress: Callable[[int], None]
    ) -> _Copied:
        # A query may rightly be silent for long. TCP keepalives notice a server that has gone.
        server = databases.engine(self._url, answer_within=math.inf)
        import psycopg  # The line above says what to install if this is missing.

        try:
            with _connected(server) as wrapped:
                connection = wrapped.connection.driver_connection
                assert connection
                connection.execute(_SETTINGS.format(row_security=databases.row_security(self._url)))
                lag = self._standby_lag(wrapped)
                # A binary request takes only one statement, so no COMMIT can end the transaction.
                subquery = f"(\n{self._query}\n) AS query"
                empty = connection.execute(f"SELECT * FROM {subquery} LIMIT 0", binary=True)
                columns = empty.description or []
                places = tables.places(self.label, names, [column.name for column in columns])
                cells = ", ".join(
                    f"left(c{place}::text, {_MAX_SUMMARY})" if name == "summary" else f"c{place}"
                    for name, place in places.items()
                )
                numbered = ", ".join(f"c{place}" for place in range(len(columns)))
                selection = f"SELECT {cells} FROM {subquery} ({numbered})"
                statement = f"COPY ({selection}) TO STDOUT (FORMAT csv, HEADER)"
                for count, row in enumerate(_copied_rows(connection, statement)):
                    copy.write(row)
                    if count % _ROWS_PER_STEP == 0:
                        progress(count)
        except (psycopg.Error, DBAPIError) as error:
            raise self._failed(error) from None
        kept = [columns[place] for place in places.values()]
        header = [column.name for column in kept]
        ids = names.id_places(header)
        fractional = tuple(place for place in ids if kept[place].type_code in _FRACTION_TYPES)
        return _Copied(header, fractional, lag)

    def _standby_lag(self, connection: sqlalchemy.Connection) -> float | None:
        if not databases.is_standby(connection):
            return None
        try:
            return standby.lag(connection, self._max_lag)
        except standby.Stale as stale:
            raise AuditError(
                f"{self.label} is a standby whose rows may be out of date: {stale}. "
                "Audit the primary, or try again when the standby has caught up."
            ) from None

    def _failed(self, error: Exception) -> AuditError:
        cause = first_line(databases.cause(error))
        if str(getattr(error, "sqlstate", "")).startswith("22"):  # A bad value may be a token.
            cause = re.sub(r'".*"|".*', '"..."', cause)
        elif re.search(r"read-?only|data-modifying|syntax error|one statement", cause):
            cause += ". The query must be one SELECT that changes nothing"
        elif "row-level security" in cause:
            cause += f". {databases.ROW_SECURITY_ADVICE}"
        return AuditError(f"{self.label} cannot be read: {cause}.")


@contextmanager
def _connected(server: sqlalchemy.Engine) -> Iterator[sqlalchemy.Connection]:
    with server.connect() as connection:
        try:
            yield connection
        finally:
            connection.invalidate()  # A ROLLBACK cannot be sent while a COPY is under way.


def _as_text(value: object) -> object:
    """SQLite lets any column hold any type."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")[:_MAX_SUMMARY]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return value


def _copied_rows(connection: "psycopg.Connection", statement: str) -> Iterator[memoryview]:
    """This calls libpq itself, because psycopg's `copy` takes several times as long for a row."""
    from psycopg import errors, pq

    libpq = connection.pgconn

    def wait() -> None:
        select.select([libpq.socket], [], [])
        libpq.consume_input()

    def expect(status: pq.ExecStatus) -> None:
        while libpq.is_busy():
            wait()
        result = libpq.get_result()
        assert result
        if result.status != status:
            raise errors.error_from_result(result)

    libpq.nonblocking = 0  # so that a long statement is sent whole
    libpq.send_query(statement.encode())
    expect(pq.ExecStatus.COPY_OUT)
    while (reply := libpq.get_copy_data(1))[0] >= 0:
        if reply[0]:
            yield reply[1]
        else:
            wait()
    expect(pq.ExecStatus.COMMAND_OK)  # The rows also stop if the query fails half way.
