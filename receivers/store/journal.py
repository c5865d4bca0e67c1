"""The hot path: lock a batch's runs, let each callback decide, and write runs and events."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, Dialect, Executable, bindparam, insert, select, update

from receivers.core.records import Decision, RunRecord
from receivers.protocol import jsontext
from receivers.store.bulk import Bulk
from receivers.store.tables import events, runs
from receivers.support.text import cut

Decide = Callable[[RunRecord | None], Decision]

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

_COUNTS = ("last_seq", "accepted", "refused", "unauthenticated", "faults")
_OUTCOME = ("status", "closed_by", "closed_at", "brief_diagnostics", "long_diagnostics")


def possible_ids(run_ids: Collection[str]) -> list[str]:
    """Stored ids are printable, and PostgreSQL refuses a whole query for one NUL from a URL."""
    return [run_id for run_id in run_ids if run_id.isprintable()]


def lock(connection: Connection, run_ids: Collection[str]) -> dict[str, RunRecord]:
    ids = {f"id{index}": run_id for index, run_id in enumerate(possible_ids(run_ids))}
    return {row[0]: RunRecord(*row) for row in connection.execute(_locking(len(ids)), ids).all()}


@cache  # building a statement costs more than running it
def _locking(count: int) -> Executable:
    return (
        select(*LOCKED_COLUMNS)
        .where(runs.c.id.in_([bindparam(f"id{index}") for index in range(count)]))
        .order_by(runs.c.number)  # one order for every process, so that they cannot deadlock
        .with_for_update()
    )


class Journal:
    def __init__(self, dialect: Dialect) -> None:
        one_run = update(runs).where(runs.c.number == bindparam("key"))
        self._count = Bulk(one_run, _COUNTS, dialect)
        self._move = Bulk(one_run, _COUNTS + _OUTCOME, dialect)
        self._append = Bulk(insert(events), events.c.keys(), dialect)

    def write(self, connection: Connection, batch: Sequence[tuple[str, Decide]]) -> list[Decision]:
        locked = lock(connection, {run_id for run_id, _ in batch})
        status_before = {run.id: run.status for run in locked.values()}
        outcomes, entries = [], []
        for run_id, decide in batch:
            run = locked.get(run_id)
            outcomes.append(outcome := decide(run))
            if run and outcome.event:
                entries.append(
                    dict(asdict(outcome.event), run_number=run.number, body=outcome.body)
                )

        # Only a run that moved has its outcome written, so a late callback cannot touch one.
        moved = [run for run in locked.values() if run.status != status_before[run.id]]
        stayed = [run for run in locked.values() if run.status == status_before[run.id]]
        self._move.execute(connection, [_counts(run) | _outcome(run) for run in moved])
        self._count.execute(connection, [_counts(run) for run in stayed])
        self._append.execute(connection, entries)
        return outcomes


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
