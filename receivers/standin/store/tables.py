"""The current tables. A change here needs a new migration in alembic/versions."""

import json
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    Column,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

from receivers.contract import jsontext
from receivers.control.api import EventWarning, Fault


class UtcTime(TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone, and PostgreSQL answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class JsonText(TypeDecorator[Any]):
    """JSON as ASCII text, since JSONB refuses NUL and unpaired surrogates. Empty is NULL."""

    impl = Text
    cache_ok = True

    def __init__(self, shape: Any, empty: Any) -> None:
        super().__init__()
        self.shape = shape
        self.empty = empty

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return jsontext.dumps(value) if value else None

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return self.empty() if value is None else msgspec.convert(json.loads(value), self.shape)


# SQLite numbers the rows automatically only if the key's type is INTEGER.
Key = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("number", Key, primary_key=True),
    Column("id", Text, nullable=False),
    Column("profile", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("task_id", Text),
    Column("token_hash", Text, nullable=False),
    Column("reason_kinds", JsonText(list[str], list)),
    Column("decoys", JsonText(dict[str, str], dict)),
    Column("faults", JsonText(list[Fault], list)),
    Column("last_seq", BigInteger, nullable=False),
    Column("accepted", BigInteger, nullable=False),
    Column("refused", BigInteger, nullable=False),
    Column("unauthenticated", BigInteger, nullable=False),
    Column("closed_by", Text),
    Column("created_at", UtcTime, nullable=False),
    Column("closed_at", UtcTime),
    # A summary can be megabytes long, so lists read a brief copy. The long one is NULL if equal.
    Column("brief_diagnostics", JsonText(dict[str, Any], dict)),
    Column("long_diagnostics", JsonText(dict[str, Any], dict)),
    Index("runs_by_id", "id", unique=True),
    Index("runs_by_task", "task_id"),
    Index("runs_by_token", "token_hash"),  # For finding the run of an unmatched request.
    Index("runs_by_status", "status", "number"),
    Index(
        "open_runs",
        "number",
        sqlite_where=text("closed_by IS NULL"),
        postgresql_where=text("closed_by IS NULL"),
    ),
    sqlite_autoincrement=True,  # A deleted run's number is never used again.
)

events = Table(
    "events",
    metadata,
    Column("run_number", Key, ForeignKey("runs.number", ondelete="CASCADE"), primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("callback", Text, nullable=False),
    Column("effect", Text, nullable=False),
    Column("http_status", Integer),
    Column("code", Text),
    Column("rule", Text, nullable=False),
    Column("mark", Text, nullable=False),
    Column("detail", Text),
    Column("warnings", JsonText(list[EventWarning], list)),
    Column("fault", JsonText(Fault, type(None))),
    Column("status_before", Text, nullable=False),
    Column("status_after", Text, nullable=False),
    Column("user_agent", Text),
    Column("body_size", BigInteger),
    Column("received_at", UtcTime, nullable=False),
    Column("body", LargeBinary),  # This is last, so that SQLite can read the rest without it.
)

unmatched = Table(
    "unmatched",
    metadata,
    Column("number", Key, primary_key=True),
    Column("method", Text, nullable=False),
    Column("path", Text, nullable=False),
    Column("http_status", Integer, nullable=False),
    Column("code", Text, nullable=False),
    Column("user_agent", Text),
    Column("received_at", UtcTime, nullable=False),
    Column("detail", Text),  # NULL in a row that schema 0001 wrote
    # The run that the request was meant for. It is no foreign key, because the request outlives it.
    Column("run_number", BigInteger),
)
