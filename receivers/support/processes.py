"""Run someone else's command so that nothing it started outlives it."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

GRACE_SECONDS = 2


@contextmanager
def process_group(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start the command in a group of its own, and end the whole group on the way out."""
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        try:
            signal_group(process, signal.SIGTERM)
            deadline = time.monotonic() + GRACE_SECONDS
            # A wrapper shell may die at once, while its child is still cleaning up.
            while time.monotonic() < deadline and (
                process.poll() is None or signal_group(process, 0)
            ):
                time.sleep(0.01)
        finally:
            signal_group(process, signal.SIGKILL)
            process.wait()


def signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
    """Return False if the group is gone. Signal 0 sends nothing, and only asks."""
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        os.killpg(process.pid, number)
        return True
    return False


def catch_ending_signals(handler: Callable[[int, Any], object]) -> None:
    """Call `handler` for each signal that would end this process.

    Ctrl-C does not reach a command in its own process group, so we must survive to end it.
    """
    # If our parent left SIGCHLD ignored, every command's exit code would read as 0.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
        # Under nohup, SIGHUP stays ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def loopback_unproxied(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep a sender's HTTP library from sending our URLs to a proxy."""
    hosts = environ.get("no_proxy") or environ.get("NO_PROXY")
    if hosts != "*":
        hosts = f"{hosts},127.0.0.1" if hosts else "127.0.0.1"
    return {"no_proxy": hosts, "NO_PROXY": hosts}
