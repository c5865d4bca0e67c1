"""An outbox in its database: what a worker and an operator read and change there."""

import os
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Delete,
    Double,
    Engine,
    Integer,
    MetaData,
    Update,
    bindparam,
    create_engine,
    func,
    inspect,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from receivers.contract.notice import Ending
from receivers.sender import urls
from receivers.sender.health import OVERDUE_SECONDS, Health
from receivers.sender.notifier import storable
from receivers.sender.outbox import TABLE, Enqueued, Outbox, clock
from receivers.support.errors import SetupError
from receivers.support.text import printable, quote

_PAGE = 1000
# With these, a server that has gone away without a word is noticed within 20 s.
_LIBPQ_DEFAULTS = {
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "5"),
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
    "client_encoding": "UTF8",
}
# Each lasts for one transaction, so it is safe behind PgBouncer and on the host's own engine.
_WORKER_SETTINGS = {
    "lock_timeout": "5s",
    "idle_in_transaction_session_timeout": "20s",  # A frozen worker must not keep its row locks.
    "synchronous_commit": "off",  # If a crash undoes a worker's write, a notice is only repeated.
    # A queue's statistics are always out of date, and a plan that trusts them reads the backlog.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "jit": "off",
}
_OVERWRITE_DELETED = "PRAGMA secure_delete = ON"  # Or the token would stay in SQLite's file.
_WORKER_SETUP = {
    "postgresql": "SELECT "
    + ", ".join(f"set_config('{name}', '{to}', true)" for name, to in _WORKER_SETTINGS.items()),
    "sqlite": _OVERWRITE_DELETED,
}


class DatabaseTrouble(SetupError):
    """The outbox's database cannot be reached, or refused a statement."""


class Claimed(NamedTuple):
    """A notice that a worker holds."""

    task_id: str
    destination: str
    url: str
    token: str
    body: str
    lease: str
    attempts: int  # This one included.
    elapsed: float  # The seconds since its first attempt.


class Outcome(NamedTuple):
    notice: Claimed
    error: str | None = None  # None if it was delivered.
    wait: float | None = None  # After an error, None makes the notice dead.


class Listed(NamedTuple):
    """A notice as an operator may see it."""

    task_id: str
    url: str
    created_at: float
    due_at: float | None
    attempts: int
    last_error: str | None


def open_outbox(database: str | URL | Engine, *, schema: str | None = None) -> "Store":
    """Open an outbox that exists already. Raises `SetupError`, whose message is one line."""
    is_ours = not isinstance(database, Engine)
    store = Store(database if isinstance(database, Engine) else _engine(database), schema, is_ours)
    try:
        store.check()
    except SetupError:
        store.close()
        raise
    return store


class Store:
    """Each method is one short transaction, and may raise `DatabaseTrouble`."""

    def __init__(
        self, engine: Engine, schema: str | None = None, owns_engine: bool = False
    ) -> None:
        self.name = _shown(engine.url)
        self._owns_engine = owns_engine
        self._outbox = Outbox(MetaData(schema=schema))
        self._table, self._now = self._outbox.table, clock(engine.dialect.name)
        if engine.dialect.name == "postgresql":  # At a stricter level, workers fail one another.
            engine = engine.execution_options(isolation_level="READ COMMITTED")
        self._engine = engine
        self._prepare()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._owns_engine:
            self._engine.dispose()

    def check(self) -> None:
        with self.transaction() as connection:
            found = inspect(connection)
            if not found.has_table(TABLE, self._table.schema):
                for schema in found.get_schema_names():
                    if found.has_table(TABLE, schema):
                        raise SetupError(
                            f"The database {self.name} has its outbox table in the schema "
                            f"{quote(schema)}. Name it with --schema, or put it on the search_path."
                        )
                raise _no_table(self.name)
            connection.execute(select(self._table).limit(0))
            if connection.dialect.name == "postgresql":
                encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
                if encoding not in ("UTF8", "SQL_ASCII"):
                    raise SetupError(
                        f"The database {self.name} has the encoding {encoding}, which cannot hold "
                        "every receiver's error message. The outbox needs UTF8."
                    )

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except SQLAlchemyError as error:
            # The driver's own first line has neither the statement nor its parameters.
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            raise DatabaseTrouble(printable(f"The database {self.name} failed: {cause}")) from None

    def enqueue(
        self, ending: Ending, *, url: str, token: str, caller_run_id: str | None = None
    ) -> Enqueued:
        """`Outbox.enqueue` in a transaction of its own, for a task that ended long ago."""
        with self.transaction() as connection:
            return self._outbox.enqueue(
                connection, ending, url=url, token=token, caller_run_id=caller_run_id
            )

    # For a worker.

    def destinations(self) -> dict[str, float]:
        """Each destination that has a pending notice, and the seconds until its first is due."""
        with self._working() as connection:
            rows = connection.execute(self._survey)
            return {row.destination: row.wait for row in rows if row.wait is not None}

    def exchange(
        self, outcomes: Iterable[Outcome], wanted: Mapping[str, int], lease_seconds: float
    ) -> list[Claimed]:
        """Record how attempts ended, and take up to so many due notices for each destination."""
        delivered, failed, claimed = defaultdict(list), [], list[Claimed]()
        for notice, error, wait in outcomes:
            if error is None:
                delivered[notice.lease].append(notice.task_id)
            else:
                failed.append(dict(id=notice.task_id, held=notice.lease, why=error, wait=wait))
        terms = {"held": secrets.token_hex(8), "seconds": lease_seconds}
        with self._working() as connection:
            for lease, task_ids in delivered.items():
                connection.execute(self._erase, {"held": lease, "ids": task_ids})
            if failed:
                connection.execute(self._postpone, failed)
            for destination, most in wanted.items():
                rows = connection.execute(self._claim, terms | {"to": destination, "most": most})
                claimed += map(Claimed._make, rows.all())
        return claimed

    @contextmanager
    def _working(self) -> Iterator[Connection]:
        with self.transaction() as connection:
            connection.exec_driver_sql(_WORKER_SETUP[connection.dialect.name])
            yield connection

    def _prepare(self) -> None:
        """Build a worker's statements once. None of them reads more as the backlog grows."""
        table, row, now = self._table, self._table.c, self._now

        # Hop along the index from each destination to the next. With `min` in place of
        # ORDER BY and LIMIT, PostgreSQL may choose to read the whole index.
        first = select(row.destination).order_by(row.destination).limit(1)
        hops = select(first.scalar_subquery().label("destination")).cte("hops", recursive=True)
        following = first.where(row.destination > hops.c.destination).scalar_subquery()
        hops = hops.union_all(select(following).where(hops.c.destination.is_not(None)))
        soonest = (
            select(row.due_at - now)
            .where(row.destination == hops.c.destination, row.due_at.is_not(None))
            .order_by(row.due_at)
            .limit(1)
        )
        self._survey = select(hops.c.destination, soonest.scalar_subquery().label("wait"))

        due = (
            select(row.task_id)
            .where(row.destination == bindparam("to"), row.due_at <= now)
            .order_by(row.due_at)
            .limit(bindparam("most", type_=Integer))
            .with_for_update(skip_locked=True)  # SQLite has one writer, and leaves this out.
            .correlate(None)
        )
        is_chosen: ColumnElement[bool] = row.task_id.in_(due)
        if self._engine.dialect.name == "postgresql":  # It would plan IN as a join with every row.
            is_chosen = row.task_id == func.any(func.array(due.scalar_subquery()))
        self._claim = (
            table.update()
            .where(is_chosen)
            .values(
                lease=bindparam("held"),
                due_at=now + bindparam("seconds", type_=Double),
                attempts=row.attempts + 1,
                first_attempt_at=func.coalesce(row.first_attempt_at, now),
                last_attempt_at=now,
            )
            .returning(*row[Claimed._fields[:-1]], now - row.first_attempt_at)
        )

        # A worker whose lease has passed to another changes nothing.
        still_held = row.lease == bindparam("held")
        self._erase = table.delete().where(still_held, row.task_id.in_(bindparam("ids")))
        self._postpone = (
            table.update()
            .where(still_held, row.task_id == bindparam("id"))
            .values(
                lease=None,
                last_error=bindparam("why"),
                due_at=now + bindparam("wait", type_=Double),
            )
        )

    # For an operator.

    def notices(self) -> Iterator[Listed]:
        """Every undelivered notice. It is read in pages, so a slow reader holds no lock."""
        row = self._table.c
        first = query = select(*row[Listed._fields], row.token).order_by(row.task_id).limit(_PAGE)
        while True:
            with self.transaction() as connection:
                page = connection.execute(query).all()
            if not page:
                return
            for *fields, token in page:
                notice = Listed._make(fields)
                yield notice._replace(url=urls.shown(notice.url, token))
            query = first.where(row.task_id > page[-1].task_id)

    def resend(
        self, task_ids: Collection[str] = (), *, dead: bool = False, host: str | None = None
    ) -> set[str]:
        """Make the notices that meet every given condition due. Returns their task ids."""
        row = self._table.c
        update = self._table.update().values(due_at=self._now, lease=None, first_attempt_at=None)
        with self.transaction() as connection:
            if dead:
                update = update.where(row.due_at.is_(None))
            if host is not None:
                known = connection.scalars(select(row.destination).distinct())
                named = [each for each in known if urls.names(host, each)]
                update = update.where(row.destination.in_(named))
            updates = [update.where(chosen) for chosen in self._chosen(task_ids)] or [update]
            return self._change(connection, updates)

    def drop(self, task_ids: Collection[str]) -> set[str]:
        """Remove these tasks' notices. Returns the ids of the tasks that had one."""
        with self.transaction() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql(_OVERWRITE_DELETED)
            return self._change(connection, map(self._table.delete().where, self._chosen(task_ids)))

    def health(self, overdue_after: float = OVERDUE_SECONDS) -> Health:
        row, now = self._table.c, self._now
        is_pending = row.due_at.is_not(None)
        query = select(
            func.count().filter(is_pending),
            func.count().filter(~is_pending),
            func.count().filter(is_pending, row.created_at <= now - overdue_after),
            func.count().filter(row.lease.is_not(None), row.due_at > now),
            now - func.min(row.created_at).filter(is_pending),
            now - func.min(row.due_at).filter(row.due_at <= now),
            now - func.max(row.last_attempt_at),
        )
        with self.transaction() as connection:
            return Health._make(connection.execute(query).one())

    def _chosen(self, task_ids: Iterable[str]) -> Iterator[ColumnElement[bool]]:
        """One condition for each page of ids, since a statement takes only so many parameters."""
        left = map(storable, task_ids)
        while page := list(islice(left, _PAGE)):
            yield self._table.c.task_id.in_(page)

    def _change(self, connection: Connection, statements: Iterable[Update | Delete]) -> set[str]:
        changes = (each.returning(self._table.c.task_id) for each in statements)
        return {task_id for change in changes for task_id in connection.scalars(change)}


def _engine(address: str | URL) -> Engine:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")  # The address is not shown, as it may hold a password.
    if "@" in (url.host or ""):  # Otherwise a part of the password would be shown as the host.
        raise SetupError("In the database's URL, write each @ of the password as %40.")
    options = {}
    if url.get_backend_name() == "sqlite":
        url = url.set(drivername="sqlite")
        if not Path(url.database or "").is_file():  # To connect would create an empty one.
            raise _no_table(_shown(url), "does not exist, so it ")
    elif url.get_backend_name() in ("postgresql", "postgres"):
        url = url.set(drivername="postgresql+psycopg", query={**_LIBPQ_DEFAULTS, **url.query})
        options = {"prepare_threshold": None}  # PgBouncer may not keep a prepared statement.
    else:
        raise SetupError(
            "The outbox's database must be a URL like postgresql://user@host/name or "
            "sqlite:///platform.db."
        )
    try:
        return create_engine(url, connect_args=options, hide_parameters=True)
    except ImportError:
        raise SetupError(
            "PostgreSQL needs the postgres extra (psycopg 3). Install callback-receivers[postgres]."
        ) from None
    except (ArgumentError, TypeError, ValueError) as error:
        raise SetupError(printable(f"An option in the database's URL is wrong: {error}")) from None


def _shown(url: URL) -> str:
    return printable(url.set(drivername=url.get_backend_name(), query={}).render_as_string())


def _no_table(database: str, why: str = "") -> SetupError:
    return SetupError(
        f"The database {database} {why}has no outbox table ({TABLE}). To create it, call "
        "receivers.sender.Outbox(metadata) in your platform, and then run "
        "metadata.create_all(engine) or an Alembic migration."
    )
