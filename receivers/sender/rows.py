"""Read and write many rows of the outbox's tables at a time, on either database.

A column is always read as its own type, so a row that was damaged by hand fails no statement.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, reduce
from itertools import accumulate, starmap
from operator import add
from typing import TYPE_CHECKING, Any

import msgspec
from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Connection,
    Double,
    Insert,
    Select,
    Table,
    Text,
    bindparam,
    case,
    cast,
    column,
    func,
    literal_column,
    null,
    select,
)

from receivers.sender import urls
from receivers.sender.callback import StoredCallback, key
from receivers.sender.database import OutboxDatabase
from receivers.sender.intake import Row
from receivers.sender.notifier import HUGE_END, storable
from receivers.sender.tables import Now

if TYPE_CHECKING:
    Query = Select[*tuple[Any, ...]]  # SQLAlchemy 2.0 cannot evaluate this.
else:
    Query = Select

PAGE = 500
_PAGE_BYTES = 2 * 1024 * 1024  # A page has at least one row, whatever its size.
LATEST_TIME = 32_503_680_000  # The year 3000.
_MOST_ATTEMPTS = 1_000_000
_NOW = select(Now())
_EMPTY = literal_column("''", Text)


class RowStore:
    def __init__(self, database: OutboxDatabase) -> None:
        self._is_sqlite, self._tables = database.is_sqlite, database.tables
        self._inserts: dict[Table, Insert] = {}

    # Parts of statements.

    def among(self, numbers: ColumnElement[int], name: str) -> ColumnElement[bool]:
        """Like IN, for a parameter that `listed` made. It is one statement for any length."""
        if self._is_sqlite:
            return numbers.in_(select(column("value")).select_from(func.json_each(bindparam(name))))
        array = cast(bindparam(name, type_=Text), Text).op("::")(literal_column("bigint[]"))
        return numbers == func.any(array)

    def listed(self, numbers: Iterable[object]) -> str:
        inner = ",".join(map(str, numbers))
        return f"[{inner}]" if self._is_sqlite else f"{{{inner}}}"

    def size(self, value: ColumnElement[str]) -> ColumnElement[int]:
        return func.coalesce((func.length if self._is_sqlite else func.octet_length)(value), 0)

    # Reading.

    def intake_page(
        self, connection: Connection, *conditions: ColumnElement[bool], lock: bool = False
    ) -> tuple[list[Row], bool]:
        """The first rows that meet the conditions, and whether there may be more."""
        sizes = self._intake_sizes.where(*conditions)
        if lock:
            sizes = sizes.with_for_update(skip_locked=True)
        if not (found := connection.execute(sizes).all()):
            return [], False
        before = accumulate((size for _, size in found), initial=0)
        ids = [id for (id, _), total in zip(found, before, strict=False) if total < _PAGE_BYTES]
        page = connection.execute(self._intake_rows, {"ids": self.listed(ids)})
        return sorted(map(Row._make, page.all())), len(found) == PAGE or len(ids) < len(found)

    def known(self, connection: Connection, rows: Collection[Row]) -> list[StoredCallback]:
        """The callbacks that these rows could repeat or correct, in `IntakePlan`'s order."""
        tasks = {"tasks": self.listed({key(row.task_id) for row in rows})}
        bodies = {"bodies": self.listed({_body_key(row.body) for row in rows})}
        # The queue is read first, so that a callback that moves to the history is not missed.
        queued = connection.execute(self._known_queued, tasks | bodies).all()
        ended = connection.execute(self._known_ended, tasks).all()
        return [*_oldest_first(ended), *_oldest_first(queued)]

    def of_task(self, connection: Connection, task_id: str) -> list[StoredCallback]:
        queue, history, tasks = self._tables.queue, self._tables.history, key(task_id)
        queued = connection.execute(self.summaries.where(queue.c.task_key == tasks)).all()
        ended = connection.execute(self._ended.where(history.c.task_key == tasks)).all()
        found = [*_oldest_first(ended), *_oldest_first(queued)]
        return [callback for callback in found if callback.task_id == task_id]

    @cached_property
    def summaries(self) -> Query:
        """The queue without its bodies, which may be large."""
        return select(*callback_columns(self._tables.queue, body=_EMPTY))

    @cached_property
    def first_format(self) -> Query:
        """A leased notice's `due_at` is the end of its lease, so it is due again by then."""
        old = self._tables.first_format
        own = {"kind": literal_column("'notice'"), "last_outcome": text(old.c.last_error)}
        return select(*callback_columns(old, **own, lease=null()))

    @cached_property
    def _intake_sizes(self) -> Query:
        row = self._tables.intake.c
        size = reduce(add, map(self.size, row[Row._fields[2:]]))
        return select(row.id, size).order_by(row.id).limit(PAGE)

    @cached_property
    def _intake_rows(self) -> Query:
        row = self._tables.intake.c
        columns: dict[str, ColumnElement[Any]] = {
            name: func.coalesce(text(row[name]), _EMPTY) for name in Row._fields
        }
        columns |= {
            "id": row.id,
            "created_at": func.coalesce(seconds(row.created_at), Now()),
            "summary": func.coalesce(_both_ends(text(row.summary)), _EMPTY),
            "body": text(row.body),
        }
        return select(*columns.values()).where(self.among(row.id, "ids"))

    @cached_property
    def _known_queued(self) -> Query:
        row = self._tables.queue.c
        is_known = self.among(row.task_key, "tasks"), self.among(row.body_key, "bodies")
        return select(*callback_columns(self._tables.queue)).where(*is_known)

    @cached_property
    def _known_ended(self) -> Query:
        row = self._tables.history.c
        return self._ended.where(self.among(row.task_key, "tasks"), row.kind != "business")

    @cached_property
    def _ended(self) -> Query:
        history = self._tables.history
        address = text(history.c.address)
        return select(*callback_columns(history, token=_EMPTY, id=null(), kept_address=address))

    # Writing.

    def add(self, connection: Connection, callbacks: Sequence[StoredCallback]) -> None:
        """Put each callback in the queue or, if it has ended, in the history."""
        queued = [_for_queue(each) for each in callbacks if each.ended_at is None]
        ended = [_for_history(each) for each in callbacks if each.ended_at is not None]
        for table, rows in ((self._tables.queue, queued), (self._tables.history, ended)):
            if rows and self._is_sqlite:
                connection.execute(table.insert(), rows)
            elif rows:  # One parameter is much quicker than a statement for each row.
                document = msgspec.json.encode(rows).decode()
                connection.execute(self._insert_from_json(table), {"rows": document})

    def _insert_from_json(self, table: Table) -> Insert:
        if table not in self._inserts:
            columns = [column(each.name, each.type) for each in table.c if each.name != "id"]
            document = cast(cast(bindparam("rows", type_=Text), Text), JSON)
            records = func.json_to_recordset(document).table_valued(*columns)
            source = select(records.render_derived(with_types=True))
            self._inserts[table] = table.insert().from_select([c.name for c in columns], source)
        return self._inserts[table]


def callback_columns(table: Table, **own: ColumnElement[Any]) -> list[ColumnElement[Any]]:
    """What to select for `StoredCallback(*row)`. A field that the table lacks is None."""

    def read(name: str) -> ColumnElement[Any]:
        if name not in table.c:
            return null()
        if name == "attempts":
            return attempts(table.c[name])
        if name.endswith("_at"):
            return seconds(table.c[name])
        return cast(table.c[name], Text if isinstance(table.c[name].type, Text) else BigInteger)

    names = StoredCallback.__struct_fields__
    return [(own[name] if name in own else read(name)).label(f"its_{name}") for name in names]


def from_first_format(row: Sequence[Any]) -> StoredCallback:
    notice = StoredCallback(*row)
    run = (notice.fields or {}).get("caller_run_id")
    notice.caller_run_id = storable(run) if isinstance(run, str) else None
    return notice


def now(connection: Connection) -> float:
    return float(connection.execute(_NOW).scalar_one())


def seconds(time: ColumnElement[Any]) -> ColumnElement[float]:
    """A time that was damaged by hand reads as 0."""
    is_sane = time.between(literal_column("0"), literal_column(str(LATEST_TIME)))
    return cast(case((is_sane | time.is_(None), time), else_=literal_column("0")), Double)


def attempts(count: ColumnElement[Any]) -> ColumnElement[int]:
    is_sane = count.between(literal_column("0"), literal_column(str(_MOST_ATTEMPTS)))
    return cast(case((is_sane, count), else_=literal_column("0")), BigInteger)


def text(value: ColumnElement[Any]) -> ColumnElement[str]:
    return cast(value, Text)


def _both_ends(summary: ColumnElement[str]) -> ColumnElement[str]:
    """A huge summary is mostly cut anyway, and to read it whole would fill our memory."""
    length = func.length(summary)
    ends = func.substr(summary, 1, HUGE_END).concat(func.substr(summary, length - HUGE_END + 1))
    return case((length > 2 * HUGE_END, ends), else_=summary)


def _oldest_first(rows: Iterable[Sequence[Any]]) -> list[StoredCallback]:
    return sorted(starmap(StoredCallback, rows), key=lambda each: (each.created_at, each.id or 0))


def _body_key(business_body: str | None) -> int:
    return 0 if business_body is None else key(business_body)


def _shared_columns(callback: StoredCallback) -> dict[str, object]:
    return {
        "task_id": callback.task_id,
        "task_key": key(callback.task_id),
        "caller_run_id": callback.caller_run_id,
        "kind": callback.kind,
        "destination": callback.destination,
        "created_at": callback.created_at,
        "attempts": callback.attempts,
        "last_status": callback.last_status,
        "last_outcome": callback.last_outcome,
    }


def _for_queue(callback: StoredCallback) -> dict[str, object]:
    return _shared_columns(callback) | {
        "url": callback.url,
        "token": callback.token,
        "body": callback.body,
        "body_key": _body_key(callback.body if callback.kind == "business" else None),
        "due_at": callback.due_at,
        "first_attempt_at": callback.first_attempt_at,
    }


def _for_history(callback: StoredCallback) -> dict[str, object]:
    """A notice's body is kept for a repair. A business body is not, since it may hold anything."""
    is_notice = callback.kind == "notice"
    return _shared_columns(callback) | {
        "url": urls.shown(callback.url, callback.token),
        "body": urls.without_query(callback.body, callback.url) if is_notice else "",
        "address": callback.address,
        "ended_at": callback.ended_at,
    }
