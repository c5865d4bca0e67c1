"""Save our standard input once, so that each attempt can read all of it."""

import errno
import math
import os
import select
import stat
import time
from pathlib import Path

from receivers.step.cancellation import TICK_SECONDS, Cancellation

MAX_PIPED_BYTES = 256 * 1024 * 1024
_CHUNK = 1024 * 1024


def save(target: Path, read_pipe: bool, timeout: float | None, cancellation: Cancellation) -> bool:
    """False if the pipe did not end within the timeout."""
    deadline = time.monotonic() + (timeout or math.inf)
    is_file = stat.S_ISREG(os.fstat(0).st_mode)
    with target.open("wb") as copy:
        while (is_file or read_pipe) and not cancellation.by:
            if is_file:
                # The caller shares the file's offset, as in `while read x; do ...; done < list`.
                # pread does not move it.
                data = os.pread(0, _CHUNK, os.lseek(0, 0, os.SEEK_CUR) + copy.tell())
            elif time.monotonic() > deadline:
                return False
            elif copy.tell() > MAX_PIPED_BYTES:
                why = f"standard input is over the limit of {MAX_PIPED_BYTES >> 20} MiB"
                raise OSError(errno.EFBIG, why)
            elif select.select([0], [], [], TICK_SECONDS)[0]:
                data = os.read(0, _CHUNK)
            else:
                continue
            if not data:
                break
            copy.write(data)
    return True


def is_waiting_in_a_pipe() -> bool:
    poll = select.poll()
    poll.register(0, select.POLLIN)
    has_data = any(events & select.POLLIN for _, events in poll.poll(0))
    return has_data and stat.S_ISFIFO(os.fstat(0).st_mode)
