"""What the connections to SQLite and to PostgreSQL have in common."""

from typing import Any

from sqlalchemy import URL, Engine

from receivers.standin.errors import StoreUnavailable
from receivers.support import databases

ANSWER_SECONDS = 5  # the longest that a request waits for the database
LOCK_SECONDS = 2  # the longest wait for someone else's lock
MIGRATION_LOCK_SECONDS = 60
CONNECTIONS = 5


def failed(error: Exception) -> StoreUnavailable:
    return StoreUnavailable(f"failed ({databases.cause(error)})")


def pooled_engine(url: URL, **options: Any) -> Engine:
    return databases.engine(url, pool_size=CONNECTIONS, max_overflow=1, **options)
