"""Start the user's command with a document on standard input, and keep the end of its output."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO

from receivers.conformance.results import HarnessError
from receivers.support.minted import redact
from receivers.support.processes import loopback_unproxied, process_group
from receivers.support.text import cut, printable_lines, quote

TAIL_BYTES = 64 * 1024
SHOWN_LINES = 15
TICK_SECONDS = 0.1  # How soon a wait notices `Adapter.stop`.


class Tail:
    """Reads a pipe to its end, so that the writer never blocks, and keeps the last bytes."""

    def __init__(self, pipe: IO[bytes] | None, keep: int = TAIL_BYTES) -> None:
        self.data = bytearray()
        self._keep = keep
        self._reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self._reader.start()

    def _read(self, pipe: IO[bytes] | None) -> None:
        if pipe:
            with pipe:
                while chunk := os.read(pipe.fileno(), TAIL_BYTES):
                    self.data += chunk
                    del self.data[: -self._keep]

    def finish(self) -> None:
        self._reader.join(1)  # A daemon that left the process group may hold the pipe for ever.

    def last_lines(self, *secrets: str | None) -> str:
        """The text to show in a report, with these tokens hidden."""
        lines = redact(self.data.decode(errors="replace"), *secrets).rstrip().splitlines()
        return printable_lines("\n".join(cut(line, 400) for line in lines[-SHOWN_LINES:]))


class Started:
    """One start of the command. Its output is complete only after `Adapter.start` has ended."""

    def __init__(
        self, process: subprocess.Popen[bytes], keep: int, on_exit: Callable[[], None]
    ) -> None:
        self.code: int | None = None
        self.started_at = time.monotonic()
        self.exited_at: float | None = None
        self.stdout, self.stderr = Tail(process.stdout, keep), Tail(process.stderr)
        self.exited = threading.Event()

        def reap() -> None:
            # Popen.wait(timeout) polls ever more slowly, and would add up to 50 ms to each case.
            self.code = process.wait()
            self.exited_at = time.monotonic()
            self.exited.set()
            on_exit()

        threading.Thread(target=reap, daemon=True).start()


class Adapter:
    """The user's command. Several threads may start it at once."""

    def __init__(self, command: Sequence[str], timeout: float, noun: str = "adapter") -> None:
        self.timeout = timeout
        self.is_stopped = False
        self._command = command
        self._noun = noun

    def stop(self) -> None:
        """Make every wait end soon, and refuse to start the command again."""
        self.is_stopped = True

    @contextmanager
    def start(
        self,
        document: bytes,
        *,
        stderr: int = subprocess.STDOUT,
        keep: int = TAIL_BYTES,
        on_exit: Callable[[], None] = lambda: None,
    ) -> Iterator[Started]:
        """Whatever the command starts may live until the block ends, and is then ended."""
        if self.is_stopped:
            raise HarnessError("The check was stopped.")
        with ExitStack() as stack:
            with tempfile.TemporaryFile() as stdin:  # A pipe would block if nobody read it.
                stdin.write(document)
                stdin.seek(0)
                environment = os.environ | loopback_unproxied(os.environ)
                pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": stderr}
                try:
                    process = stack.enter_context(
                        process_group(self._command, env=environment, **pipes)
                    )
                except OSError as error:
                    raise HarnessError(
                        f"Cannot start the {self._noun} {quote(self._command[0])}: "
                        f"{error.strerror}."
                    ) from None
            started = Started(process, keep, on_exit)
            yield started
        started.stdout.finish()
        started.stderr.finish()

    def wait(self, started: Started) -> int | None:
        """The exit code, or None if the command outlasts the timeout."""
        deadline = time.monotonic() + self.timeout
        while not started.exited.wait(TICK_SECONDS):
            if self.is_stopped or time.monotonic() > deadline:
                return None
        return started.code
