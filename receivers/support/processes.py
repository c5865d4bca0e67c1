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
            # Signal 0 only asks. A wrapper shell may die at once, while its child still cleans up.
            while time.monotonic() < deadline and (
                process.poll() is None or signal_group(process, 0)
            ):
                time.sleep(0.01)
        finally:
            signal_group(process, signal.SIGKILL)
            process.wait()


def signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
    """False if the group is gone."""
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(process.pid, number)
        return True
    return False


def catch_ending_signals(handler: Callable[[int, Any], object]) -> None:
    """A terminal's signals do not reach a group of its own, so we must live to end it."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, handler)


def loopback_unproxied(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep a sender's HTTP library from taking our URLs to a proxy."""
    hosts = environ.get("no_proxy") or environ.get("NO_PROXY")
    if hosts != "*":
        hosts = f"{hosts},127.0.0.1" if hosts else "127.0.0.1"
    return {"no_proxy": hosts, "NO_PROXY": hosts}
