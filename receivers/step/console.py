"""Read our standard input and write our standard error, without ever being stuck on either."""

import errno
import math
import os
import re
import select
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

from receivers.step.cancellation import TICK_SECONDS, Cancellation
from receivers.support.outputs import write_all
from receivers.support.text import printable

# How long we wait for a reader that takes nothing, and for a slow one to catch up.
READER_WAIT_SECONDS = 5
MAX_PIPED_BYTES = 256 * 1024 * 1024
_INPUT_CHUNK, _CHUNK = 1024 * 1024, 16 * 1024
_LAST_BYTES = 64 * 1024  # of each log, which are shown however slow the reader is


class Console:
    """Writes to standard error.

    A write blocks when nobody reads. It must not delay a timeout, a signal or the report, so one
    background thread does all the writing, in order.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._writes = 0
        self._skips_ahead = False
        threading.Thread(target=self._work, daemon=True).start()

    def say(self, line: str) -> None:
        data = f"{printable(line)}\n".encode(sys.stderr.encoding, "backslashreplace")
        self._jobs.put(lambda: self._write(data))

    @contextmanager
    def following(self, out: Path, err: Path, until: re.Pattern[bytes] | None) -> Iterator[None]:
        """Copy both files as they grow, but nothing of `out` from the first match of `until` on."""
        output, errors, complete = out.open("rb"), err.open("rb"), threading.Event()
        self._jobs.put(lambda: self._follow(output, errors, until, complete))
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
            if flushed.wait(READER_WAIT_SECONDS):
                return
            self._skips_ahead = True

    def _work(self) -> None:
        while True:
            job = self._jobs.get()
            with suppress(OSError):  # a reader that has left is no reason to fail the step
                job()

    def _follow(
        self,
        output: BinaryIO,
        errors: BinaryIO,
        until: re.Pattern[bytes] | None,
        complete: threading.Event,
    ) -> None:
        with output, errors:
            last_round = stopped = False
            while not last_round:
                # New errors are shown after all the output that came before them, however far
                # behind we are.
                errors_end = _size(errors)
                last_round = complete.wait(TICK_SECONDS)
                stopped = stopped or self._copy(output, _size(output), until)
                self._copy(errors, _size(errors) if last_round else errors_end)

    def _copy(self, log: BinaryIO, end: int, until: re.Pattern[bytes] | None = None) -> bool:
        """True if it came to a match of `until`."""
        while (left := end - log.tell()) > 0:
            if self._skips_ahead and (skipped := left - _LAST_BYTES) > 0:
                log.seek(skipped, os.SEEK_CUR)
                self._write(b"\n[%d bytes are not shown. The records have them.]\n" % skipped)
            if not (data := log.read(min(left, _CHUNK))):
                break
            if until and (found := until.search(data)):
                self._write(data[: found.start()])
                return True
            self._write(data)
        return False

    def _write(self, data: bytes) -> None:
        write_all(2, data)
        self._writes += 1


def _size(log: BinaryIO) -> int:
    return os.fstat(log.fileno()).st_size


def save_input(
    target: Path, read_pipe: bool, timeout: float | None, cancellation: Cancellation
) -> bool:
    """Save standard input once, for all attempts. False if a pipe did not end in time."""
    deadline = time.monotonic() + (timeout or math.inf)
    with target.open("wb") as copy:
        if stat.S_ISREG(os.fstat(0).st_mode):
            # The caller shares the file's offset, as in `while read x; do ...; done < list`.
            # pread does not move it.
            start = os.lseek(0, 0, os.SEEK_CUR)
            while not cancellation.by and (data := os.pread(0, _INPUT_CHUNK, start + copy.tell())):
                copy.write(data)
            return True
        while read_pipe and not cancellation.by:
            if time.monotonic() > deadline:
                return False
            if copy.tell() > MAX_PIPED_BYTES:
                why = f"standard input is over the limit of {MAX_PIPED_BYTES >> 20} MiB"
                raise OSError(errno.EFBIG, why)
            ready = select.select([0], [], [], TICK_SECONDS)[0]
            if ready and not copy.write(os.read(0, _INPUT_CHUNK)):
                break
    return True


def input_is_waiting_in_a_pipe() -> bool:
    poll = select.poll()
    poll.register(0, select.POLLIN)
    has_data = any(events & select.POLLIN for _, events in poll.poll(0))
    return has_data and stat.S_ISFIFO(os.fstat(0).st_mode)
