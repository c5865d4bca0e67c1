"""Find and end the processes that a command leaves behind, even outside its process group.

On Linux we become a "child subreaper": a process whose parent exits becomes our child, so `setsid`
and a double fork cannot hide it. On other systems this module finds nothing.
"""

import ctypes
import errno
import os
import signal
import stat
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from receivers.support.processes import GRACE_SECONDS

_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 10


class _Process(NamedTuple):
    pid: int
    group: int
    session: int


class Descendants:
    """Create this before the command starts."""

    def __init__(self) -> None:
        # While SIGCHLD is ignored, as our parent may have left it, every exit code reads as 0.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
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
