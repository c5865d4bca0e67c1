"""Group commit: one thread writes all waiting work in one transaction, for one fsync."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import Generic, TypeVar

from receivers.standin.errors import Overloaded, StoreUnavailable
from receivers.standin.store.engines import ANSWER_SECONDS

MAX_WAITING = 512

Transaction = TypeVar("Transaction")
Item = TypeVar("Item")
Result = TypeVar("Result")


class _Job(Generic[Item, Result]):
    __slots__ = ("done", "error", "items", "results")
    results: list[Result]

    def __init__(self, items: list[Item]) -> None:
        self.items: list[Item] | None = items  # None once its request has stopped waiting
        self.error: Exception | None = None
        self.done = threading.Lock()  # A bare lock is the cheapest way to wake one thread.
        self.done.acquire()


class Batcher(Generic[Transaction, Item, Result]):
    def __init__(
        self,
        transaction: Callable[[], AbstractContextManager[Transaction]],
        write: Callable[[Transaction, Sequence[Item]], Sequence[Result]],
        *,
        can_hang: bool,
    ) -> None:
        """If a transaction `can_hang`, no caller's thread runs one, since it could not give up."""
        self._transaction = transaction
        self._write = write
        self._queue: SimpleQueue[_Job[Item, Result] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._can_hang = can_hang
        self._committing = threading.Lock()

    @property
    def waiting(self) -> int:
        """How many requests wait for the next transaction."""
        return self._queue.qsize()

    def submit(self, item: Item, seconds: float = ANSWER_SECONDS) -> Result:
        """The item's result, once it is committed."""
        return self._wait_for([item], seconds)[0]

    def ping(self) -> None:
        """Return once the writer has finished a transaction."""
        self._wait_for([], ANSWER_SECONDS)

    def _wait_for(self, items: list[Item], seconds: float) -> list[Result]:
        job: _Job[Item, Result] = _Job(items)
        if not (items and self._commit_at_once(job)):
            self._enqueue(job)
        try:
            if not job.done.acquire(timeout=seconds):
                raise StoreUnavailable(f"did not answer in {ANSWER_SECONDS} s")
            if job.error:
                raise job.error
            return job.results
        finally:
            job.items = job.error = None  # The job may stay queued, but a large body must not.

    def _commit_at_once(self, job: _Job[Item, Result]) -> bool:
        """A lone item is committed by its own thread, which saves two switches between threads."""
        if (
            self._can_hang
            or not self._queue.empty()
            or not self._committing.acquire(blocking=False)
        ):
            return False
        try:
            self._commit([job])
        finally:
            self._committing.release()
        return True

    def _enqueue(self, job: _Job[Item, Result]) -> None:
        if self._thread is None:
            self._start()
        if self.waiting >= MAX_WAITING:
            raise Overloaded(f"{MAX_WAITING} writes are waiting")
        self._queue.put(job)

    def close(self) -> None:
        if self._thread:
            self._queue.put(None)
            self._thread.join(ANSWER_SECONDS)

    def _start(self) -> None:
        # The thread starts at the first use, because it would not survive a WSGI server's fork.
        with self._starting:
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="writer", daemon=True)
                self._thread.start()

    def _work(self) -> None:
        while self._take_batch():
            pass

    def _take_batch(self) -> bool:
        jobs = [self._queue.get()]
        with self._committing:
            jobs += [self._queue.get() for _ in range(self.waiting)]
            self._commit([job for job in jobs if job])
        return None not in jobs

    def _commit(self, jobs: list[_Job[Item, Result]]) -> None:
        waiting = [(job, items) for job in jobs if (items := job.items) is not None]
        if not waiting:
            return
        written = False
        try:
            with self._transaction() as transaction:
                results = iter(self._write(transaction, [i for _, each in waiting for i in each]))
                written = True
        except Exception as error:
            # One bad item must not fail the others, so each is tried alone. But a commit that
            # failed may have happened all the same, and only the sender may repeat it.
            if len(waiting) > 1 and not written:
                del waiting
                for job in jobs:
                    self._commit([job])
                return
            for job, _ in waiting:
                if job.items is not None:  # The error's traceback would keep the items alive.
                    job.error = error
        else:
            for job, items in waiting:
                job.results = [next(results) for _ in items]
        for job, _ in waiting:
            job.done.release()
