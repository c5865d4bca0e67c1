"""The outbox's tables. They are a stored format, and a change costs each host a migration.

Times are seconds since 1970 by the database's clock, which no time zone or DateStyle can change.
"""

from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Identity,
    Index,
    Inspector,
    Integer,
    MetaData,
    Table,
    Text,
    event,
)
from sqlalchemy.exc import CompileError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

_CLOCKS = {
    "postgresql": "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS double precision)",
    "sqlite": "(julianday('now') - 2440587.5) * 86400.0",
}


class Now(ColumnElement[float]):
    """The database's own time, so that the clocks of hosts and workers need not agree."""

    type = Double()
    inherit_cache = True


@compiles(Now)
def _now(_: Now, compiler: SQLCompiler, **__: Any) -> str:
    if (name := compiler.dialect.name) not in _CLOCKS:
        raise CompileError(f"The outbox needs PostgreSQL or SQLite, and this database is {name}.")
    return f"({_CLOCKS[name]})"


class Tables(NamedTuple):
    intake: Table
    queue: Table
    history: Table
    workers: Table
    first_format: Table


def define(metadata: MetaData) -> Tables:
    def table(name: str, *parts: Any, **options: Any) -> Table:
        return Table(name, metadata, *parts, keep_existing=True, **options)

    # The host's whole interface. It has no constraint and no index that a value could break.
    intake = table(
        "callback_intake",
        _id(),
        Column("created_at", Double, server_default=Now()),
        *(Column(name, Text) for name in ("task_id", "state", "url", "token")),
        *(Column(name, Text) for name in ("caller_run_id", "run_id")),
        *(Column(name, Text) for name in ("actor", "event_type", "summary", "runner_status")),
        Column("body", Text),
    )
    # The callbacks that are pending or dead.
    queue = table(
        "callback_queue",
        *_callback_columns(),
        Column("token", Text, nullable=False),
        Column("body_key", BigInteger, nullable=False),  # 0 for a notice.
        Column("due_at", Double),  # NULL if dead. During an attempt, the end of the lease.
        Column("lease", Text),  # Set while a worker holds the callback.
        Column("first_attempt_at", Double),
        Index("ix_callback_queue_task", "task_key"),
        Index("ix_callback_queue_due", "destination", "due_at"),
        sqlite_autoincrement=True,  # Or a new callback could get the id that `drop` has chosen.
    )
    # The callbacks that were delivered, and the runs whose task was done.
    history = table(
        "callback_history",
        *_callback_columns(),
        Column("address", Text, nullable=False),  # A digest of the whole URL and the token.
        Column("ended_at", Double, nullable=False),
        Index("ix_callback_history_task", "task_key"),
        Index("ix_callback_history_ended", "ended_at"),
    )
    workers = table(
        "callback_workers",
        Column("name", Text, primary_key=True),
        Column("seen_at", Double, nullable=False),
        Column("is_working", Boolean, nullable=False),
        Column("last_trouble", Text),
    )
    # Version 0.1 kept its notices here, and a worker moves any that it finds to the queue. If we
    # left this table out, a host's `alembic revision --autogenerate` would drop those notices.
    first_format = table(
        "callback_outbox",
        Column("task_id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("destination", "url", "token", "body")),
        Column("created_at", Double, nullable=False),
        Column("due_at", Double),
        Column("lease", Text),
        Column("attempts", Integer, nullable=False),
        Column("first_attempt_at", Double),
        Column("last_attempt_at", Double),
        Column("last_error", Text),
        Index("ix_callback_outbox_due", "destination", "due_at"),
    )
    return Tables(intake, queue, history, workers, first_format)


def _id() -> Column[int]:
    """An identity, since a role would need a privilege on the sequence of a serial column."""
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), Identity(), primary_key=True)


@event.listens_for(Table, "column_reflect")
def _reflect_identity(inspector: Inspector, table: Table, column: dict[str, Any]) -> None:
    """SQLite numbers rows without an identity. Alembic would try to add one in every migration."""
    is_ours = table.name in ("callback_intake", "callback_queue", "callback_history")
    if is_ours and column["name"] == "id" and inspector.dialect.name == "sqlite":
        column["identity"] = {}


def _callback_columns() -> list[Column[Any]]:
    return [
        _id(),
        Column("task_id", Text, nullable=False),
        # A digest of the task's id, because PostgreSQL cannot index a long text.
        Column("task_key", BigInteger, nullable=False),
        Column("caller_run_id", Text),
        Column("kind", Text, nullable=False),
        Column("destination", Text, nullable=False),
        Column("url", Text, nullable=False),
        Column("body", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("last_status", Integer),
        Column("last_outcome", Text),  # The last reply's first line, or why there was none.
    ]
