"""What the connections to SQLite and to PostgreSQL have in common."""

from typing import Any

from sqlalchemy import URL, Engine, create_engine
from sqlalchemy.exc import ArgumentError

from receivers.standin.errors import StoreUnavailable
from receivers.support.errors import SetupError
from receivers.support.text import printable

ANSWER_SECONDS = 5  # the longest that a request waits for the database
LOCK_SECONDS = 2  # the longest wait for someone else's lock
MIGRATION_LOCK_SECONDS = 60
CONNECTIONS = 5


def cause(error: BaseException) -> str:
    """The first line of the driver's own message, without the statement or its parameters."""
    return printable(str(getattr(error, "orig", None) or error).strip().partition("\n")[0])


def failed(error: Exception) -> StoreUnavailable:
    return StoreUnavailable(f"failed ({cause(error)})")


def wrong_option(why: str) -> SetupError:
    return SetupError(f"An option in the database's URL is wrong: {why}")


def pooled_engine(url: URL, **options: Any) -> Engine:
    try:
        return create_engine(
            url, pool_size=CONNECTIONS, max_overflow=1, hide_parameters=True, **options
        )
    except (ArgumentError, TypeError, ValueError) as error:
        raise wrong_option(cause(error)) from None


def display_name(url: URL) -> str:
    return printable(url.set(query={}).render_as_string(hide_password=True))
