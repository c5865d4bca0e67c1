"""Run one attempt's command until it ends, times out or is cancelled."""

import os
import signal
import stat
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from receivers.support.processes import catch_ending_signals, process_group

_TICK_SECONDS = 0.05
_ECHO_BYTES = 1024 * 1024


class Cancellation:
    """Notes a signal instead of dying of it, so that the caller can still be told."""

    by: signal.Signals | None = None

    def listen(self) -> None:
        catch_ending_signals(self._note)

    def _note(self, number: int, _: object) -> None:
        self.by = signal.Signals(number)


class Ended(NamedTuple):
    exit_code: int
    timed_out: bool


def launch(
    command: Sequence[str],
    *,
    cwd: Path,
    attempt: int,
    stdout: BinaryIO,
    stderr: BinaryIO,
    echo: Sequence[BinaryIO],
    timeout: float | None,
    cancellation: Cancellation,
) -> Ended:
    """Output goes straight to files, which cannot fill as a pipe does. `echo` follows those."""
    deadline = None if timeout is None else time.monotonic() + timeout
    timed_out = False
    with process_group(
        command,
        cwd=cwd,
        stdin=_fresh_stdin(),
        stdout=stdout,
        stderr=stderr,
        env=os.environ | {"RECEIVERS_ATTEMPT": str(attempt)},
    ) as process:
        while process.poll() is None and not cancellation.by:
            if timed_out := deadline is not None and time.monotonic() > deadline:
                break
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TICK_SECONDS)
            _echo(echo)
    _echo(echo)
    return Ended(process.returncode, timed_out)


def _fresh_stdin() -> int:
    """A file is given whole to each attempt. A pipe or a terminal could serve only the first."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            os.lseek(0, 0, os.SEEK_SET)
            return 0
    return subprocess.DEVNULL


def _echo(logs: Sequence[BinaryIO]) -> None:
    for log in logs:
        with suppress(OSError):  # nobody watching is no reason to fail the step
            os.write(2, log.read(_ECHO_BYTES))
