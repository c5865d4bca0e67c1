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
        writes = None
        while writes != self._writes:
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
            while not complete.is_set():
                if not sum(self._copy_some(log) for log in logs):
                    complete.wait(TICK_SECONDS)
            for log in logs:  # standard error comes last, since it usually holds the cause
                while self._copy_some(log):
                    pass

    def _copy_some(self, log: BinaryIO) -> int:
        if self._in_a_hurry:
            skipped = os.fstat(log.fileno()).st_size - log.tell() - _LAST_BYTES
            if skipped > 0:
                log.seek(skipped, os.SEEK_CUR)
                self._write(b"\n[%d bytes are not shown. The records have them.]\n" % skipped)
        if data := log.read(_CHUNK):
            self._write(data)
        return len(data)

    def _write(self, data: bytes) -> None:
        write_all(2, data)
        self._writes += 1
