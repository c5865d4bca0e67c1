"""The hot path: lock a batch's runs, let each callback decide, and write runs and events."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam, insert, select, update

from receivers import jsontext
from receivers.records import Outcome, RunRecord
from receivers.store.tables import events, runs
from receivers.text import cut

Decide = Callable[[RunRecord | None], Outcome]

BRIEF_CHARACTERS = 1000

# In the order of RunRecord's fields.
LOCKED_COLUMNS = [
    runs.c[name]
    for name in (
        *("id", "profile", "task_id", "token_hash", "number", "status"),
        *("reason_kinds", "decoys", "faults"),
        *("last_seq", "accepted", "refused", "unauthenticated", "closed_by"),
    )
]

# Built once: building a statement costs more than running it.
_LOCK = (
    select(*LOCKED_COLUMNS)
    .where(runs.c.id.in_(bindparam("ids", expanding=True)))
    .order_by(runs.c.number)  # one order for every process, so that they cannot deadlock
    .with_for_update()
)
_UPDATE_RUN = update(runs).where(runs.c.number == bindparam("key"))
_INSERT_EVENT = insert(events)


def possible_ids(run_ids: Collection[str]) -> list[str]:
    """Stored ids are printable, and PostgreSQL refuses a whole query for one NUL from a URL."""
    return [run_id for run_id in run_ids if run_id.isprintable()]


def lock(connection: Connection, run_ids: Collection[str]) -> dict[str, RunRecord]:
    rows = connection.execute(_LOCK, {"ids": possible_ids(run_ids)}).all()
    return {row[0]: RunRecord(*row) for row in rows}


def write(connection: Connection, batch: Sequence[tuple[str, Decide]]) -> list[Outcome]:
    locked = lock(connection, {run_id for run_id, _ in batch})
    status_before = {run.id: run.status for run in locked.values()}
    outcomes, entries = [], []
    for run_id, decide in batch:
        run = locked.get(run_id)
        outcome = decide(run)
        outcomes.append(outcome)
        if run and outcome.event:
            entries.append(asdict(outcome.event) | {"run_number": run.number, "body": outcome.body})

    # Only a run that moved has its outcome written, so a late callback cannot touch one.
    moved = [_counts(r) | _outcome(r) for r in locked.values() if r.status != status_before[r.id]]
    stayed = [_counts(r) for r in locked.values() if r.status == status_before[r.id]]
    for statement, rows in (_UPDATE_RUN, moved), (_UPDATE_RUN, stayed), (_INSERT_EVENT, entries):
        if rows:
            connection.execute(statement, rows)
    return outcomes


def _counts(run: RunRecord) -> dict[str, Any]:
    return {
        "key": run.number,
        "last_seq": run.last_seq,
        "accepted": run.accepted,
        "refused": run.refused,
        "unauthenticated": run.unauthenticated,
        "faults": run.faults,
    }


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
    text = value if isinstance(value, str) else jsontext.dumps(value)
    return value if len(text) <= BRIEF_CHARACTERS else cut(text, BRIEF_CHARACTERS)
