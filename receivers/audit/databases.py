"""Read a query's rows from PostgreSQL or SQLite, in a transaction that can change nothing.

The rows are streamed into a CSV file, which DuckDB then reads. Its own extensions for these
databases would have to be downloaded.
"""

import csv
import io
import os
import re
import select
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError

from receivers.audit import files, tables
from receivers.audit.engine import Engine, first_line
from receivers.audit.exports import AuditError, Loaded, Rows
from receivers.audit.renames import Names
from receivers.support.text import printable

if TYPE_CHECKING:
    import psycopg

_MAX_SUMMARY = 200_000  # In characters. It keeps any row under the size limit of a CSV row.
_ROWS_PER_STEP = 10_000
_FINAL_SEMICOLON = re.compile(r";(\s|;|--[^\n]*+|/\*.*?\*/)*+\Z")
_FRACTION_TYPES = (700, 701, 1700)  # real, double precision and numeric

# With these, a server that has gone away without a word is noticed within a minute.
_LIBPQ_DEFAULTS = {
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10"),
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
# Each setting lasts for one transaction. With row_security off, a query whose rows a policy would
# hide is an error. The time zone stays as it is, because the query's meaning may depend on it.
_SETTINGS = """
    SET TRANSACTION READ ONLY;
    SET LOCAL DateStyle = ISO;
    SELECT set_config(name, ours, true)
    FROM pg_settings JOIN (VALUES ('row_security', 'off'), ('lock_timeout', '60s'))
        AS defaults(name, ours) USING (name)
    WHERE source = 'default'"""


class Database:
    def __init__(self, address: str, query: str) -> None:
        try:
            self._url = url = make_url(address)
            self._is_sqlite = url.get_backend_name() == "sqlite"
            is_known = self._is_sqlite or url.get_backend_name() in ("postgresql", "postgres")
        except (ArgumentError, ValueError):
            is_known = False
        # After a bare @ in a password, the rest of the password would be shown as the host.
        if not is_known or (not self._is_sqlite and re.search(r"(@|password=).*@", address)):
            raise AuditError(
                "A database's URL must look like postgresql://user:password@host/name or "
                "sqlite:///file.db. In a password, write @ as %40."
            )
        self._query = _FINAL_SEMICOLON.sub("", query)
        self.label = printable(url.set(query={}).render_as_string(hide_password=True))

    def read(self, engine: Engine, names: Names, load: files.Load) -> Loaded:
        def progress(rows: int) -> None:
            engine.progress(f"Reading the {names.export.name} of {self.label}: {rows:,} rows")

        def load_with_exact_ids(rows: Rows) -> Loaded:
            exact = [f"exact_id(c{place}, true) AS c{place}" for place in fractional_ids]
            query = f"SELECT * REPLACE ({', '.join(exact)}) FROM ({rows.query})"
            return load(rows._replace(query=query) if exact else rows)

        with engine.scratch_file() as file, files.explained(self.label, file):
            with files.create_private(file) as copy:
                copy_rows = self._copy_sqlite if self._is_sqlite else self._copy_postgresql
                header, fractional_ids = copy_rows(names, copy, progress)
            return files.read_own_csv(file, header, load_with_exact_ids)

    def _copy_sqlite(
        self, names: Names, copy: BinaryIO, progress: Callable[[int], None]
    ) -> tuple[list[str], list[int]]:
        path = Path((self._url.database or "").removeprefix("file:")).absolute()
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", 60, uri=True)) as connection:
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
                return header, []
        except sqlite3.Error as error:
            raise self._failed(error) from None

    def _copy_postgresql(
        self, names: Names, copy: BinaryIO, progress: Callable[[int], None]
    ) -> tuple[list[str], list[int]]:
        try:
            import psycopg
        except ImportError:
            raise AuditError(
                "PostgreSQL needs psycopg 3, which comes with the extra "
                "callback-receivers[postgres]. In the project's folder, run: "
                "pip install '.[audit,postgres]'"
            ) from None
        url = self._url.set(drivername="postgresql+psycopg")
        try:
            _, options = create_engine(url, poolclass=NullPool).dialect.create_connect_args(url)
            options = {**_LIBPQ_DEFAULTS, **options, "client_encoding": "UTF8"}
            options["prepare_threshold"] = None  # PgBouncer may not keep a prepared statement.
            # Closing rolls the transaction back.
            with closing(psycopg.connect(**options)) as connection:
                connection.execute(_SETTINGS)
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
        except (psycopg.Error, ArgumentError) as error:
            raise self._failed(error) from None
        kept = [columns[place] for place in places.values()]
        header = [column.name for column in kept]
        ids = names.id_places(header)
        return header, [place for place in ids if kept[place].type_code in _FRACTION_TYPES]

    def _failed(self, error: Exception) -> AuditError:
        cause = first_line(str(error))
        if str(getattr(error, "sqlstate", "")).startswith("22"):  # A bad value may be a token.
            cause = re.sub(r'".*"|".*', '"..."', cause)
        elif re.search(r"read-?only|data-modifying|syntax error|one statement", cause):
            cause += ". The query must be one SELECT that changes nothing"
        elif "row-level security" in cause:
            cause += ". If it hides no needed row, add ?options=-crow_security%3Don to the URL"
        return AuditError(f"{self.label} cannot be read: {cause}.")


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
