"""Group commit: one thread writes all waiting work in one transaction, for one fsync."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import Generic, TypeVar

from receivers.protocol.errors import Overloaded, StoreUnavailable
from receivers.store.engines import ANSWER_SECONDS

MAX_WAITING = 512
LINGER_SECONDS = 0.02
ENOUGH = 32  # a batch of this size has spread the commit's cost, so it lingers no longer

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
    ) -> None:
        self._transaction = transaction
        self._write = write
        self._queue: SimpleQueue[_Job[Item, Result] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._busy = False
        self._starting = threading.Lock()

    def submit(self, item: Item, seconds: float = ANSWER_SECONDS) -> Result:
        """The item's result, once it is committed."""
        return self._wait_for([item], seconds)[0]

    def ping(self) -> None:
        """Return once the writer has finished a transaction."""
        self._wait_for([], ANSWER_SECONDS)

    def _wait_for(self, items: list[Item], seconds: float) -> list[Result]:
        if self._thread is None:
            self._start()
        if self._queue.qsize() >= MAX_WAITING:
            raise Overloaded(f"{MAX_WAITING} writes are waiting")
        job: _Job[Item, Result] = _Job(items)
        self._queue.put(job)
        try:
            if not job.done.acquire(timeout=seconds):
                raise StoreUnavailable(f"did not answer in {ANSWER_SECONDS} s")
            if job.error:
                raise job.error
            return job.results
        finally:
            job.items = job.error = None  # The job may stay queued, but a large body must not.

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
        if self._busy:
            self._linger()
        jobs += [self._queue.get() for _ in range(self._queue.qsize())]
        self._busy = len(jobs) > 1
        self._commit([job for job in jobs if job])
        return None not in jobs

    def _linger(self) -> None:
        """Under load, let the batch fill while requests keep coming. A lone one never waits."""
        deadline = time.monotonic() + LINGER_SECONDS
        seen = 0
        while seen < (size := 1 + self._queue.qsize()) < ENOUGH and time.monotonic() < deadline:
            seen = size
            time.sleep(0.0005)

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
