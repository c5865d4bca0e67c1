"""Store a task's end together with its notice, so that a crash cannot separate them."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from receivers.contract.notice import Ending
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.contract.story import Caller
from receivers.sender import delivery, notifier

_SCHEMA = """
BEGIN;
CREATE TABLE IF NOT EXISTS ended_tasks (task_id TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS notices (
    task_id TEXT PRIMARY KEY REFERENCES ended_tasks,
    url TEXT NOT NULL,
    token TEXT NOT NULL,
    body BLOB NOT NULL,
    attempts INTEGER NOT NULL,
    due_at REAL NOT NULL
);
COMMIT;
"""


class Pending(NamedTuple):
    """A row of `notices`. The body is stored whole, so every attempt sends the same bytes."""

    task_id: str
    url: str
    token: str
    body: bytes
    attempts: int
    due_at: float


class Outbox:
    """Several processes may use one file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch(mode=0o600)  # It holds tokens. SQLite gives its journal the same mode.
        with self._transaction() as database:
            database.executescript(_SCHEMA)

    def end_task(self, ending: Ending, caller: Caller) -> None:
        """Every way that a task can end must come through here. Only its first end counts."""
        with self._transaction() as database:
            is_first = database.execute(
                "INSERT OR IGNORE INTO ended_tasks VALUES (?, ?)", (ending.task_id, ending.state)
            ).rowcount
            if is_first and notifier.is_due(ending):
                body = delivery.encode(notifier.notice(ending, caller))
                # token: the run's own, and never the service's.
                url, token = caller.callbacks[PLATFORM_TERMINAL], caller.token
                row = Pending(ending.task_id, url, token, body, attempts=0, due_at=time.time())
                database.execute("INSERT INTO notices VALUES (?, ?, ?, ?, ?, ?)", row)

    def earliest(self) -> Pending | None:
        with self._transaction() as database:
            row = database.execute("SELECT * FROM notices ORDER BY due_at LIMIT 1").fetchone()
        return Pending(*row) if row else None

    def postpone(self, notice: Pending, seconds: float) -> None:
        with self._transaction() as database:
            database.execute(
                "UPDATE notices SET attempts = attempts + 1, due_at = ? WHERE task_id = ?",
                (time.time() + seconds, notice.task_id),
            )

    def erase(self, notice: Pending) -> None:
        """Forget a notice that was delivered or given up, and its token with it."""
        with self._transaction() as database:
            database.execute("DELETE FROM notices WHERE task_id = ?", (notice.task_id,))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # A connection must not be carried into a child process, so none is kept open.
        with closing(sqlite3.connect(self._path)) as database, database:
            database.execute("PRAGMA secure_delete = ON")  # Overwrite what is deleted.
            yield database
