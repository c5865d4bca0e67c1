"""What a worker does in the database. Each method is one short transaction.

No statement waits for a row that someone else has locked, or reads more as a backlog grows.
"""

import secrets
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Delete,
    Double,
    Integer,
    Update,
    bindparam,
    false,
    func,
    select,
)

from receivers.sender import rows
from receivers.sender.callback import StoredCallback
from receivers.sender.database import OutboxDatabase
from receivers.sender.intake import IntakePlan, Row
from receivers.sender.tables import Now

HISTORY_SECONDS = 30 * 86_400
_PRUNED_AT_ONCE = 5000
# A large body takes several of a destination's places, which bounds a worker's memory.
_BYTES_PER_PLACE = 32 * 1024
_MOST_PLACES = 25


def places(body_size: int) -> int:
    return min(1 + body_size // _BYTES_PER_PLACE, _MOST_PLACES)


class AttemptResult(NamedTuple):
    """How an attempt ended. After a failure, a `wait` of None makes the callback dead."""

    callback: StoredCallback
    is_delivered: bool
    status: int | None
    text: str
    wait: float | None = None


class Claim(NamedTuple):
    callback: StoredCallback
    places: int
    elapsed: float  # The seconds since its first attempt.
    expires: float  # When its lease ends, by `time.monotonic`.


class Taken(NamedTuple):
    rows: int
    has_more: bool
    dead: Sequence[StoredCallback] = ()


class Queue:
    def __init__(self, database: OutboxDatabase) -> None:
        self._database, self._tables = database, database.tables
        self._rows = rows.RowStore(database)
        self._taken_up_to: int | None = None  # How far this pass over the intake has come.

    # Taking in.

    def take_in(self) -> Taken:
        """Take in one page of rows."""
        with self._database.transaction(writes=False) as connection:
            has_old_notices, has_rows = connection.execute(self._what_is_new).one()
        # The older notices go first, since the first ending stands.
        if has_old_notices and (moved := self._move_first_format()):
            return Taken(moved, True)
        if not has_rows:
            self._taken_up_to = None
            return Taken(0, False)
        id = self._tables.intake.c.id
        further = [] if self._taken_up_to is None else [id > self._taken_up_to]
        with self._database.transaction() as connection:
            page, has_more = self._rows.intake_page(connection, *further, lock=True)
            taken = self._take(connection, page, has_more) if page else Taken(0, False)
        self._taken_up_to = page[-1].id if has_more else None
        return taken

    def take_in_all(self) -> None:
        while self.take_in().has_more:
            pass

    def repair(self, row: Row) -> StoredCallback:
        with self._database.transaction() as connection:
            plan = IntakePlan(self._rows.known(connection, [row]), rows.now(connection))
            notice = plan.repair(row)
            self._apply(connection, plan)
        return notice

    def _take(self, connection: Connection, page: list[Row], has_more: bool) -> Taken:
        # Someone else has the rows that we skipped. A run's rows must be taken in their order.
        mine = {"ids": self._rows.listed(row.id for row in page)}
        bound = {"last": page[-1].id if has_more else 2**63 - 1}
        waiting = set(map(tuple, connection.execute(self._skipped, mine | bound)))
        known = self._rows.known(connection, page)
        queued = [each for each in known if each.id is not None]
        ours = self._lock(connection, queued)
        locked = {each.id for each in queued if (each.id, each.lease) not in ours}
        plan, taken = IntakePlan(known, rows.now(connection)), []
        for row in page:
            run = (row.task_id, row.caller_run_id)
            if run not in waiting and plan.take(row, locked):
                taken.append(row.id)
            else:
                waiting.add(run)
        self._apply(connection, plan)
        connection.execute(self._erase_intake, {"ids": self._rows.listed(taken)})
        return Taken(len(taken), has_more, [each for each in plan.added if each.state == "dead"])

    def _apply(self, connection: Connection, plan: IntakePlan) -> None:
        if plan.replaced:
            connection.execute(self._erase, {"ids": self._rows.listed(plan.replaced)})
        self._rows.add(connection, plan.added)

    def _move_first_format(self) -> int:
        old = self._tables.first_format
        with self._database.transaction() as connection:
            page = self._rows.first_format.add_columns(old.c.task_id).limit(100)
            found = connection.execute(page.with_for_update(skip_locked=True)).all()
            moved = connection.execute(old.delete().where(old.c.task_id.in_(r[-1] for r in found)))
            if moved.rowcount != len(found):  # Or we would copy that row for ever.
                raise ValueError(f"a task_id in {old.name} is not text")
            self._rows.add(connection, [rows.from_first_format(row[:-1]) for row in found])
        return len(found)

    # Delivering.

    def destinations(self) -> dict[str, float]:
        """Each destination that has a pending callback, and the seconds until its first is due."""
        with self._database.transaction(writes=False) as connection:
            found = connection.execute(self._survey)
            return {row.destination: row.wait for row in found if row.wait is not None}

    def exchange(
        self, outcomes: Sequence[AttemptResult], wanted: Mapping[str, int], lease_seconds: float
    ) -> tuple[list[AttemptResult], list[Claim]]:
        """Record how attempts ended, and fill up to so many places for each destination.

        Returns the outcomes that must wait for someone's lock, and the claims.
        """
        with self._database.transaction() as connection:
            now = rows.now(connection)
            later = self._record(connection, outcomes, now) if outcomes else []
            return later, self._claim(connection, wanted, lease_seconds, now)

    def _record(
        self, connection: Connection, outcomes: Sequence[AttemptResult], now: float
    ) -> list[AttemptResult]:
        ours = self._lock(connection, [outcome.callback for outcome in outcomes])
        delivered, failed, others = [], [], []
        for outcome in outcomes:
            callback, is_delivered, status, text, wait = outcome
            if (callback.id, callback.lease) not in ours:
                others.append(outcome)
            elif is_delivered:
                callback.last_status, callback.last_outcome, callback.ended_at = status, text, now
                delivered.append(callback)
            else:
                failed.append({"row": callback.id, "status": status, "text": text, "wait": wait})
        if delivered:
            connection.execute(self._erase, {"ids": self._ids(delivered)})
            self._rows.add(connection, delivered)
        if failed:
            connection.execute(self._postpone, failed)
        if not others:
            return []
        # If the lease has passed to another worker, or the row was corrected, we change nothing.
        ids = {"ids": self._ids([outcome.callback for outcome in others])}
        leases = set(map(tuple, connection.execute(self._leases, ids)))
        return [each for each in others if (each.callback.id, each.callback.lease) in leases]

    def _claim(
        self, connection: Connection, wanted: Mapping[str, int], lease_seconds: float, now: float
    ) -> list[Claim]:
        chosen = {}
        for destination, room in wanted.items():
            terms = {"destination": destination, "most": room, "now": now}
            for id, size in connection.execute(self._due, terms).all():
                if room > 0:
                    chosen[id] = places(size)
                    room -= chosen[id]
        if not chosen:
            return []
        lease = {"held": secrets.token_hex(8), "now": now, "until": now + lease_seconds}
        expires = time.monotonic() + lease_seconds
        held = connection.execute(self._hold, lease | {"ids": self._rows.listed(chosen)})
        return [
            Claim(each, chosen[each.id], now - (each.first_attempt_at or now), expires)
            for each in starmap(StoredCallback, held.all())
        ]

    def _lock(self, connection: Connection, read: Sequence[StoredCallback]) -> set[tuple[Any, ...]]:
        """Lock the rows that are free, and return the id and the lease of each.

        If a lease is not the one that we read, someone has claimed that row since.
        """
        if not read:
            return set()
        return set(map(tuple, connection.execute(self._leases_locked, {"ids": self._ids(read)})))

    def _ids(self, callbacks: Sequence[StoredCallback]) -> str:
        return self._rows.listed(callback.id for callback in callbacks)

    # Upkeep.

    def tidy(self) -> bool:
        """Remove old history, and make dead what can never be due. True if more is left to remove.

        It also tries each kind of write on no row, so an idle worker notices a missing privilege.
        """
        intake, queue, history, _, old = self._tables
        with self._database.transaction() as connection:
            for table in (intake, old, queue):
                connection.execute(table.update().where(false()).values(url=table.c.url))
                connection.execute(table.delete().where(false()))
            for table in (queue, history):
                nothing = select(table.c.url).where(false())
                connection.execute(table.insert().from_select(["url"], nothing))
            if damaged := list(filter(None, connection.scalars(self._never_due))):
                why = {"due_at": None, "last_outcome": "not sent: due_at was not a time"}
                burial = queue.update().where(self._is_listed).values(why)
                connection.execute(burial, {"ids": self._rows.listed(damaged)})
            is_old = history.c.ended_at < rows.now(connection) - HISTORY_SECONDS
            oldest = select(history.c.id).where(is_old).order_by(history.c.ended_at)
            free = oldest.limit(_PRUNED_AT_ONCE).with_for_update(skip_locked=True)
            expired = connection.scalars(free).all()
            removal = history.delete().where(self._rows.among(history.c.id, "ids"))
            connection.execute(removal, {"ids": self._rows.listed(expired)})
        return len(expired) == _PRUNED_AT_ONCE

    # The statements. Each is built once, when it is first needed.

    @cached_property
    def _what_is_new(self) -> rows.Query:
        old, intake = self._tables.first_format, self._tables.intake
        keys = (select(key).order_by(key).limit(1) for key in (old.c.task_id, intake.c.id))
        return select(*(first.scalar_subquery().is_not(None) for first in keys))

    @cached_property
    def _skipped(self) -> rows.Query:
        row = self._tables.intake.c
        # With `~`, SQLAlchemy 2.0 would write `!= ANY`, which is true of every row.
        is_skipped = (row.id <= bindparam("last")) & self._rows.among(row.id, "ids").is_(False)
        runs = select(row.task_id, func.coalesce(row.caller_run_id, "")).where(is_skipped)
        return runs.order_by(row.id).limit(100 * rows.PAGE)

    @cached_property
    def _erase_intake(self) -> Delete:
        return self._tables.intake.delete().where(self._rows.among(self._tables.intake.c.id, "ids"))

    @cached_property
    def _is_listed(self) -> ColumnElement[bool]:
        return self._rows.among(self._tables.queue.c.id, "ids")

    @cached_property
    def _erase(self) -> Delete:
        return self._tables.queue.delete().where(self._is_listed)

    @cached_property
    def _leases(self) -> rows.Query:
        row = self._tables.queue.c
        return select(row.id, rows.text(row.lease)).where(self._is_listed)

    @cached_property
    def _leases_locked(self) -> rows.Query:
        return self._leases.with_for_update(skip_locked=True)

    @cached_property
    def _hops(self) -> Any:
        """Each destination, found by hopping along the index from one to the next."""
        # With `min` in place of ORDER BY and LIMIT, PostgreSQL may read the whole index.
        row = self._tables.queue.c
        first = select(row.destination).order_by(row.destination).limit(1)
        hops = select(first.scalar_subquery().label("destination")).cte("hops", recursive=True)
        following = first.where(row.destination > hops.c.destination).scalar_subquery()
        return hops.union_all(select(following).where(hops.c.destination.is_not(None)))

    @cached_property
    def _survey(self) -> rows.Query:
        row, hops = self._tables.queue.c, self._hops
        soonest = (
            select(row.due_at - Now())
            .where(row.destination == hops.c.destination, row.due_at <= float(rows.LATEST_TIME))
            .order_by(row.due_at)
            .limit(1)
        )
        return select(hops.c.destination, soonest.scalar_subquery().label("wait"))

    @cached_property
    def _due(self) -> rows.Query:
        row = self._tables.queue.c
        return (
            select(row.id, self._rows.size(row.body))
            .where(row.destination == bindparam("destination"), row.due_at <= bindparam("now"))
            .order_by(row.due_at)
            .limit(bindparam("most", type_=Integer))
            .with_for_update(skip_locked=True)
        )

    @cached_property
    def _hold(self) -> Update:
        queue, now = self._tables.queue, bindparam("now", type_=Double)
        return (
            queue.update()
            .where(self._is_listed)
            .values(
                lease=bindparam("held"),
                due_at=bindparam("until"),
                attempts=rows.attempts(queue.c.attempts) + 1,
                first_attempt_at=func.coalesce(queue.c.first_attempt_at, now),
            )
            .returning(*rows.callback_columns(queue))
        )

    @cached_property
    def _postpone(self) -> Update:
        queue = self._tables.queue
        return (
            queue.update()
            .where(queue.c.id == bindparam("row"))
            .values(
                lease=None,
                last_status=bindparam("status"),
                last_outcome=bindparam("text"),
                due_at=Now() + bindparam("wait", type_=Double),
            )
        )

    @cached_property
    def _never_due(self) -> rows.Query:
        """One row for each destination. NaN, and text on SQLite, are greater than any number."""
        queue, hops = self._tables.queue, self._hops
        latest = (
            select(queue.c.id)
            .where(queue.c.destination == hops.c.destination)
            .where(queue.c.due_at > float(rows.LATEST_TIME))
            .order_by(queue.c.due_at)
            .limit(1)
        )
        return select(latest.with_for_update(skip_locked=True).scalar_subquery()).select_from(hops)
