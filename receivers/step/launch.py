"""Run one attempt's command until it ends, times out or is cancelled."""

import os
import select
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from receivers.step.cancellation import TICK_SECONDS, Cancellation
from receivers.step.descendants import Descendants
from receivers.support.outputs import write_all
from receivers.support.processes import GRACE_SECONDS, process_group

# A filter, as in `agent > >(tee log)`, gets this long after the command to pass on its last lines.
_FILTER_SECONDS = 0.2
_LARGEST_PIPE = 1024 * 1024


class Ended(NamedTuple):
    exit_code: int
    timed_out: bool
    unfinished: set[Path]  # deliverables that a process was still writing when we ended it


def launch(
    command: Sequence[str],
    *,
    cwd: Path,
    attempt: int,
    stdin: Path,
    stdout: BinaryIO,
    stderr: BinaryIO,
    deliverables: Sequence[Path],
    locks: Sequence[int],
    timeout: float | None,
    cancellation: Cancellation,
) -> Ended:
    """When this returns, no process of the attempt is left, and its output is in the two files.

    The command inherits `locks`, so they stay locked if we are killed and it is not.
    """
    descendants = Descendants()
    with (
        stdin.open("rb") as prompt,
        _Capture(stdout) as output,
        _Capture(stderr) as errors,
        process_group(
            command,
            cwd=cwd,
            stdin=prompt,
            stdout=output.inlet,
            stderr=errors.inlet,
            pass_fds=locks,
            env=os.environ | {"RECEIVERS_ATTEMPT": str(attempt)},
        ) as process,
    ):
        output.inlet.close()
        errors.inlet.close()

        def has_exited() -> bool:
            descendants.reap(process)
            return process.returncode is not None

        timed_out = not cancellation.wait(timeout, has_exited)
        unfinished: set[Path] = set()
        if has_exited():
            output.wait(_FILTER_SECONDS)
            # As after `generate > out.md &`. To end that process would leave half a file.
            if not cancellation.wait(GRACE_SECONDS, lambda: not descendants.writing(deliverables)):
                unfinished = descendants.writing(deliverables)
        descendants.end(process)
    return Ended(process.returncode, timed_out, unfinished)


class _Capture:
    """Copies a pipe to a file.

    The command must not get the file itself: `> /dev/stdout` would open it again and truncate it.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._outlet, inlet = os.pipe()
        self.inlet = os.fdopen(inlet, "wb")
        self._closing = False
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._copy, daemon=True)

    def __enter__(self) -> "_Capture":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.inlet.close()
        self._closing = True
        self._thread.join()
        if self._error:  # the log is not whole, so it must not be judged
            raise OSError(self._error.errno, self._error.strerror, self._file.name)

    def wait(self, seconds: float) -> None:
        """Wait until every writer has closed the pipe."""
        self._thread.join(seconds)

    def _copy(self) -> None:
        last_read = False
        try:
            # A process that is not ours may keep the pipe open, so its end may never come.
            while not last_read:
                last_read = self._closing
                if select.select([self._outlet], [], [], 0 if last_read else TICK_SECONDS)[0]:
                    if not (data := os.read(self._outlet, _LARGEST_PIPE)):
                        break
                    write_all(self._file.fileno(), data)
        except OSError as error:
            self._error = error
        finally:
            os.close(self._outlet)
