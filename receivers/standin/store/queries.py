"""What the service asks of the database. Each call answers in time or raises a 503."""

import re
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Literal, TypeVar

from msgspec.structs import asdict
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    delete,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from receivers.contract.rules import ACCEPTED_EFFECTS, Status
from receivers.control.api import Event, PageQuery, RunQuery, Unmatched
from receivers.standin.errors import StoreUnavailable
from receivers.standin.records import RunRecord, now
from receivers.standin.store import journal, schema
from receivers.standin.store.batcher import Batcher, Item, Result
from receivers.standin.store.database import open_database
from receivers.standin.store.engines import ANSWER_SECONDS, CONNECTIONS, failed
from receivers.standin.store.tables import events, runs, unmatched

T = TypeVar("T")

MAX_UNMATCHED = 200
_PATH_EVENTS = 500  # The state diagram reads only this many, so a long run is drawn quickly.

_RUN_COLUMNS = [*journal.LOCKED_COLUMNS, runs.c.created_at, runs.c.closed_at]
_BRIEF_RUNS = select(*_RUN_COLUMNS, runs.c.brief_diagnostics)
_WHOLE_RUNS = select(
    *_RUN_COLUMNS, func.coalesce(runs.c.long_diagnostics, runs.c.brief_diagnostics)
)
_EVENTS = select(*(events.c[name] for name in Event.__struct_fields__))
_UNMATCHED = select(
    *(column for column in unmatched.c if column.name != "run_number"), runs.c.id
).outerjoin(runs, runs.c.number == unmatched.c.run_number)
_CHANGEABLE = ("task_id", "token_hash", "decoys", "faults")
_IS_OPEN = runs.c.closed_by.is_(None)


class Store:
    def __init__(self, address: str) -> None:
        self._database = open_database(address)
        schema.migrate(self._database)
        self.lock_seconds = self._database.lock_seconds
        self._statements = journal.Statements(self._database.engine.dialect)
        # Statements run on these threads, so that a request can give up on a frozen database.
        self._workers = ThreadPoolExecutor(CONNECTIONS - 1, thread_name_prefix="query")
        self._writers: list[Batcher[Any, Any, Any]] = []

    def close(self) -> None:
        for writer in self._writers:
            writer.close()
        self._workers.shutdown(wait=False, cancel_futures=True)
        self._database.close()

    def writer(
        self, write: Callable[[journal.Journal, Sequence[Item]], Sequence[Result]]
    ) -> Batcher[journal.Journal, Item, Result]:
        """A queue whose waiting items are given to `write` together, in one transaction."""
        writer = Batcher(self._journal, write, can_hang=self._database.is_remote)
        self._writers.append(writer)
        return writer

    def add_run(self, run: RunRecord) -> bool:
        """Return False if the id is in use."""
        try:
            run.number = self._write(lambda connection: _insert_run(connection, run))
        except IntegrityError:
            return False
        return True

    def run(self, run_id: str, *, brief: bool = False) -> RunRecord | None:
        rows = self._read((_BRIEF_RUNS if brief else _WHOLE_RUNS).where(_has_id(run_id)))
        return RunRecord(*rows[0]) if rows else None

    def runs(self, query: RunQuery) -> tuple[list[RunRecord], int | None]:
        """A page of runs, newest first, and the next page's cursor."""
        statement = _BRIEF_RUNS.order_by(runs.c.number.desc())
        for name in ("profile", "status", "task_id"):
            if (value := getattr(query, name)) is not None:
                statement = statement.where(runs.c[name] == value)
        if query.q is not None:
            statement = statement.where(
                _contains(runs.c.id, query.q) | _contains(runs.c.task_id, query.q)
            )
        if query.open is not None:
            statement = statement.where(_IS_OPEN if query.open else ~_IS_OPEN)
        if query.older_than is not None:
            born_by = now() - timedelta(seconds=query.older_than)
            statement = statement.where(runs.c.created_at <= born_by)
        if query.cursor is not None:
            statement = statement.where(runs.c.number < query.cursor)
        rows, cursor = self._page(statement, query.limit, "number")
        return [RunRecord(*row) for row in rows], cursor

    def count_open(self, at_most: int) -> int:
        some = select(runs.c.number).where(_IS_OPEN).limit(at_most).subquery()
        return int(self._read(select(func.count()).select_from(some))[0][0])

    def still_open(self, run_ids: Collection[str]) -> set[str]:
        rows = self._read(select(runs.c.id, runs.c.closed_by).where(runs.c.id.in_(run_ids)))
        return {run_id for run_id, closed_by in rows if closed_by is None}

    def change_run(self, run_id: str, change: Callable[[RunRecord], None]) -> None:
        """Let `change` set the task id, token, decoys and faults of the run, if it exists."""

        def work(connection: Connection) -> None:
            locking = select(*journal.LOCKED_COLUMNS).where(_has_id(run_id)).with_for_update()
            for run in [RunRecord(*row) for row in connection.execute(locking)]:
                change(run)
                values = {name: getattr(run, name) for name in _CHANGEABLE}
                connection.execute(update(runs).where(runs.c.number == run.number), values)

        self._write(work)

    def delete_run(self, run_id: str) -> bool:
        statement = delete(runs).where(_has_id(run_id))
        return self._write(lambda connection: connection.execute(statement).rowcount > 0)

    def events(self, run: RunRecord, query: PageQuery) -> tuple[list[Event], int | None]:
        statement = _EVENTS.where(
            events.c.run_number == run.number, events.c.seq > (query.cursor or 0)
        ).order_by(events.c.seq)
        rows, cursor = self._page(statement, query.limit, "seq")
        return [Event(*row) for row in rows], cursor

    def events_beside(
        self, run: RunRecord, seq: int, count: int, *, later: bool, refused_only: bool
    ) -> list[Event]:
        """Up to `count` events just after or just before event `seq`, oldest first."""
        statement = _EVENTS.where(
            events.c.run_number == run.number, events.c.seq > seq if later else events.c.seq < seq
        ).order_by(events.c.seq if later else events.c.seq.desc())
        if refused_only:
            statement = statement.where(events.c.effect.not_in(ACCEPTED_EFFECTS))
        found = [Event(*row) for row in self._read(statement.limit(count))]
        return found if later else found[::-1]

    def body(self, run: RunRecord, seq: int) -> bytes | None:
        rows = self._read(
            select(events.c.body).where(events.c.run_number == run.number, events.c.seq == seq)
        )
        return rows[0][0] if rows else None

    def body_size(self, run: RunRecord, seq: int) -> int | None:
        chosen = (events.c.run_number == run.number) & (events.c.seq == seq)
        rows = self._read(select(events.c.body_size).where(chosen))
        return rows[0][0] if rows else None

    def body_starts(self, run: RunRecord, seqs: Sequence[int], size: int) -> dict[int, bytes]:
        start = func.substr(events.c.body, 1, size, type_=events.c.body.type)
        chosen = (events.c.run_number == run.number) & events.c.seq.in_(seqs)
        return dict(self._read(select(events.c.seq, start).where(chosen)))

    def closings(self, run: RunRecord, size: int) -> list[bytes]:
        """The first `size` bytes of the body of each event that closed the run."""
        start = func.substr(events.c.body, 1, size, type_=events.c.body.type)
        chosen = (events.c.run_number == run.number) & (events.c.effect == "closed")
        return [row[0] for row in self._read(select(start).where(chosen).order_by(events.c.seq))]

    def path(self, run: RunRecord) -> set[tuple[str, Status]]:
        """Each rule that the run's first events used, with the run's status before it."""
        moves = select(events.c.rule, events.c.status_before).distinct()
        first = (events.c.run_number == run.number) & (events.c.seq <= _PATH_EVENTS)
        return {(rule, status) for rule, status in self._read(moves.where(first))}

    def runs_with(
        self, name: Literal["id", "task_id", "token_hash"], values: Collection[str]
    ) -> list[RunRecord]:
        """Up to two runs that have one of these values, which shows whether there is just one."""
        found = _BRIEF_RUNS.where(runs.c[name].in_(journal.possible_ids(values))).limit(2)
        return [RunRecord(*row) for row in self._read(found)] if values else []

    def add_unmatched(self, request: Unmatched, run: RunRecord | None) -> None:
        values = asdict(request) | {"run_number": run and run.number}
        del values["run_id"]

        def work(connection: Connection) -> None:
            added = insert(unmatched).returning(unmatched.c.number)
            number = connection.execute(added, values).scalar_one()
            connection.execute(
                delete(unmatched).where(unmatched.c.number <= number - MAX_UNMATCHED)
            )

        self._write(work)

    def unmatched(
        self, query: PageQuery, run: RunRecord | None = None
    ) -> tuple[list[Unmatched], int | None]:
        """A page of all unmatched requests, or of those meant for `run`, newest first."""
        statement = _UNMATCHED.order_by(unmatched.c.number.desc())
        if run:
            statement = statement.where(unmatched.c.run_number == run.number)
        if query.cursor is not None:
            statement = statement.where(unmatched.c.number < query.cursor)
        rows, cursor = self._page(statement, query.limit, "number")
        return [Unmatched(*row[1:]) for row in rows], cursor

    def count_unmatched(self) -> Counter[int | None]:
        """How many are kept for each run number. None counts those whose run is not known."""
        counts = select(unmatched.c.run_number, func.count()).group_by(unmatched.c.run_number)
        return Counter(dict(self._read(counts)))

    def probe(self) -> None:
        """Add a run and remove it, because a locked or full database would still answer a read."""

        def work(connection: Connection) -> None:
            probe = RunRecord(f"probe {secrets.token_hex(8)}", "", None, "")
            number = _insert_run(connection, probe)
            # The delete cascades, so it tests the events table too.
            connection.execute(delete(runs).where(runs.c.number == number))

        self._write(work)
        for writer in self._writers:  # Callbacks use another connection, which may be frozen.
            writer.ping()

    def _read(self, statement: "Select[*tuple[Any, ...]]") -> Sequence[Any]:
        def work() -> Sequence[Any]:
            with self._database.reading() as connection:
                return connection.execute(statement).all()

        return self._in_time(work)

    def _write(self, write: Callable[[Connection], T]) -> T:
        def work() -> T:
            with self._database.writing() as connection:
                return write(connection)

        return self._in_time(work)

    def _in_time(self, work: Callable[[], T]) -> T:
        future = self._workers.submit(work)
        try:
            return future.result(ANSWER_SECONDS)
        except TimeoutError:
            future.cancel()
            raise StoreUnavailable(f"did not answer in {ANSWER_SECONDS} s") from None
        except IntegrityError:
            raise
        except SQLAlchemyError as error:
            raise failed(error) from None

    def _page(
        self, statement: "Select[*tuple[Any, ...]]", limit: int, key: str
    ) -> tuple[Sequence[Any], int | None]:
        rows = self._read(statement.limit(limit + 1))
        return rows[:limit], getattr(rows[limit - 1], key) if len(rows) > limit else None

    @contextmanager
    def _journal(self) -> Iterator[journal.Journal]:
        with self._database.writing_on_cursor() as cursor:
            yield journal.Journal(cursor, self._statements)


def _has_id(run_id: str) -> ColumnElement[bool]:
    return runs.c.id.in_(journal.possible_ids([run_id]))


def _contains(column: ColumnElement[str], part: str) -> ColumnElement[bool]:
    """Whether the column contains `part` as plain text, in any letter case."""
    if all(each.isascii() or each.lower() == each.upper() for each in part):
        return column.icontains(part, autoescape=True)
    # SQLite knows the letter case of ASCII only, so this slower pattern lists each letter's forms.
    forms = ({each, each.lower(), each.upper(), each.upper().lower()} for each in part)
    return column.regexp_match("".join(f"({'|'.join(map(re.escape, each))})" for each in forms))


def _insert_run(connection: Connection, run: RunRecord) -> int:
    values = {column.name: getattr(run, column.name) for column in _RUN_COLUMNS}
    del values["number"]
    number: int = connection.execute(insert(runs).returning(runs.c.number), values).scalar_one()
    return number
