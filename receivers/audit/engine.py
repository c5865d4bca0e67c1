"""A private DuckDB database, which spills to a temporary folder and downloads nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from receivers.audit.cells import MACROS
from receivers.audit.exports import AuditError
from receivers.support.text import cut, printable

# The whole process must stay under 1.2 GB. DuckDB uses some memory beyond its limit, and each
# thread needs buffers of its own. With a lower limit, 3 million rows would already spill to disk.
_MEMORY_LIMIT = "850MB"
_MAX_THREADS = 4


class Engine:
    """Runs SQL. File names and anything else from the user go in as named parameters."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self._connection = connection
        self.folder = folder

    def all(self, sql: str, **parameters: object) -> list[Any]:
        return self._connection.execute(sql, parameters).fetchall()

    def one(self, sql: str, **parameters: object) -> Any:
        return self.all(sql, **parameters)[0]

    def stream(self, sql: str, **parameters: object) -> Iterator[Any]:
        """Rows that may not fit in memory. Read them all before the next query."""
        result = self._connection.execute(sql, parameters)
        while rows := result.fetchmany(2048):
            yield from rows


@contextmanager
def started() -> Iterator[Engine]:
    with tempfile.TemporaryDirectory(prefix="receivers-audit-") as folder:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": _MEMORY_LIMIT,
            "temp_directory": f"{folder}/spill",
            "preserve_insertion_order": False,
        }
        with duckdb.connect(config=config) as connection:
            engine = Engine(connection, Path(folder))
            [cores] = engine.one("SELECT current_setting('threads')")
            engine.all(f"SET threads = {min(cores, _MAX_THREADS)}")
            engine.all("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            engine.all(MACROS)
            try:
                yield engine
            except (duckdb.Error, OSError) as error:
                raise AuditError(
                    f"The audit could not finish: {first_line(str(error))}. Large exports need "
                    f"free space in {tempfile.gettempdir()}. Set TMPDIR to use another folder."
                ) from None


def first_line(message: str) -> str:
    """DuckDB's message without the lines after it, which suggest options that users cannot set."""
    return printable(cut(message.partition("\n")[0].rstrip(". "), 300))
