"""Let only one step at a time work on a deliverable, or one could pass on the other's file."""

import fcntl
import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from receivers.support.text import quote


class Claimed(Exception):
    def __init__(self, place: Path, same_run: bool) -> None:
        super().__init__(f"another step is working on {quote(str(place), 300)}")
        self.same_run = same_run  # that step will report to the run that we were given


@contextmanager
def claim(place: Path, run_key: str) -> Iterator[int]:
    """Yields the descriptor of a locked file. The system unlocks it if its holders are killed."""
    # The file is not in the workspace, which a command may clean. It is not in $TMPDIR if that can
    # be avoided, since each step may have its own.
    folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    path = Path(folder, f"receivers-{_digest(str(place))}.lock")
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        with os.fdopen(descriptor, "r+b", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.1)  # the holder may have only just locked it, and not yet written
                raise Claimed(place, _reports_to(file.read(200), run_key)) from None
            if os.fstat(descriptor).st_nlink == 0:
                continue  # its last holder removed it after we opened it
            try:
                file.truncate()
                file.write(f"{os.getpid()} {_digest(run_key)}".encode())
                yield descriptor
            finally:
                with suppress(OSError):
                    path.unlink()
            return


def _reports_to(holder: bytes, run_key: str) -> bool:
    with suppress(ValueError, OverflowError, OSError):
        pid, digest = holder.decode().split()
        os.kill(int(pid), 0)  # only the command is left if the holder was killed
        return bool(run_key) and digest == _digest(run_key)
    return False


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
