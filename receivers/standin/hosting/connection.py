"""One client's connection, where it differs from waitress's: read a request, run it, reply."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from waitress.adjustments import Adjustments
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser, ParsingError
from waitress.task import ErrorTask, WSGITask
from waitress.utilities import Error, RequestEntityTooLarge

from receivers.contract import jsontext
from receivers.contract.refusal import PROBLEM_JSON
from receivers.standin.errors import ErrorReply, Overloaded
from receivers.standin.settings import CLIENT_SOCKET, DROP_CONNECTION

LINGER_SECONDS = 10


class TemporaryDiskFull(Error):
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
            self.error = TemporaryDiskFull(error.strerror or str(error))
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


class AppTask(WSGITask):
    """Passes a request to the app, which may watch its socket or drop it."""

    def get_environment(self) -> dict[str, Any]:
        environ = dict(super().get_environment())
        environ[DROP_CONNECTION] = self._drop
        environ[CLIENT_SOCKET] = self.channel.socket
        return environ

    def _drop(self) -> None:
        connection = self.channel.socket
        with suppress(OSError):  # The client may have left first.
            if connection:
                connection.shutdown(socket.SHUT_RDWR)


class RefusalTask(ErrorTask):
    """Answers a request that never reaches the app, with problem details like any other."""

    request: Any

    def execute(self) -> None:
        error = self.request.error
        reply: ErrorReply
        if isinstance(error, TemporaryDiskFull):
            reply = Overloaded(f"The body could not be written to a temporary file: {error.body}")
        else:
            cause = error.body.partition('"')[0].strip()  # A quoted header may hold a token.
            detail = f"The request is not valid HTTP: {cause}. Correct the client."
            reply = ErrorReply("bad_request", detail, status=error.code)
        body = jsontext.dumps(reply.problem("")).encode()
        self.status = f"{error.code} {error.reason}"
        self.response_headers = [("Content-Type", PROBLEM_JSON), *reply.headers.items()]
        self.set_close_on_finish()
        self.content_length = len(body)
        self.write(body)


class Connection(HTTPChannel):
    task_class = AppTask
    error_task_class = RefusalTask
    _discard_until: float | None = None
    server: Any
    _lingering = False
    _watched = True  # The loop will notice new input.
    _input_waits = False  # Input came before the reply had left, so it has not been read.

    def __init__(self, *args: Any, max_body: int, **options: Any) -> None:
        self.parser_class = partial(  # type: ignore[assignment]
            Parser, max_body=max_body, on_early_end=self._discard_the_rest
        )
        super().__init__(*args, **options)

    @property
    def in_flight(self) -> bool:
        return bool(self.requests or self.total_outbufs_len or self.request)

    def close_if_silent_since(self, cutoff: float) -> None:
        """Drop a client that neither sends nor reads, unless it is waiting for us.

        Waitress closes a connection only once it can write to it, so it would keep a client
        that has stopped reading for ever.
        """
        waits_for_us = self.requests and not self.total_outbufs_len
        if self.last_activity < cutoff and not waits_for_us:
            self.abort()

    def write_soon(self, data: bytes) -> int:
        self.last_activity = time.time()  # The client was not silent while it waited for this.
        written = super().write_soon(data)
        if self.writable():
            self.server.wake()
        return written

    def service(self) -> None:
        """Run a request, and send its reply from this thread.

        Waitress would wake its loop to send the reply, and again to wait for the next request.
        """
        super().service()
        with self.outbuf_lock:
            if self.connected:
                self._flush_exception(self._flush_some, do_close=False)  # type: ignore[attr-defined]
        if not self._watched or self.writable():
            self.server.wake()

    def handle_write(self) -> None:
        with self.outbuf_lock:  # The worker may be sending too.
            super().handle_write()

    def readable(self) -> bool:
        """Keep watching for input during a request, so that its end need not wake the loop."""
        self._watched = False  # First, so that a worker that ends now does not trust the old value.
        if super().readable():
            self._input_waits = False
        self._watched = not self._input_waits
        return self._watched

    def handle_read(self) -> None:
        with self.outbuf_lock:  # A quick client's next request comes while the worker has this.
            self._input_waits = not super().readable()
        if not self._input_waits:
            super().handle_read()

    def abort(self) -> None:
        if self.request:  # An unfinished upload may have a temporary file.
            self.request.close()
        super().handle_close()

    def writable(self) -> bool:
        """True only when the loop would really send something.

        Waitress also returns True while a worker is still writing the reply. Its loop then
        spins, and keeps the interpreter lock from the workers.
        """
        if self.requests and not self.will_close:
            return self.total_outbufs_len >= self.adj.send_bytes
        return super().writable()

    def _discard_the_rest(self) -> None:
        self._discard_until = time.monotonic() + LINGER_SECONDS

    def received(self, data: bytes) -> bool:
        if self._discard_until is None:
            return super().received(data)
        self.will_close = time.monotonic() > self._discard_until
        return True

    def handle_close(self) -> None:
        """After an early refusal, keep reading for a while.

        Closing a socket with unread bytes resets it, and the client never sees the reply.
        """
        if self._discard_until and not self._lingering and self.socket:
            self._lingering = True
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)
                self.will_close = False
                return
        self.abort()
