"""Open a SQLite file that is in use, without making its owner's commits fail.

In WAL mode, a reader never blocks a writer. In every other mode, nobody can commit while a query
runs, and a writer gives up after its busy timeout. So there the query runs on a private copy.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from receivers.audit.files import create_private

SECONDS_WITHOUT_LOCK = 3  # How long we try to copy the file between two of its owner's commits.
SECONDS_WITH_LOCK = 2  # Most drivers let a commit wait for 5 s.
BUSY_TIMEOUT = 60
CHUNK = 4 * 1024 * 1024
# These two are from https://www.sqlite.org/fileformat2.html.
_HEADER_SIZE = 100  # It holds a counter that each commit raises.
_PENDING_BYTE = 1 << 30  # A writer locks this byte before it changes the file.


@contextmanager
def opened(path: Path, copy: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection. `copy` is a free name. Raises sqlite3.Error or OSError."""
    path = path.resolve()
    # We must not open a file in WAL mode except through SQLite: closing it would release the
    # locks of this process's other connections, such as the one for --enqueue.
    if _beside(path, "-wal").exists() or not path.is_file():
        uri = f"{path.as_uri()}?mode=ro"
    else:
        with path.open("rb", buffering=0) as source, create_private(copy) as target:
            if not _copy_between_commits(path, source, target):
                _copy_with_lock(path, source, target)
        uri = f"{copy.as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, BUSY_TIMEOUT, uri=True)) as connection:
        yield connection


def _copy_between_commits(path: Path, source: BinaryIO, target: BinaryIO) -> bool:
    """This takes no lock, so it suits even an owner that never waits."""

    def version() -> object:
        return os.pread(source.fileno(), _HEADER_SIZE, 0), os.fstat(source.fileno()).st_mtime_ns

    def is_unchanged() -> bool:
        return version() == before

    deadline = time.monotonic() + SECONDS_WITHOUT_LOCK
    while time.monotonic() < deadline:
        before = version()
        if not _is_half_written(path, source) and _copy(source, target, while_true=is_unchanged):
            return True
        time.sleep(0.01)
    return False


def _is_half_written(path: Path, source: BinaryIO) -> bool:
    """Whether a writer is changing the file, or crashed while it did."""
    try:
        source.seek(_PENDING_BYTE)
        os.lockf(source.fileno(), os.F_TEST, 1)
        with _beside(path, "-journal").open("rb") as journal:
            return any(journal.read(1))
    except FileNotFoundError:
        return _beside(path, "-wal").exists()
    except OSError:
        return True


def _copy_with_lock(path: Path, source: BinaryIO, target: BinaryIO) -> None:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", BUSY_TIMEOUT, uri=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM sqlite_master")
        deadline = time.monotonic() + SECONDS_WITH_LOCK
        if not _copy(source, target, while_true=lambda: time.monotonic() < deadline):
            raise sqlite3.OperationalError(
                f"it is so large and busy that it would be locked for over {SECONDS_WITH_LOCK} s, "
                "and its owner's commits could fail. Switch it to PRAGMA journal_mode = WAL, or "
                "audit a backup"
            )


def _copy(source: BinaryIO, target: BinaryIO, while_true: Callable[[], bool]) -> bool:
    source.seek(0)
    target.seek(0)
    while chunk := source.read(CHUNK):
        target.write(chunk)
        if not while_true():
            return False
    target.truncate()
    return while_true()


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)
