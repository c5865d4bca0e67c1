"""A private DuckDB database, which spills to a temporary folder and downloads nothing."""

import errno
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from receivers.audit.cells import MACROS
from receivers.audit.exports import AuditError
from receivers.support.text import cut, printable, quote

# The whole process must stay under 1.2 GB. DuckDB uses some memory beyond its limit, and each
# thread needs buffers of its own. With a lower limit, 3 million rows would already spill to disk.
MEMORY_LIMIT = "850MB"
_MAX_THREADS = 4

OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Engine:
    """Runs SQL. File names and anything else from the user go in as named parameters."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, folder: Path, progress: Callable[[str], None]
    ) -> None:
        self._connection = connection
        self._folder = folder
        self.progress = progress

    @contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """A free name in a folder that only our user can enter, since the file may hold tokens."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            yield Path(folder, "rows")

    def lasting_file(self) -> Path:
        """Like `scratch_file`, but the file stays until the audit ends."""
        return Path(tempfile.mkdtemp(dir=self._folder), "rows")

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
def started(timezone: str | None, progress: Callable[[str], None]) -> Iterator[Engine]:
    with _resources_explained(), tempfile.TemporaryDirectory(prefix="receivers-audit-") as folder:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": f"{folder}/spill",
            "preserve_insertion_order": False,
        }
        with duckdb.connect(config=config) as connection:
            engine = Engine(connection, Path(folder), progress)
            [cores] = engine.one("SELECT current_setting('threads')")
            engine.all(f"SET threads = {min(cores, _MAX_THREADS)}")
            engine.all("SET enable_progress_bar = false")
            _set_timezone(engine, "UTC" if timezone is None else timezone)
            engine.all(MACROS)
            yield engine


def _set_timezone(engine: Engine, name: str) -> None:
    # DuckDB also takes abbreviations, and would read CST as Chicago's time, never as China's.
    if "/" in name or name.upper() in ("UTC", "GMT"):
        with suppress(duckdb.NotImplementedException):
            engine.all("SET TimeZone = $name", name=name)
            return
    raise AuditError(f"--timezone {quote(name)} is not a zone's name, like Asia/Shanghai or UTC.")


@contextmanager
def _resources_explained() -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise MemoryError from None
    except (duckdb.Error, OSError) as error:
        raise AuditError(
            f"The audit could not finish: {first_line(str(error))}. It needs free disk space in "
            "the temporary folder. Set TMPDIR to use another folder."
        ) from None


def first_line(message: str) -> str:
    """A database's message without the lines after it, which may quote a row."""
    return printable(cut(message.strip().partition("\n")[0].rstrip(". "), 300))
