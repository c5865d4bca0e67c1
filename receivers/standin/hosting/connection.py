"""Where our connections differ from waitress's."""

import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

from waitress.channel import HTTPChannel

from receivers.standin.hosting.parser import Parser
from receivers.standin.hosting.tasks import AppTask, RefusalTask

LINGER_SECONDS = 10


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
