"""Store a notice in the transaction that ends its task, so that a crash cannot separate them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    literal_column,
    select,
)

from receivers.contract.notice import Ending
from receivers.sender import notifier, urls

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

TABLE = "callback_outbox"
Enqueued = Literal["not_due", "queued", "waiting", "dead"]

_CLOCKS = {
    "postgresql": "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS double precision)",
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
}


class Outbox:
    """Adds one table to the host's own MetaData, for its `create_all` or its Alembic."""

    def __init__(self, metadata: MetaData) -> None:
        # This is a stored format. Hosts own the migrations, so a change costs each of them one.
        # Times are seconds since 1970, which no time zone or DateStyle can change.
        self.table = Table(
            TABLE,
            metadata,
            Column("task_id", Text, primary_key=True),
            Column("destination", Text, nullable=False),
            Column("url", Text, nullable=False),
            Column("token", Text, nullable=False),
            Column("body", Text, nullable=False),  # Every attempt sends these same bytes.
            Column("created_at", Double, nullable=False),
            Column("due_at", Double),  # NULL if dead. During an attempt, the end of the lease.
            Column("lease", Text),  # Set while a worker holds the notice.
            Column("attempts", Integer, nullable=False),
            Column("first_attempt_at", Double),
            Column("last_attempt_at", Double),
            Column("last_error", Text),
            Index(f"ix_{TABLE}_due", "destination", "due_at"),
            keep_existing=True,
        )

    def enqueue(
        self,
        connection: "Connection | Session",
        ending: Ending,
        *,
        url: str,
        token: str,
        caller_run_id: str | None = None,
    ) -> Enqueued:
        """Call this for every task that ends, in the transaction that ends it.

        It never commits and makes no request. It returns `not_due` for a task that is done,
        `queued` for a new notice, `waiting` if the task already has one, and `dead` if the task's
        notice, new or old, will not be sent without an operator.
        """
        connection = self._connection(connection)
        if not notifier.is_due(ending):
            return "not_due"
        url, token = (notifier.storable(str(text or "")) for text in (url, token))
        fields = notifier.notice(ending, caller_run_id, token)
        task_id, columns = notifier.storable(str(fields["task_id"])), self.table.c

        # Look first. Under REPEATABLE READ, even ON CONFLICT DO NOTHING fails on a row that a
        # worker has changed since the host's transaction began.
        earlier = select(columns.due_at).where(columns.task_id == task_id)
        if row := connection.execute(earlier).first():
            return "dead" if row.due_at is None else "waiting"

        why, now = urls.why_unsendable(url, token), clock(connection.dialect.name)
        insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert
        statement = insert(self.table).values(
            task_id=task_id,
            destination=urls.destination(url),
            url=_Secret(url),
            token=_Secret(token),
            body=notifier.encode(fields),
            created_at=now,
            due_at=None if why else now,
            attempts=0,
            last_error=why and f"not sent: {why}",
        )
        added = connection.execute(statement.on_conflict_do_nothing().returning(columns.task_id))
        if not added.all():
            return "waiting"
        return "dead" if why else "queued"

    def _connection(self, given: Any) -> Connection:
        if isinstance(given, Connection):
            return given
        if hasattr(given, "run_sync") or not hasattr(given, "get_bind"):
            raise TypeError(
                f"enqueue needs the Connection or Session that ends the task, not "
                f"{type(given).__name__}. With asyncio: await session.run_sync(outbox.enqueue, ...)"
            )
        connection: Connection = given.connection(bind_arguments={"clause": self.table.insert()})
        return connection


def clock(dialect: str) -> ColumnElement[float]:
    """The database's own time, so that the clocks of hosts and workers need not agree."""
    if dialect not in _CLOCKS:
        raise ValueError(f"The outbox needs PostgreSQL or SQLite, and this database is {dialect}.")
    return literal_column(_CLOCKS[dialect], Double)


class _Secret(str):
    """SQLAlchemy shows a statement's parameters in its log and in its errors, with `repr`."""

    def __repr__(self) -> str:
        return "<hidden>"
