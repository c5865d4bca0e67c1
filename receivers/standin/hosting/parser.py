"""Where our reading of a request differs from waitress's."""

from collections.abc import Callable
from contextlib import suppress

from waitress.adjustments import Adjustments
from waitress.parser import HTTPRequestParser, ParsingError
from waitress.utilities import Error, RequestEntityTooLarge


class NoRoom(Error):
    """A request's body could not be written to its temporary file."""

    code = 503
    reason = "Service Unavailable"


class Parser(HTTPRequestParser):
    """Ends a request early if its body is over the limit or cannot be kept.

    An oversized request goes to the app without its body. The app checks the run and the token
    first, and journals the 413. Waitress would answer by itself, in plain text.
    """

    def __init__(self, adj: Adjustments, max_body: int, on_early_end: Callable[[], None]) -> None:
        super().__init__(adj)
        self._max_body = max_body
        self._on_early_end = on_early_end

    def parse_header(self, header_plus: bytes) -> None:
        try:
            super().parse_header(header_plus)
        except ValueError:  # Waitress would close the connection with no reply.
            raise ParsingError("its target or Content-Length cannot be read") from None

    def received(self, data: bytes) -> int:
        try:
            consumed = super().received(data)
        except OSError as error:
            self.error = NoRoom(error.strerror or str(error))
            return self._end_early(data)
        size = max(self.content_length, len(self.body_rcv or ()))
        if size > self._max_body or isinstance(self.error, RequestEntityTooLarge):
            self.error = None
            too_large = str(self._max_body + 1)
            self.headers = {**self.headers, "CONTENT_LENGTH": too_large, "CONNECTION": "close"}
            return self._end_early(data)
        if self.completed:
            self.expect_continue = False  # Otherwise waitress asks for a body and waits for it.
        return consumed

    def close(self) -> None:
        with suppress(OSError):  # Closing flushes the file, which fails again on a full disk.
            super().close()

    def _end_early(self, data: bytes) -> int:
        self.close()
        self.body_rcv = None
        self.completed = True
        self.expect_continue = False
        self._on_early_end()
        return len(data)
