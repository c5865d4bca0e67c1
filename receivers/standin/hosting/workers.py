"""The threads that run requests. They start when they are needed and end when they are idle."""

import logging
import threading
import time
from collections import deque
from queue import Empty, SimpleQueue

from waitress.channel import HTTPChannel

IDLE_SECONDS = 1

_Inbox = SimpleQueue[HTTPChannel | None]  # None tells the thread to end


class Workers:
    """Takes the place of waitress's task dispatcher, which starts all of its threads at once."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._idle: list[_Inbox] = []
        self._backlog: deque[HTTPChannel] = deque()
        self._stopping = False

    def add_task(self, connection: HTTPChannel) -> None:
        with self._lock:
            if self._idle:
                # Use the thread that worked last, so that spare threads stay idle and end.
                self._idle.pop().put(connection)
                return
            self._backlog.append(connection)
            if len(self._threads) < self._limit:
                self._start_thread()

    def stop(self, seconds: float) -> None:
        """Drop the requests that have not started, and wait this long for the others."""
        with self._lock:
            self._stopping = True
            self._backlog.clear()
            while self._idle:
                self._idle.pop().put(None)
            threads = list(self._threads)
        deadline = time.monotonic() + seconds
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._work, name="request", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The system allows no more threads, so the request waits for one.
            return
        self._threads.add(thread)

    def _work(self) -> None:
        inbox = _Inbox()
        while connection := self._next(inbox):
            try:
                connection.service()
            except Exception:
                logging.getLogger("waitress").exception("A request could not be answered")

    def _next(self, inbox: _Inbox) -> HTTPChannel | None:
        """The next connection to serve, or None if this thread should end."""
        with self._lock:
            if self._backlog:
                return self._backlog.popleft()
            if self._stopping:
                return None
            self._idle.append(inbox)
        try:
            return inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            with self._lock:
                if inbox not in self._idle:  # Work arrived just as the time ran out.
                    return inbox.get()
                self._idle.remove(inbox)
                self._threads.remove(threading.current_thread())
                return None
