"""Add a row to the intake with SQLAlchemy, in the host's own transaction."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from sqlalchemy import Connection, MetaData
from sqlalchemy.exc import UnboundExecutionError

from receivers.contract.notice import Ending
from receivers.sender import notifier, tables

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class Outbox:
    """Adds the outbox's tables to the host's own MetaData, for its `create_all` or its Alembic."""

    def __init__(self, metadata: MetaData) -> None:
        self.table = tables.define(metadata).intake

    def enqueue(
        self,
        connection: "Connection | Session",
        ending: Ending,
        *,
        url: str,
        token: str,
        caller_run_id: str | None = None,
    ) -> Literal["not_due", "queued"]:
        """Call this for every task that ends, in the transaction that ends it.

        It reads nothing, never commits and makes no request. It returns `not_due` for a task that
        is done, and otherwise `queued`.
        """
        is_due = notifier.is_due(ending.state)
        self._insert(connection, **vars(ending), url=url, token=token, caller_run_id=caller_run_id)
        return "queued" if is_due else "not_due"

    def enqueue_callback(
        self,
        connection: "Connection | Session",
        task_id: str,
        body: Mapping[str, object] | str,
        *,
        url: str,
        token: str,
        caller_run_id: str | None = None,
    ) -> None:
        """Like `enqueue`, for a business callback such as a result. A `str` is JSON already."""
        text = body if isinstance(body, str) else notifier.encode(body)
        address = {"url": url, "token": token, "caller_run_id": caller_run_id}
        self._insert(connection, task_id=task_id, body=text, **address)

    def _insert(self, given: Any, **values: object) -> None:
        row = {name: _stored(value) for name, value in values.items()}
        # Without `inline`, SQLAlchemy would read the new id back, which needs another privilege.
        self._connection(given).execute(self.table.insert().inline(), row)

    def _connection(self, given: Any) -> Connection:
        if isinstance(given, Connection):
            return given
        if hasattr(given, "run_sync") or not hasattr(given, "get_bind"):
            raise TypeError(
                f"enqueue needs the Connection or Session that ends the task, not "
                f"{type(given).__name__}. With asyncio: await session.run_sync(outbox.enqueue, ...)"
            )
        session: Session = given() if callable(given) else given  # A scoped_session is callable.
        try:
            return session.connection(bind_arguments={"clause": self.table.insert()})
        except UnboundExecutionError:
            return session.connection(bind_arguments={"bind": self._bind_among(session)})

    def _bind_among(self, session: Any) -> object:
        """In a Session with `binds`, the outbox is where the rest of its MetaData is."""
        # The attribute is public from SQLAlchemy 2.1.
        binds = session.binds if hasattr(session, "binds") else session._Session__binds
        beside_us = {
            bind
            for key, bind in binds.items()
            if getattr(getattr(key, "class_", key), "metadata", None) is self.table.metadata
        }
        if len(candidates := beside_us or set(binds.values())) != 1:
            raise TypeError(
                "The Session does not say which database has the outbox. "
                "Add `outbox.table: engine` to its binds."
            )
        return candidates.pop()


class _Secret(str):
    """SQLAlchemy shows a statement's parameters in its log and in its errors, with `repr`."""

    def __repr__(self) -> str:
        return "<hidden>"


def _stored(value: object) -> str | None:
    """A host may hand us a UUID as an id, or an exception as a summary, which may quote a token."""
    if value is None:
        return None
    # For a member of a str Enum, `str.__str__` gives its value.
    return _Secret(notifier.storable(str.__str__(value) if isinstance(value, str) else str(value)))
