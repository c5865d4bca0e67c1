"""Bring a database to this release's schema at start."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import SQLAlchemyError

from receivers.standin.store.database import Database
from receivers.support.databases import cause
from receivers.support.errors import SetupError
from receivers.support.text import quote

# Oldest first. A test checks this list against alembic/versions. With it, a database that is up
# to date can be opened without importing Alembic, which is a large part of the start-up time.
REVISIONS = ("0001", "0002")

_ALEMBIC = threading.Lock()  # Alembic's context is global to the process.


def migrate(database: Database) -> None:
    with _opening(database):
        if _checked_revision(database) == REVISIONS[-1]:
            return

        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", "receivers:migrations")
        with _ALEMBIC, database.migrating() as connection:
            _revision(connection, database)  # A newer release may have taken the lock first.
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def require(database: Database) -> None:
    """Raise SetupError unless the database is ours. An older schema is left as it is."""
    with _opening(database):
        if _checked_revision(database) is None:
            raise SetupError(f"The receivers have never used the database {database.name}.")


@contextmanager
def _opening(database: Database) -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        raise SetupError(f"Cannot open the database {database.name}: {cause(error)}") from None
    finally:
        database.disconnect()  # A WSGI server may fork next, and must not share connections.


def _checked_revision(database: Database) -> str | None:
    with database.engine.connect() as connection:
        database.check(connection)
        return _revision(connection, database)


def _revision(connection: Connection, database: Database) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision is not None and revision not in REVISIONS:
        raise SetupError(
            f"The database {database.name} is from a newer release or another program (schema "
            f"{quote(revision)}; this release has {REVISIONS[-1]}). Upgrade callback-receivers, "
            "or use another database."
        )
    return revision
