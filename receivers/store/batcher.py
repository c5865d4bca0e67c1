"""Group commit: one thread writes all waiting work in one transaction, for one fsync."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import Generic, TypeVar

from receivers.protocol.errors import Overloaded, StoreUnavailable

ANSWER_SECONDS = 5  # the longest that a request waits for the database
MAX_WAITING = 512
LINGER_SECONDS = 0.02
ENOUGH = 32  # a batch of this size has spread the commit's cost, so it lingers no longer

Transaction = TypeVar("Transaction")
Item = TypeVar("Item")
Result = TypeVar("Result")


class _Job(Generic[Item, Result]):
    __slots__ = ("deadline", "done", "error", "item", "result")
    result: Result

    def __init__(self, item: Item) -> None:
        self.item = item
        self.error: Exception | None = None
        self.deadline = time.monotonic() + ANSWER_SECONDS
        self.done = threading.Lock()  # a bare lock is the cheapest way to wake one thread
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

    def submit(self, item: Item) -> Result:
        """The item's result, once it is committed."""
        if self._thread is None:
            self._start()
        if self._queue.qsize() >= MAX_WAITING:
            raise Overloaded(f"{MAX_WAITING} writes are waiting")
        job: _Job[Item, Result] = _Job(item)
        self._queue.put(job)
        if not job.done.acquire(timeout=ANSWER_SECONDS):
            raise StoreUnavailable(f"did not answer in {ANSWER_SECONDS} s")
        if job.error:
            raise job.error
        return job.result

    def close(self) -> None:
        if self._thread:
            self._queue.put(None)
            self._thread.join(ANSWER_SECONDS)

    def _start(self) -> None:
        # Not before the first use: a thread does not survive a WSGI server's fork.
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
        now = time.monotonic()
        jobs = [job for job in jobs if job.deadline > now]  # the others were told to try again
        if not jobs:
            return
        written = False
        try:
            with self._transaction() as transaction:
                results = self._write(transaction, [job.item for job in jobs])
                written = True
        except Exception as error:
            # One bad item must not fail its neighbours. But a commit that failed may have
            # happened all the same, and is not ours to repeat.
            if len(jobs) > 1 and not written:
                for job in jobs:
                    self._commit([job])
                return
            for job in jobs:
                job.error = error
        else:
            for job, result in zip(jobs, results, strict=True):
                job.result = result
        for job in jobs:
            job.done.release()
