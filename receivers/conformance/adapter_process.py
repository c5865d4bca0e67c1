"""Start an adapter, give it its story, and see it to its end."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from typing import IO, NamedTuple

from receivers.conformance.results import HarnessError
from receivers.processes import loopback_unproxied, process_group, wait
from receivers.text import quote

TAIL_BYTES = 64 * 1024


class AdapterExit(NamedTuple):
    code: int | None  # None if it had to be ended
    output: str


def run_adapter(command: Sequence[str], script: bytes, timeout: float) -> AdapterExit:
    tail = bytearray()
    with tempfile.TemporaryFile() as stdin:  # a pipe would block on an adapter that never reads
        stdin.write(script)
        stdin.seek(0)
        try:
            with process_group(
                command,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | loopback_unproxied(os.environ),
            ) as process:
                reader = threading.Thread(
                    target=_keep_tail, args=(process.stdout, tail), daemon=True
                )
                reader.start()
                code = wait(process, timeout)
        except OSError as error:
            raise HarnessError(
                f"Cannot start the adapter {quote(command[0])}: {error.strerror}."
            ) from None
    reader.join(1)  # a daemon that left the group may hold the pipe for ever
    return AdapterExit(code, bytes(tail).decode(errors="replace"))


def _keep_tail(pipe: IO[bytes], tail: bytearray) -> None:
    with pipe:
        while chunk := os.read(pipe.fileno(), TAIL_BYTES):
            tail += chunk
            del tail[:-TAIL_BYTES]
