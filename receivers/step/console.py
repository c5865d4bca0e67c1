"""Write to standard error without waiting for its reader.

A write blocks when nobody reads. It must not delay a timeout, a signal or the report, so one
background thread does all the writing, in order.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

from receivers.step.cancellation import TICK_SECONDS
from receivers.support.outputs import write_all
from receivers.support.text import printable

# How long we wait for a reader that takes nothing, and for a slow one to catch up.
PATIENCE_SECONDS = 5
_CHUNK = 16 * 1024
_LAST_BYTES = 64 * 1024  # of each log, which are shown however slow the reader is


class Console:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._writes = 0
        self._in_a_hurry = False
        threading.Thread(target=self._work, daemon=True).start()

    def say(self, line: str) -> None:
        data = f"{printable(line)}\n".encode(sys.stderr.encoding, "backslashreplace")
        self._jobs.put(lambda: self._write(data))

    @contextmanager
    def following(self, paths: Sequence[Path]) -> Iterator[None]:
        """Copy these files as they grow, up to their size at the end of the block."""
        logs = [path.open("rb") for path in paths]
        complete = threading.Event()
        self._jobs.put(lambda: self._follow(logs, complete))
        try:
            yield
        finally:
            complete.set()

    def flush(self) -> None:
        """Wait until everything is written, or until the reader has stopped reading."""
        flushed = threading.Event()
        self._jobs.put(flushed.set)
        # After `2>&1`, the verdict has to wait for this reader anyway, so giving up gains nothing.
        must_wait = os.path.sameopenfile(1, 2)
        writes = None
        while must_wait or writes != self._writes:
            writes = self._writes
            if flushed.wait(PATIENCE_SECONDS):
                return
            self._in_a_hurry = True

    def _work(self) -> None:
        while True:
            job = self._jobs.get()
            with suppress(OSError):  # a reader that has left is no reason to fail the step
                job()

    def _follow(self, logs: Sequence[BinaryIO], complete: threading.Event) -> None:
        with ExitStack() as stack:
            for log in logs:
                stack.enter_context(log)
            last_round = False
            while not last_round:
                # The last log holds the errors. Its new lines are shown after all the output that
                # came before them, however far behind we are.
                errors_end = _size(logs[-1])
                last_round = complete.wait(TICK_SECONDS)
                for log in logs:
                    self._copy(
                        log, errors_end if log is logs[-1] and not last_round else _size(log)
                    )

    def _copy(self, log: BinaryIO, end: int) -> None:
        while (left := end - log.tell()) > 0:
            if self._in_a_hurry and (skipped := left - _LAST_BYTES) > 0:
                log.seek(skipped, os.SEEK_CUR)
                self._write(b"\n[%d bytes are not shown. The records have them.]\n" % skipped)
            if not (data := log.read(min(left, _CHUNK))):
                return
            self._write(data)

    def _write(self, data: bytes) -> None:
        write_all(2, data)
        self._writes += 1


def _size(log: BinaryIO) -> int:
    return os.fstat(log.fileno()).st_size
