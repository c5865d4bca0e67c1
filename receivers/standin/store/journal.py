"""What a callback needs of the database: lock its run, then write the run and the event."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import (
    Dialect,
    Insert,
    Select,
    Update,
    bindparam,
    insert,
    select,
    update,
)
from sqlalchemy.engine.interfaces import DBAPICursor

from receivers.contract import jsontext
from receivers.contract.rules import Status
from receivers.control.api import Event
from receivers.standin.records import BRIEF_CHARACTERS, RunRecord
from receivers.standin.store.tables import events, runs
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


class _CompiledRead:
    def __init__(self, statement: "Select[*tuple[Any, ...]]", dialect: Dialect) -> None:
        self._sql = str(statement.compile(dialect=dialect))
        types = (column.type.dialect_impl(dialect) for column in statement.selected_columns)
        self._converters = [each.result_processor(dialect, None) for each in types]

    def rows(self, cursor: DBAPICursor, parameters: dict[str, Any]) -> list[list[Any]]:
        cursor.execute(self._sql, parameters)
        return [
            [
                convert(value) if convert else value
                for convert, value in zip(self._converters, row, strict=True)
            ]
            for row in cursor.fetchall()
        ]


class _CompiledWrite:
    def __init__(self, statement: Insert | Update, names: Sequence[str], dialect: Dialect) -> None:
        self._sql = str(statement.compile(dialect=dialect, column_keys=list(names)))
        self._converters: dict[str, Callable[[Any], Any]] = {
            name: convert
            for name in names
            if (
                convert := statement.table.c[name]
                .type.dialect_impl(dialect)
                .bind_processor(dialect)
            )
        }

    def apply(self, cursor: DBAPICursor, rows: list[dict[str, Any]]) -> None:
        """Each row has a value for each of the names, and for each parameter of the WHERE."""
        for row in rows:
            for name, convert in self._converters.items():
                row[name] = convert(row[name])
        if rows:
            cursor.executemany(self._sql, rows)


def possible_ids(run_ids: Collection[str]) -> list[str]:
    """Stored ids are printable, and PostgreSQL refuses a whole query for one NUL from a URL."""
    return [run_id for run_id in run_ids if run_id.isprintable()]


class Statements:
    """The journal's statements, which are compiled once and then run on the driver's own cursor.

    SQLAlchemy still writes the SQL and converts the values. Its work on each execution is skipped,
    because that costs more than a callback's statements do.
    """

    def __init__(self, dialect: Dialect) -> None:
        def for_ids(statement: "Select[*tuple[Any, ...]]") -> Callable[[int], _CompiledRead]:
            @cache
            def query(count: int) -> _CompiledRead:
                ids: list[Any] = [bindparam(f"id{index}") for index in range(count)]
                return _CompiledRead(statement.where(runs.c.id.in_(ids)), dialect)

            return query

        self.lock = for_ids(select(*LOCKED_COLUMNS).with_for_update(skip_locked=True))
        self.find = for_ids(select(runs.c.id))
        has_token = select(*LOCKED_COLUMNS).where(runs.c.token_hash == bindparam("digest"))
        self.by_token = _CompiledRead(has_token.suffix_with("LIMIT 2"), dialect)
        one_run = update(runs).where(runs.c.number == bindparam("key"))
        self.count = _CompiledWrite(one_run, _COUNTS, dialect)
        self.move = _CompiledWrite(one_run, _COUNTS + _OUTCOME, dialect)
        self.append = _CompiledWrite(insert(events), events.c.keys(), dialect)


class Journal:
    """One transaction: `lock` the runs, change them and `add` their events, then `save`."""

    def __init__(self, cursor: DBAPICursor, statements: Statements) -> None:
        self._cursor = cursor
        self._statements = statements
        self._locked: list[tuple[RunRecord, Status]] = []
        self._entries: list[dict[str, Any]] = []

    def lock(self, run_ids: set[str]) -> tuple[dict[str, RunRecord], set[str]]:
        """The runs that we locked, and the ids of those that another connection has locked.

        Waiting for one run here would hold up the callbacks of all the others.
        """
        locked = {row[0]: RunRecord(*row) for row in self._rows(self._statements.lock, run_ids)}
        self._locked += [(run, run.status) for run in locked.values()]
        return locked, {
            row[0] for row in self._rows(self._statements.find, run_ids - locked.keys())
        }

    def token_owner(self, token_hash: str) -> RunRecord | None:
        """The run with this token, if there is exactly one. It is not locked."""
        rows = self._statements.by_token.rows(self._cursor, {"digest": token_hash})
        return RunRecord(*rows[0]) if len(rows) == 1 else None

    def add(self, run: RunRecord, event: Event, body: bytes | None) -> None:
        self._entries.append(dict(asdict(event), run_number=run.number, body=body))

    def save(self) -> None:
        # Only a run that moved has its outcome written, so a late callback cannot change one.
        moved = [_counts(run) | _outcome(run) for run, was in self._locked if run.status != was]
        stayed = [_counts(run) for run, was in self._locked if run.status == was]
        self._statements.move.apply(self._cursor, moved)
        self._statements.count.apply(self._cursor, stayed)
        self._statements.append.apply(self._cursor, self._entries)

    def _rows(self, query: Callable[[int], _CompiledRead], run_ids: set[str]) -> list[list[Any]]:
        ids = {f"id{index}": run_id for index, run_id in enumerate(possible_ids(run_ids))}
        return query(len(ids)).rows(self._cursor, ids) if ids else []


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
