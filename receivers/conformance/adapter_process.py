"""Start an adapter, give it its story, and see it to its end."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import IO, NamedTuple

from receivers.conformance.results import HarnessError
from receivers.support.processes import loopback_unproxied, process_group
from receivers.support.text import quote

TAIL_BYTES = 64 * 1024


class AdapterExit(NamedTuple):
    code: int | None  # None if it had to be ended
    output: str


class Adapter:
    """The user's command. Several threads may run it at once."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        self.timeout = timeout
        self._command = command
        self._stopped = False

    def stop(self) -> None:
        """Make every `run` end its process group and return."""
        self._stopped = True

    def run(self, script: bytes) -> AdapterExit:
        tail = bytearray()
        # A pipe would block on an adapter that never reads.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(script)
            stdin.seek(0)
            try:
                with process_group(
                    self._command,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env=os.environ | loopback_unproxied(os.environ),
                ) as process:
                    reader = threading.Thread(
                        target=_keep_tail, args=(process.stdout, tail), daemon=True
                    )
                    reader.start()
                    code = self._wait(process)
            except OSError as error:
                raise HarnessError(
                    f"Cannot start the adapter {quote(self._command[0])}: {error.strerror}."
                ) from None
        reader.join(1)  # a daemon that left the group may hold the pipe for ever
        return AdapterExit(code, bytes(tail).decode(errors="replace"))

    def _wait(self, process: subprocess.Popen[bytes]) -> int | None:
        # Popen.wait(timeout) polls ever more slowly, and would add up to 50 ms to each case.
        waiter = threading.Thread(target=process.wait, daemon=True)
        waiter.start()
        deadline = time.monotonic() + self.timeout
        while waiter.is_alive() and not self._stopped and time.monotonic() < deadline:
            waiter.join(0.05)
        return process.returncode


def _keep_tail(pipe: IO[bytes], tail: bytearray) -> None:
    with pipe:
        while chunk := os.read(pipe.fileno(), TAIL_BYTES):
            tail += chunk
            del tail[:-TAIL_BYTES]
