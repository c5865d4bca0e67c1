"""Run one attempt's command until it ends, times out or is cancelled, and end its processes."""

import ctypes
import errno
import os
import select
import signal
import stat
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from receivers.step.cancellation import TICK_SECONDS, Cancellation
from receivers.support.outputs import write_all
from receivers.support.processes import GRACE_SECONDS, process_group

# A filter, as in `agent > >(tee log)`, gets this long after the command to pass on its last lines.
_FILTER_SECONDS = 0.2
_LARGEST_PIPE = 1024 * 1024
_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 10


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
    descendants = _Descendants()
    with (
        stdin.open("rb") as prompt,
        _Capture(stdout) as output,
        _Capture(stderr) as errors,
        process_group(
            command,
            cwd=cwd,
            stdin=prompt,
            stdout=output.write_end,
            stderr=errors.write_end,
            pass_fds=locks,
            env=os.environ | {"RECEIVERS_ATTEMPT": str(attempt)},
        ) as process,
    ):
        output.write_end.close()
        errors.write_end.close()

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
        self._read_end, write_end = os.pipe()
        self.write_end = os.fdopen(write_end, "wb")
        self._closing = False
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._copy, daemon=True)

    def __enter__(self) -> "_Capture":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.write_end.close()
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
                if select.select([self._read_end], [], [], 0 if last_read else TICK_SECONDS)[0]:
                    if not (data := os.read(self._read_end, _LARGEST_PIPE)):
                        break
                    write_all(self._file.fileno(), data)
        except OSError as error:
            self._error = error
        finally:
            os.close(self._read_end)


class _Process(NamedTuple):
    pid: int
    group: int
    session: int


class _Descendants:
    """The processes that a command leaves behind. Create this before the command starts.

    On Linux we become a "child subreaper": a process whose parent exits becomes our child, so
    `setsid` and a double fork cannot hide it. On other systems this class finds nothing.
    """

    def __init__(self) -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # A shell that ran us with `exec` passed on its own children. They are not ours to end.
        # The command starts a session of its own, and no process can join an existing one.
        self._other_sessions = {os.getsid(0)} | {each.session for each in _all_descendants()}

    def reap(self, command: subprocess.Popen[bytes]) -> None:
        """Collect the processes that have exited, since the command may be waiting for that."""
        with suppress(ChildProcessError):
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if exited[0] == command.pid:
                    command.returncode = os.waitstatus_to_exitcode(exited[1])

    def writing(self, files: Sequence[Path]) -> set[Path]:
        """Those of these files that a process still has open for writing."""
        written = set()
        for process in self._running():
            with suppress(OSError):  # it has just exited, or it belongs to another user
                for link in Path(f"/proc/{process.pid}/fd").iterdir():
                    with suppress(OSError):  # it has just been closed
                        if link.lstat().st_mode & stat.S_IWUSR:
                            written.add(link.readlink())
        return {file for file in files if Path(os.path.realpath(file)) in written}

    def end(self, command: subprocess.Popen[bytes]) -> None:
        """Send SIGTERM, and then SIGKILL. Raises `OSError` if a process survives both."""
        started = time.monotonic()
        running = self._running()
        _signal_each(running, signal.SIGTERM)
        while running:
            time.sleep(0.01)
            waited = time.monotonic() - started
            if waited > GRACE_SECONDS + _KILL_SECONDS:
                why = f"its process {running[0].pid} cannot be ended, and could still write"
                raise OSError(errno.EPERM, why)
            if waited > GRACE_SECONDS:
                _signal_each(running, signal.SIGKILL)
            self.reap(command)
            running = self._running()

    def _running(self) -> list[_Process]:
        return [each for each in _all_descendants() if each.session not in self._other_sessions]


def _all_descendants() -> list[_Process]:
    children = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*") if sys.platform == "linux" else ():
        with suppress(OSError, ValueError):  # it has just exited
            # The fields follow the program's name, which is in brackets and may hold any text.
            _, parent, group, session, *_ = (
                (folder / "stat").read_bytes().rpartition(b")")[2].split()
            )
            children[int(parent)].append(_Process(int(folder.name), int(group), int(session)))
    found = children.pop(os.getpid(), [])
    for process in found:  # the list grows as we go
        found += children.pop(process.pid, [])
    return found


def _signal_each(processes: list[_Process], number: int) -> None:
    # A whole group at once, so that a shell gets the signal before it sees its child die of it.
    for group in {process.group for process in processes}:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
