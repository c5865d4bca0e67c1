"""Where our connections differ from waitress's."""

import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

from waitress.adjustments import Adjustments
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser, ParsingError
from waitress.task import ErrorTask, WSGITask
from waitress.utilities import RequestEntityTooLarge

from receivers.protocol import jsontext
from receivers.protocol.api import PROBLEM_JSON, Problem
from receivers.protocol.contract import Rejection
from receivers.protocol.settings import DROP_CONNECTION

LINGER_SECONDS = 10


class Parser(HTTPRequestParser):
    """Hands an oversized request to the app at once, without the rest of its body.

    The app then checks the run and the token first, and journals the 413. Waitress would answer
    by itself, in plain text.
    """

    def __init__(self, adj: Adjustments, channel: "Connection") -> None:
        super().__init__(adj)
        self._channel = channel

    def parse_header(self, header_plus: bytes) -> None:
        try:
            super().parse_header(header_plus)
        except ValueError:  # waitress would hang up with no reply
            raise ParsingError("its target or Content-Length cannot be read") from None

    def received(self, data: bytes) -> int:
        consumed = super().received(data)
        size = max(self.content_length, len(self.body_rcv or ()))
        if size > self._channel.max_body or isinstance(self.error, RequestEntityTooLarge):
            self.error = None
            self.completed = True
            too_large = str(self._channel.max_body + 1)
            self.headers = {**self.headers, "CONTENT_LENGTH": too_large, "CONNECTION": "close"}
            self._channel.discard_until = time.monotonic() + LINGER_SECONDS
            consumed = len(data)
        if self.completed:
            self.expect_continue = False  # or waitress would ask for a body and wait for it
        return consumed


class AppTask(WSGITask):
    def get_environment(self) -> dict[str, Any]:
        environ = dict(super().get_environment())
        environ[DROP_CONNECTION] = self._drop
        return environ

    def _drop(self) -> None:
        connection = self.channel.socket
        with suppress(OSError):  # the client may have gone first
            if connection:
                connection.shutdown(socket.SHUT_RDWR)


class BadHttpTask(ErrorTask):
    """Answers a request that never reaches the app with problem details too."""

    request: Any

    def execute(self) -> None:
        error = self.request.error
        cause = error.body.partition('"')[0].strip()  # a quoted header line may hold a token
        detail = f"The request is not valid HTTP: {cause}. Mend the client."
        rejection = Rejection("bad_request", detail, status=error.code)
        body = jsontext.dumps(Problem.of(rejection, "")).encode()
        self.status = f"{error.code} {error.reason}"
        self.response_headers = [("Content-Type", PROBLEM_JSON)]
        self.set_close_on_finish()
        self.content_length = len(body)
        self.write(body)


class Connection(HTTPChannel):
    task_class = AppTask
    error_task_class = BadHttpTask
    discard_until: float | None = None
    _lingering = False

    def __init__(self, *args: Any, max_body: int, **options: Any) -> None:
        self.max_body = max_body
        self.parser_class = partial(Parser, channel=self)  # type: ignore[assignment]
        super().__init__(*args, **options)

    @property
    def in_flight(self) -> bool:
        return bool(self.requests or self.total_outbufs_len or self.request)

    def writable(self) -> bool:
        """Say so only when the loop would really send.

        Waitress says so while a worker is still at the reply. Its loop then spins, and starves
        the workers of the interpreter lock.
        """
        if self.requests and not self.will_close:
            return self.total_outbufs_len >= self.adj.send_bytes
        return super().writable()

    def received(self, data: bytes) -> bool:
        if self.discard_until is None:
            return super().received(data)
        self.will_close = time.monotonic() > self.discard_until
        return True

    def handle_close(self) -> None:
        """After an early 413, keep reading for a while.

        Closing on unread bytes resets the connection, and the client never sees the reply.
        """
        if self.discard_until and not self._lingering and self.socket:
            self._lingering = True
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)
                self.will_close = False
                return
        super().handle_close()
