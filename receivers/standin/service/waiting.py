"""Requests that hold a thread on purpose: waits for a run to close, and delayed replies."""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from receivers.standin.errors import Overloaded, StoreUnavailable

MAX_HELD = 128
POLL_SECONDS = 0.1
CLIENT_CHECK_SECONDS = 0.5


class ThreadSlot:
    """One request's permission to hold its thread. A batch that is retried may take it twice."""

    def __init__(self, slots: threading.Semaphore) -> None:
        self._slots = slots
        self._state = "free"
        # The writer's thread takes the slot, perhaps after the request has given up and ended.
        self._lock = threading.Lock()

    def take(self) -> bool:
        """False if every slot is in use."""
        with self._lock:
            if self._state == "free" and self._slots.acquire(blocking=False):
                self._state = "taken"
            return self._state == "taken"

    def __enter__(self) -> "ThreadSlot":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._state == "taken":
                self._slots.release()
            self._state = "ended"


class Waits:
    """A callback to this process wakes a wait at once. One poll finds those to other processes."""

    def __init__(self, still_open: Callable[[Collection[str]], set[str]]) -> None:
        self._still_open = still_open
        self._slots = threading.Semaphore(MAX_HELD)
        self._lock = threading.Lock()
        self._pending: dict[threading.Event, str] = {}  # Each wait's event, and its run's id.
        self._polling = False
        self._closing = threading.Event()

    def slot(self) -> ThreadSlot:
        return ThreadSlot(self._slots)

    def delay(self, seconds: float, client_has_left: Callable[[], bool]) -> None:
        _hold(self._closing, seconds, client_has_left)

    def wait(self, run_id: str, seconds: float, client_has_left: Callable[[], bool]) -> None:
        """Return when the run is closed or deleted, the time is up, or either side stops."""
        woken = threading.Event()
        with self.slot() as slot:
            if not slot.take():
                raise Overloaded(f"{MAX_HELD} waits and delays are pending, which is the limit")
            with self._lock:
                self._pending[woken] = run_id
                if not self._polling:
                    self._polling = True
                    threading.Thread(target=self._poll, name="wait-poll", daemon=True).start()
            if not self._closing.is_set():
                _hold(woken, seconds, client_has_left)
            with self._lock:
                del self._pending[woken]

    def wake(self, run_ids: Collection[str]) -> None:
        with self._lock:
            for woken, run_id in self._pending.items():
                if run_id in run_ids:
                    woken.set()

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            for woken in self._pending:
                woken.set()

    def _poll(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                awaited = set(self._pending.values())
                if not awaited or self._closing.is_set():
                    self._polling = False
                    return
            with suppress(StoreUnavailable):  # A wait outlasts a short outage of the database.
                self.wake(awaited - self._still_open(awaited))


def _hold(until: threading.Event, seconds: float, client_has_left: Callable[[], bool]) -> None:
    deadline = time.monotonic() + seconds
    while (remaining := deadline - time.monotonic()) > 0:
        if until.wait(min(remaining, CLIENT_CHECK_SECONDS)) or client_has_left():
            return
