"""Let requests that need much memory run one at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from receivers.standin.errors import Overloaded


class OneAtATime:
    def __init__(self, max_waiting: int, seconds: float, what_happens: str) -> None:
        """`what_happens` completes the error's sentence: "Too many ... at once"."""
        self._queue_places = threading.Semaphore(max_waiting)
        self._lock = threading.Lock()
        self._seconds = seconds
        self._what_happens = what_happens

    @contextmanager
    def admitted(self) -> Iterator[None]:
        has_lock = False
        if self._queue_places.acquire(blocking=False):
            has_lock = self._lock.acquire(timeout=self._seconds)
            self._queue_places.release()
        if not has_lock:
            raise Overloaded(f"Too many {self._what_happens} at once")
        try:
            yield
        finally:
            self._lock.release()
