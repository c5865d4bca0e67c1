"""Run statements within a time limit. No call hangs: it answers, or raises StoreUnavailable."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from sqlalchemy import Connection, Select
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from receivers.standin.errors import StoreUnavailable
from receivers.standin.store.database import Database
from receivers.standin.store.engines import ANSWER_SECONDS, CONNECTIONS, failed

T = TypeVar("T")
AnySelect = Select[*tuple[Any, ...]]


class Executor:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Statements run on these threads, so that a request can give up on a frozen database.
        self._workers = ThreadPoolExecutor(CONNECTIONS - 1, thread_name_prefix="query")

    def close(self) -> None:
        self._workers.shutdown(wait=False, cancel_futures=True)

    def read(self, statement: AnySelect) -> Sequence[Any]:
        def work() -> Sequence[Any]:
            with self._database.reading() as connection:
                return connection.execute(statement).all()

        return self._in_time(work)

    def write(self, write: Callable[[Connection], T]) -> T:
        def work() -> T:
            with self._database.writing() as connection:
                return write(connection)

        return self._in_time(work)

    def _in_time(self, work: Callable[[], T]) -> T:
        future = self._workers.submit(work)
        try:
            return future.result(ANSWER_SECONDS)
        except TimeoutError:
            future.cancel()
            raise StoreUnavailable(f"did not answer in {ANSWER_SECONDS} s") from None
        except IntegrityError:
            raise
        except SQLAlchemyError as error:
            raise failed(error) from None
