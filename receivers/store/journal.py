"""What a callback needs of the database: lock its run, then write the run and the event."""

from collections.abc import Collection
from functools import cache
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, Dialect, Executable, bindparam, insert, select, update

from receivers.core.records import BRIEF_CHARACTERS, RunRecord
from receivers.protocol import jsontext
from receivers.protocol.api import Event
from receivers.protocol.contract import Status
from receivers.store.bulk import Bulk
from receivers.store.tables import events, runs
from receivers.support.text import cut

# In the order of RunRecord's fields.
LOCKED_COLUMNS = [
    runs.c[name]
    for name in (
        *("id", "profile", "task_id", "token_hash", "number", "status"),
        *("reason_kinds", "decoys", "faults"),
        *("last_seq", "accepted", "refused", "unauthenticated", "closed_by"),
    )
]

_COUNTS = ("last_seq", "accepted", "refused", "unauthenticated", "faults")
_OUTCOME = ("status", "closed_by", "closed_at", "brief_diagnostics", "long_diagnostics")


def possible_ids(run_ids: Collection[str]) -> list[str]:
    """Stored ids are printable, and PostgreSQL refuses a whole query for one NUL from a URL."""
    return [run_id for run_id in run_ids if run_id.isprintable()]


def lock(
    connection: Connection, run_ids: Collection[str], *, wait: bool = True
) -> dict[str, RunRecord]:
    """Without `wait`, a run that someone else has locked is left out."""
    ids = {f"id{index}": run_id for index, run_id in enumerate(possible_ids(run_ids))}
    rows = connection.execute(_locking(len(ids), wait), ids).all()
    return {row[0]: RunRecord(*row) for row in rows}


@cache  # Building a statement costs more than running it.
def _locking(count: int, wait: bool) -> Executable:
    return (
        select(*LOCKED_COLUMNS)
        .where(runs.c.id.in_([bindparam(f"id{index}") for index in range(count)]))
        .with_for_update(skip_locked=not wait)
    )


class Statements:
    """The journal's writes, compiled once."""

    def __init__(self, dialect: Dialect) -> None:
        one_run = update(runs).where(runs.c.number == bindparam("key"))
        self.count = Bulk(one_run, _COUNTS, dialect)
        self.move = Bulk(one_run, _COUNTS + _OUTCOME, dialect)
        self.append = Bulk(insert(events), events.c.keys(), dialect)


class Journal:
    """One transaction: `lock` the runs, change them and `add` their events, then `save`."""

    def __init__(self, connection: Connection, statements: Statements) -> None:
        self._connection = connection
        self._statements = statements
        self._locked: list[tuple[RunRecord, Status]] = []
        self._entries: list[dict[str, Any]] = []

    def lock(self, run_ids: set[str]) -> tuple[dict[str, RunRecord], set[str]]:
        """The runs that we locked, and the ids of those that another connection has locked.

        Waiting for one run here would hold up the callbacks of all the others.
        """
        locked = lock(self._connection, run_ids, wait=False)
        self._locked += [(run, run.status) for run in locked.values()]
        if len(locked) == len(run_ids):
            return locked, set()
        others = runs.c.id.in_(possible_ids(run_ids - locked.keys()))
        return locked, set(self._connection.scalars(select(runs.c.id).where(others)))

    def add(self, run: RunRecord, event: Event, body: bytes | None) -> None:
        self._entries.append(dict(asdict(event), run_number=run.number, body=body))

    def save(self) -> None:
        # Only a run that moved has its outcome written, so a late callback cannot change one.
        moved = [_counts(run) | _outcome(run) for run, was in self._locked if run.status != was]
        stayed = [_counts(run) for run, was in self._locked if run.status == was]
        self._statements.move.execute(self._connection, moved)
        self._statements.count.execute(self._connection, stayed)
        self._statements.append.execute(self._connection, self._entries)


def _counts(run: RunRecord) -> dict[str, Any]:
    return dict({name: getattr(run, name) for name in _COUNTS}, key=run.number)


def _outcome(run: RunRecord) -> dict[str, Any]:
    brief = {name: _brief(value) for name, value in run.diagnostics.items()}
    return {
        "status": run.status,
        "closed_by": run.closed_by,
        "closed_at": run.closed_at,
        "brief_diagnostics": brief,
        "long_diagnostics": None if brief == run.diagnostics else run.diagnostics,
    }


def _brief(value: object) -> object:
    text = value if isinstance(value, str) else jsontext.dumps(value, ensure_ascii=False)
    return value if len(text) <= BRIEF_CHARACTERS else cut(text, BRIEF_CHARACTERS)
