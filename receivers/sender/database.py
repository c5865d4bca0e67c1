"""The outbox's database: its tables, and transactions that never wait for ever."""

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, cast

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    MetaData,
    StaticPool,
    Table,
    create_engine,
    func,
    inspect,
    select,
)
from sqlalchemy.schema import CreateIndex, CreateSchema, CreateTable

from receivers.sender import tables
from receivers.support import databases
from receivers.support.errors import SetupError
from receivers.support.text import quote

LOCK_SECONDS = 3  # The longest wait for someone else's lock.
ANSWER_SECONDS = 10  # The longest wait for any statement.

_INIT_LOCK = 0x63E5_0B0C  # An arbitrary key for an advisory lock.
_LOGGING_NAME = "callback_outbox"


class DatabaseTrouble(SetupError):
    """The database cannot be reached, or refused a statement. This may pass by itself."""

    def __init__(self, database: str, cause: str) -> None:
        super().__init__(f"The database {database} failed: {cause}")
        self.cause = cause


class OutboxDatabase:
    """With `is_worker`, a commit does not wait for the disk: to lose one only repeats a request."""

    def __init__(
        self, given: str | URL | Engine, schema: str | None = None, *, is_worker: bool = False
    ) -> None:
        self._engine, self._shares_pool = _engine(given)
        self.url, self.name = self._engine.url, databases.name(self._engine.url)
        self.is_sqlite = self._engine.dialect.name == "sqlite"
        if self.is_sqlite and schema and not isinstance(given, Engine):
            raise SetupError("An SQLite file has no schemas, so leave --schema out.")
        self._file = None if isinstance(given, Engine) or not self.is_sqlite else self.url.database
        self._metadata = MetaData(schema=schema)
        self.tables = tables.define(self._metadata)
        self._make_settings = _settings(self.url, is_worker)
        # SQLite would make our own threads sleep and poll for one another.
        self._sqlite_turn = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        """Close the idle connections. The next transaction opens a new one."""
        if not self._shares_pool:
            with suppress(Exception):
                self._engine.dispose()

    def connect(self) -> Connection:
        return self._engine.connect()

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[Connection]:
        """Raises `DatabaseTrouble` for any failure, since drivers have exceptions of their own."""
        try:
            with ExitStack() as stack:
                if self.is_sqlite:
                    if not self._sqlite_turn.acquire(timeout=ANSWER_SECONDS):
                        raise TimeoutError(f"no answer in {ANSWER_SECONDS} s")
                    stack.callback(self._sqlite_turn.release)
                connection = stack.enter_context(self._engine.begin())
                if self.is_sqlite:
                    _begin_on_sqlite(connection, writes)
                else:
                    connection.exec_driver_sql(self._make_settings)
                yield connection
        except SetupError:
            raise
        except Exception as error:
            # After a switchover, every open connection leads to the node that is now read-only.
            self.disconnect()
            raise DatabaseTrouble(self.name, databases.cause(error)) from None

    def verify(self, *, is_primary: bool = False) -> None:
        """Raise `SetupError` unless this is a whole outbox. It waits for no lock on a table."""
        if self._file is not None and not Path(self._file).is_file():  # To connect would create it.
            raise SetupError(f"The database {self.name} does not exist. {_CREATE_IT}")
        with self.transaction(writes=False) as connection:
            if is_primary and databases.is_standby(connection):
                raise DatabaseTrouble(self.name, "it is a standby. Give the primary's URL.")
            if missing := self._missing(connection):
                self._refuse_another_schema(connection, missing)
                if self.tables.first_format in missing:
                    raise SetupError(f"The database {self.name} has no outbox. {_CREATE_IT}")
                raise SetupError(
                    f"The outbox in {self.name} is in an older format: it has no table "
                    f"{missing[0].name}. Run `receivers outbox init`, which keeps every notice."
                )
            databases.require_utf8(connection, self.name)
            self._refuse_row_security(connection)

    def create(self) -> list[str]:
        """Create the tables that are missing, and return their names."""
        with self.transaction() as connection:
            databases.require_utf8(connection, self.name)
            if not self.is_sqlite:
                connection.execute(select(func.pg_advisory_xact_lock(_INIT_LOCK)))
            missing, schema = self._missing(connection), self._metadata.schema
            self._refuse_another_schema(connection, missing)
            if schema and schema not in inspect(connection).get_schema_names():
                connection.execute(CreateSchema(schema))
            self._metadata.create_all(connection, missing, checkfirst=False)
        return [table.name for table in missing]

    def statements(self) -> Iterator[str]:
        """What `create` does, as SQL that is right for an empty database and for any outbox."""
        schema = self._metadata.schema
        steps: list[Any] = [CreateSchema(schema, if_not_exists=True)] if schema else []
        for table in self.tables:
            steps.append(CreateTable(table, if_not_exists=True))
            indexes = sorted(table.indexes, key=lambda index: str(index.name))
            steps += [CreateIndex(index, if_not_exists=True) for index in indexes]
        return (f"{str(step.compile(self._engine)).strip()};" for step in steps)

    def _missing(self, connection: Connection) -> list[Table]:
        found = inspect(connection)
        return [table for table in self.tables if not found.has_table(table.name, table.schema)]

    def _refuse_another_schema(self, connection: Connection, missing: list[Table]) -> None:
        """A second, empty outbox would look healthy while the host's notices wait in the first."""
        if self._metadata.schema is None and len(missing) == len(self.tables):
            found = inspect(connection)
            for schema in found.get_schema_names():
                if found.has_table(self.tables.first_format.name, schema):
                    raise SetupError(
                        f"The database {self.name} has an outbox in the schema {quote(schema)}. "
                        "Name the schema that you mean with --schema."
                    )

    def _refuse_row_security(self, connection: Connection) -> None:
        if self.is_sqlite or databases.row_security(self.url) == "on":
            return
        for table in self.tables:
            name = connection.dialect.identifier_preparer.format_table(table)
            query = select(func.row_security_active(func.to_regclass(name)))
            if connection.scalar(query):
                raise SetupError(
                    f"In the database {self.name}, row-level security may hide rows of "
                    f"{table.name}. {databases.ROW_SECURITY_ADVICE}."
                )


_CREATE_IT = "Create the outbox with `receivers outbox init`."


def _engine(given: str | URL | Engine) -> tuple[Engine, bool]:
    """An engine of our own, and whether it has to share the host's pool."""
    # At DEBUG, SQLAlchemy logs each row that it reads, and our rows hold tokens.
    logging.getLogger(f"sqlalchemy.engine.Engine.{_LOGGING_NAME}").setLevel(logging.WARNING)
    shares_pool = False
    if isinstance(given, str | URL):
        url = databases.parse(given)
        if url.get_backend_name() == "sqlite":
            made = databases.engine(url, answer_within=LOCK_SECONDS, logging_name=_LOGGING_NAME)
        else:
            hosts = url.query.get("host") or url.host or ""
            if isinstance(hosts, tuple) or "," in hosts:  # Of several, only the primary will do.
                url = url.set(query={"target_session_attrs": "read-write", **url.query})
            made = databases.engine(url, answer_within=ANSWER_SECONDS, logging_name=_LOGGING_NAME)
    elif isinstance(given, Engine) and not given.dialect.is_async:
        if given.dialect.name not in ("postgresql", "sqlite"):
            raise SetupError(f"The outbox needs PostgreSQL or SQLite, not {given.dialect.name}.")
        # Our pool connects as the host's does, and we can empty it without disturbing the host.
        shares_pool = isinstance(given.pool, StaticPool)  # An SQLite database in memory.
        made = create_engine(
            given.url,
            pool=given.pool if shares_pool else given.pool.recreate(),
            execution_options=given.get_execution_options(),
            hide_parameters=True,
            logging_name=_LOGGING_NAME,
        )
    else:
        raise SetupError(
            f"The outbox cannot use this {type(given).__name__}. Give it the database's URL, as in "
            "work(engine.url), or an Engine with a synchronous driver."
        )
    if made.dialect.name == "postgresql":  # At a stricter level, workers would fail one another.
        made.update_execution_options(isolation_level="READ COMMITTED")
    return made, shares_pool


def _settings(url: URL, is_worker: bool) -> str:
    """Each setting lasts for one transaction, so it is safe behind PgBouncer."""
    settings = {
        "lock_timeout": f"{LOCK_SECONDS}s",
        "statement_timeout": f"{ANSWER_SECONDS}s",
        # A frozen worker must not keep its row locks.
        "idle_in_transaction_session_timeout": f"{ANSWER_SECONDS}s",
        "row_security": databases.row_security(url),
        # A queue's statistics are always out of date, and a plan that trusts them reads it all.
        **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"), "off"),
    }
    if is_worker:
        settings["synchronous_commit"] = "off"
    calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
    return f"SELECT {', '.join(calls)}"


def _begin_on_sqlite(connection: Connection, writes: bool) -> None:
    driver = cast(sqlite3.Connection, connection.connection.driver_connection)
    # SQLite stores any bytes as text, and one such row must not make a whole query fail.
    driver.text_factory = lambda data: data.decode(errors="replace")
    if writes:
        driver.execute("PRAGMA secure_delete = ON")  # Or a token would stay in the file.
    if not driver.in_transaction:
        driver.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
