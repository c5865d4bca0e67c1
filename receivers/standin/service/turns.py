"""Let requests that need much memory run one at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from receivers.standin.errors import Overloaded


class Turns:
    def __init__(self, max_waiting: int, seconds: float, what_happens: str) -> None:
        """`what_happens` completes the error's sentence: "Too many ... at once"."""
        self._line = threading.Semaphore(max_waiting)
        self._lock = threading.Lock()
        self._seconds = seconds
        self._what_happens = what_happens

    @contextmanager
    def turn(self) -> Iterator[None]:
        admitted = False
        if self._line.acquire(blocking=False):
            admitted = self._lock.acquire(timeout=self._seconds)
            self._line.release()
        if not admitted:
            raise Overloaded(f"Too many {self._what_happens} at once")
        try:
            yield
        finally:
            self._lock.release()
