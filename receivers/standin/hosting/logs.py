"""The line for each callback, on standard error."""

import threading
import time
from collections import deque
from contextlib import suppress

FLUSH_SECONDS = 0.05
MAX_BACKLOG = 20_000


class CallbackLog:
    """Writes from a thread of its own, many lines at a time.

    With `logging`, writing a line would take half as long as the rest of the view, and a pipe that
    nobody reads would stop every request. Here, such a pipe only loses the oldest lines.
    """

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=MAX_BACKLOG)
        self._lock = threading.Lock()
        self._writer: threading.Thread | None = None

    def __call__(self, line: str) -> None:
        with self._lock:
            self._lines.append(line)
            if self._writer is None:
                self._writer = threading.Thread(target=self._write, name="log", daemon=True)
                self._writer.start()

    def flush(self) -> None:
        if writer := self._writer:
            writer.join(1)

    def _write(self) -> None:
        while lines := self._take():
            stamp = time.strftime("%Y-%m-%d %H:%M:%S")
            # We avoid sys.stderr, because Python aborts at exit if a stuck thread holds its lock.
            with suppress(OSError), open(2, "w", closefd=False, errors="backslashreplace") as out:
                out.write("".join(f"{stamp} {line}\n" for line in lines))
            time.sleep(FLUSH_SECONDS)

    def _take(self) -> list[str]:
        with self._lock:
            lines = list(self._lines)
            self._lines.clear()
            if not lines:
                self._writer = None
            return lines
