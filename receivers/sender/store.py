"""What an operator reads and changes in an outbox."""

from collections.abc import Collection, Iterator
from itertools import starmap
from typing import Any, Literal, Self

from sqlalchemy import URL, ColumnElement, Delete, Engine, Table, Update, false, func, select

from receivers.contract.notice import Ending
from receivers.sender import heartbeat, rows, urls
from receivers.sender.callback import StoredCallback, key
from receivers.sender.database import OutboxDatabase
from receivers.sender.health import OVERDUE_SECONDS, OutboxHealth
from receivers.sender.intake import IntakePlan, Row
from receivers.sender.notifier import storable
from receivers.sender.queue import Queue
from receivers.sender.tables import Now

Condition = ColumnElement[bool]


def open_outbox(database: str | URL | Engine, *, schema: str | None = None) -> "OutboxStore":
    """Open an outbox that exists already. Raises `SetupError`, whose message is one line."""
    store = OutboxStore(OutboxDatabase(database, schema))
    try:
        store.database.verify()
    except BaseException:
        store.close()
        raise
    return store


class OutboxStore:
    """Each method may raise `DatabaseTrouble`. None holds a lock while its caller works."""

    def __init__(self, database: OutboxDatabase) -> None:
        self.database, self._tables = database, database.tables
        self._rows, self._queue = rows.RowStore(database), Queue(database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.disconnect()

    # Reading. Rows that no worker has taken in are shown as a worker would take them.

    def undelivered(self) -> Iterator[StoredCallback]:
        """A callback only moves towards the queue, so reading that last misses none."""
        old, queue = self._tables.first_format, self._tables.queue
        yield from map(rows.from_first_format, self._pages(self._rows.first_format, old.c.task_id))
        replaced = set[int]()
        for plan in self._plans():
            replaced |= plan.replaced
            yield from (each for each in plan.added if each.kind != "done")
        queued = starmap(StoredCallback, self._pages(self._rows.summaries, queue.c.id))
        yield from (each for each in queued if each.id not in replaced)

    def of_task(self, task_id: str) -> list[StoredCallback]:
        """All that the outbox knows of a task, the oldest first."""
        task_id, old = storable(task_id), self._tables.first_format
        with self.database.transaction(writes=False) as connection:
            query = self._rows.first_format.where(old.c.task_id == task_id)
            found = list(map(rows.from_first_format, connection.execute(query)))
        replaced = set[int]()
        for plan in self._plans(self._tables.intake.c.task_id == task_id):
            replaced |= plan.replaced
            found += plan.added
        with self.database.transaction(writes=False) as connection:
            found += (c for c in self._rows.of_task(connection, task_id) if c.id not in replaced)
        return sorted(found, key=lambda callback: callback.created_at)

    def health(self, overdue_after: float = OVERDUE_SECONDS) -> OutboxHealth:
        self.database.verify(is_primary=True)
        intake, queue, _, _, old = self._tables
        is_sent = intake.c.body.is_not(None) | intake.c.state.is_distinct_from("done")

        def count(table: Table, is_pending: Condition, is_dead: Condition) -> rows.Query:
            age = Now() - rows.seconds(table.c.created_at)
            return select(
                func.count().filter(is_pending),
                func.count().filter(is_dead),
                func.count().filter(is_pending, age >= overdue_after),
                func.max(age).filter(is_pending),
            )

        queries = [count(intake, is_sent, false())]
        for table in (old, queue):
            queries.append(count(table, table.c.due_at.is_not(None), table.c.due_at.is_(None)))
        with self.database.transaction(writes=False) as connection:
            counts = [connection.execute(query).one() for query in queries]
        pending, dead, overdue, ages = zip(*counts, strict=True)
        oldest = max((age for age in ages if age is not None), default=None)
        found = OutboxHealth(
            sum(pending), sum(dead), sum(overdue), oldest, heartbeat.read(self.database)
        )
        if found.alive:
            return found
        return found._replace(unrecorded_trouble=heartbeat.unrecorded_trouble(self.database))

    def _plans(self, *conditions: Condition) -> Iterator[IntakePlan]:
        further: list[Condition] = []
        while True:
            with self.database.transaction(writes=False) as connection:
                page, has_more = self._rows.intake_page(connection, *conditions, *further)
                plan = IntakePlan(self._rows.known(connection, page), rows.now(connection))
            for row in page:
                plan.take(row)
            yield plan
            if not has_more:
                return
            further = [self._tables.intake.c.id > page[-1].id]

    def _pages(self, query: rows.Query, order: ColumnElement[Any]) -> Iterator[Any]:
        first = query = query.add_columns(order.label("page_key")).order_by(order).limit(rows.PAGE)
        while True:
            with self.database.transaction(writes=False) as connection:
                page = connection.execute(query).all()
            yield from (row[:-1] for row in page)
            if len(page) < rows.PAGE:
                return
            query = first.where(order > page[-1][-1])

    # Changing. Each takes the intake in first, so that it reaches every callback.

    def resend(
        self, task_ids: Collection[str] = (), *, dead: bool = False, host: str | None = None
    ) -> list[str]:
        """Make the callbacks that meet every given condition due. Returns the task id of each."""
        update = self._tables.queue.update().values(due_at=Now(), lease=None, first_attempt_at=None)
        return self._change(update, task_ids, dead, host)

    def drop(
        self, task_ids: Collection[str] = (), *, dead: bool = False, host: str | None = None
    ) -> list[str]:
        """Like `resend`, but removes the callbacks."""
        return self._change(self._tables.queue.delete(), task_ids, dead, host)

    def repair(
        self, ending: Ending, *, url: str, token: str, caller_run_id: str | None = None
    ) -> Literal["queued", "dead"]:
        """Have a run's notice sent now, even if it is dead or was delivered before.

        The notice keeps the diagnostics of its first ending, if the outbox has one. Give
        `caller_run_id` only if it is the task's one run.
        """
        values = vars(ending) | {"url": url, "token": token, "caller_run_id": caller_run_id}
        texts: dict[str, Any] = {name: storable(text or "") for name, text in values.items()}
        self._queue.take_in_all()
        notice = self._queue.repair(Row(id=0, created_at=rows.LATEST_TIME, **texts))
        return "dead" if notice.state == "dead" else "queued"

    def _change(
        self, change: Update | Delete, task_ids: Collection[str], dead: bool, host: str | None
    ) -> list[str]:
        self._queue.take_in_all()
        row, named = self._tables.queue.c, set(map(storable, task_ids))
        query = select(rows.text(row.task_id), rows.text(row.destination), row.id)
        if dead:
            query, change = query.where(row.due_at.is_(None)), change.where(row.due_at.is_(None))
        if named:
            tasks = self._rows.listed(map(key, named))
            query = query.where(self._rows.among(row.task_key, "tasks")).params(tasks=tasks)
        chosen = [
            id
            for task_id, destination, id in self._pages(query, row.id)
            if (task_id in named or not named) and (host is None or urls.names(host, destination))
        ]
        change = change.where(self._rows.among(row.id, "ids")).returning(rows.text(row.task_id))
        changed: list[str] = []
        for start in range(0, len(chosen), rows.PAGE):
            with self.database.transaction() as connection:
                ids = self._rows.listed(chosen[start : start + rows.PAGE])
                changed += connection.scalars(change, {"ids": ids})
        return changed
