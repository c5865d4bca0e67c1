"""Remove old closed runs, in transactions short enough that a live server is not held up."""

import time
from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.exc import SQLAlchemyError

from receivers.standin.store import schema
from receivers.standin.store.database import Database, open_database
from receivers.standin.store.engines import failed
from receivers.standin.store.tables import runs

BATCH_RUNS = 500
BATCH_EVENTS = 5000


def prune(address: str, closed_before: datetime, *, dry_run: bool) -> Iterator[tuple[int, int]]:
    """Yields the number of runs and of events in each batch, once it is gone.

    It migrates nothing, because a server of an older release may still be using the database.
    """
    database = open_database(address, as_found=True, read_only=dry_run)
    schema.require(database)
    try:
        for batch in _batches(database, closed_before):
            if not dry_run:
                started = time.monotonic()
                # Always lock in one order, so that two prunes cannot deadlock.
                doomed = select(runs.c.number).where(runs.c.number.in_(batch))
                with database.writing() as connection:
                    connection.execute(doomed.order_by(runs.c.number).with_for_update()).all()
                    connection.execute(delete(runs).where(runs.c.number.in_(batch)))
                time.sleep(time.monotonic() - started)  # Let a live server take SQLite's lock.
            yield len(batch), sum(batch.values())
    except SQLAlchemyError as error:
        raise failed(error) from None
    finally:
        database.close()


def _batches(database: Database, closed_before: datetime) -> Iterator[dict[int, int]]:
    """Run numbers with their event counts. An open run has no closing time, so it never matches."""
    old = select(runs.c.number, runs.c.last_seq).where(runs.c.closed_at < closed_before)
    after = 0
    while True:
        page = old.where(runs.c.number > after).order_by(runs.c.number).limit(BATCH_RUNS)
        with database.reading() as connection:
            rows = connection.execute(page).all()
        batch: dict[int, int] = {}
        for number, events in rows:
            if batch and sum(batch.values()) + events > BATCH_EVENTS:
                break
            batch[number] = events
        if not batch:
            return
        yield batch
        after = max(batch)
