"""Read a database's URL, name it without its password, and connect to it with deadlines.

The stand-in, the audit and the outbox all open their databases here.
"""

import re
import threading
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from receivers.support.errors import SetupError
from receivers.support.text import printable

# These parameters of a URL say which database it is, and hold no secret.
_ADDRESS_PARAMETERS = ("host", "hostaddr", "port", "dbname", "service")
# SQLAlchemy ends the user name and the password at the first @ that follows a colon.
_CREDENTIALS = re.compile(r"[^:]*://([^:/]*(:[^@]*)?)@(.*)", re.DOTALL)


def parse(address: str | URL) -> URL:
    """The URL for the driver that we use, whichever driver it names. Raises `SetupError`."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")  # The address is not shown, as it may hold a password.
    if url.get_backend_name() == "sqlite":
        return url.set(drivername="sqlite")
    if isinstance(address, str) and _is_ambiguous(address):
        raise SetupError(
            "In a database's URL, write @ as %40, except for the one @ before the host."
        )
    if url.get_backend_name() not in ("postgresql", "postgres"):
        several = " Name several hosts as postgresql://user@/name?host=one:5432&host=two:5432."
        raise SetupError(
            "The database must be a URL like postgresql://user:password@host/name or "
            f"sqlite:///file.db.{several if ',' in str(address) else ''}"
        )
    query = dict(url.query)
    if "ssl" in query:  # This is asyncpg's name for libpq's sslmode.
        mode = str(query.pop("ssl")).lower()
        query["sslmode"] = {"true": "require", "false": "disable"}.get(mode, mode)
    return url.set(drivername="postgresql+psycopg", query=query)


def _is_ambiguous(address: str) -> bool:
    """Whether an @ could make a part of the password pass for the host, which messages show."""
    if not (found := _CREDENTIALS.match(address)):
        return False
    credentials, password, rest = found.groups()
    return bool((password and "@" in rest) or re.search(r"\?\w+=", credentials))


def name(url: URL) -> str:
    """The database as messages show it, with no password."""
    query = {key: value for key, value in url.query.items() if key in _ADDRESS_PARAMETERS}
    shown = url.set(drivername=url.get_backend_name(), query=query)
    return printable(shown.render_as_string(hide_password=True))


def label(url: URL) -> str:
    """Like `name`, for a metric. It also tells two folders, or two search paths, apart."""
    if url.get_backend_name() == "sqlite":
        return printable(f"sqlite:///{Path(url.database or '').resolve()}")
    search_path = re.search(r"search_path=\S+", str(url.query.get("options", "")))
    return f"{name(url)} {printable(search_path[0])}" if search_path else name(url)


def cause(error: BaseException) -> str:
    """The first line of the driver's own message, without the statement or its parameters."""
    error = getattr(error, "orig", None) or error
    match error.args:
        case [{"M": str(message)}]:  # pg8000 gives every field, and one may quote a row.
            return printable(message)
    return printable(str(error).strip().partition("\n")[0]) or type(error).__name__


def engine(
    url: URL, *, answer_within: float, abandon: threading.Event | None = None, **options: Any
) -> Engine:
    """An engine for a URL from `parse`. `options` are those of `create_engine`.

    A call fails once PostgreSQL has been silent for `answer_within` seconds, or once `abandon` is
    set. On SQLite, `answer_within` is the longest wait for another process's lock.
    """
    is_sqlite = url.get_backend_name() == "sqlite"
    if is_sqlite:
        options["connect_args"] = {"timeout": answer_within, **options.get("connect_args", {})}
    try:
        made = create_engine(url, hide_parameters=True, **options)
        if not is_sqlite:
            from receivers.support.postgresql import connector

            settings = made.dialect.create_connect_args(url)[1]
            event.listen(made, "do_connect", connector(settings, answer_within, abandon))
    except ImportError:
        raise SetupError(
            "PostgreSQL needs psycopg 3, which comes with the extra callback-receivers[postgres]. "
            "In the project's folder, run: pip install '.[postgres]'"
        ) from None
    except (ArgumentError, TypeError, ValueError) as error:
        raise SetupError(f"An option in the database's URL is wrong: {cause(error)}") from None
    return made


def row_security(url: URL) -> str:
    """The value to give PostgreSQL's `row_security`. With `off`, hiding a row is an error.

    Only the URL can say `on`. A server's configuration does not know that we need every row.
    """
    options = str(url.query.get("options", ""))
    says_on = re.search(r"(-c\s*|--)row[_-]security=(on|true|yes|1)\b", options, re.IGNORECASE)
    return "on" if says_on else "off"


ROW_SECURITY_ADVICE = (
    "Use the tables' owner, or a role with BYPASSRLS. If the policies hide no row that is needed, "
    "add ?options=-crow_security%3Don to the URL"
)


def is_standby(connection: Connection) -> bool:
    if connection.dialect.name != "postgresql":
        return False
    return bool(connection.exec_driver_sql("SELECT pg_is_in_recovery()").scalar())


def require_utf8(connection: Connection, database: str) -> None:
    if connection.dialect.name != "postgresql":
        return
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    if encoding != "UTF8":
        raise SetupError(
            f"The database {database} has the encoding {encoding}, which cannot hold every "
            "callback. Create one with: createdb --encoding UTF8 --template template0 NAME"
        )
