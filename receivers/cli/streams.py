"""Standard output and error that cannot turn one verdict into another."""

import io
import sys
from typing import Any, TextIO

UNWRITABLE = 74  # EX_IOERR


class _Outlet(io.FileIO):
    _lost = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._lost else super().write(data)
        except OSError as error:
            self._lost = True
            # A reader may leave early, as `head` does. Click would exit 1, which is a verdict.
            if isinstance(error, BrokenPipeError) or self.fileno() == 2:
                return len(data)
            sys.stderr.write(f"Error: Standard output cannot be written: {error.strerror}.\n")
            raise SystemExit(UNWRITABLE) from None


def _reopened(stream: TextIO) -> TextIO:
    outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
    # A sender's text may not fit the terminal's codec.
    return io.TextIOWrapper(outlet, stream.encoding, "backslashreplace", line_buffering=True)


def protect() -> None:
    if sys.stdout and sys.stderr:  # None where one was closed before we started
        sys.stdout, sys.stderr = _reopened(sys.stdout), _reopened(sys.stderr)
