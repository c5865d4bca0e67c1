"""Keep a problem with a standard stream from changing the exit code, which is the verdict."""

import io
import os
import sys
from typing import Any, TextIO

from receivers.support.outputs import write_all

UNWRITABLE = 74  # EX_IOERR


class _StandardStream(io.FileIO):
    _broken = False

    def write(self, data: Any, /) -> int:
        try:
            if not self._broken:
                write_all(self.fileno(), data)
        except OSError as error:
            self._broken = True
            # A reader may leave early, as `head` does. Click would exit 1, which is a verdict.
            if not isinstance(error, BrokenPipeError) and self.fileno() != 2:
                sys.stderr.write(f"Error: Standard output cannot be written: {error.strerror}.\n")
                raise SystemExit(UNWRITABLE) from None
        return len(data)


def _reopened(descriptor: int, stream: TextIO | None) -> TextIO:
    buffered = io.BufferedWriter(
        _StandardStream(stream.fileno() if stream else descriptor, "w", False)
    )
    # Untrusted text may have characters that the terminal's encoding lacks.
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(buffered, encoding, "backslashreplace", line_buffering=True)


def protect() -> None:
    # After `2>&-`, the next file that we opened would get descriptor 2, and our messages with it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = _reopened(1, sys.stdout), _reopened(2, sys.stderr)
