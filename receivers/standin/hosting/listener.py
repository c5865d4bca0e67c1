"""A listening socket and its event loop, which accepts connections and closes silent ones."""

import os
import resource
import socket
import threading
import time
from typing import Any
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.adjustments import Adjustments
from waitress.server import TcpWSGIServer

from receivers.standin.hosting.connection import Connection
from receivers.standin.hosting.workers import Workers
from receivers.support.errors import SetupError
from receivers.support.text import printable

GRACE_SECONDS = 8
MAX_CONNECTIONS = 1000
SPARE_FILES = 64  # file descriptors that are left for the database, templates and large bodies
SILENT_SECONDS = 60
ACCEPT_PAUSE_SECONDS = 0.1


class Listener:
    """Binds its port at once, so that a busy port is reported before anything else is opened."""

    def __init__(self, host: str, port: int) -> None:
        if not 0 <= port <= 65535:  # getaddrinfo would take 65536 as 0.
            raise SetupError(f"The port must be from 0 to 65535, not {port}.")
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, _, _, _, address = min(found)  # Prefer IPv4 if the name has both kinds.
            self._socket = socket.create_server(address[:2], family=family, backlog=1024)
        except (OSError, UnicodeError) as error:
            code = getattr(error, "errno", None) or 0
            why = os.strerror(code) if code > 0 else error
            raise SetupError(
                f"Cannot listen on {printable(host)} port {port}: {why}. "
                "Choose another --host or --port."
            ) from None
        name = f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{self._socket.getsockname()[1]}"
        self._stopping = False
        self._thread: threading.Thread | None = None

    def serve(self, app: WSGIApplication, *, threads: int, max_body: int) -> None:
        """Serve in the background, with at most `threads` requests in the app at a time."""
        self._workers = Workers(threads)
        self._acceptor = Acceptor(app, self._socket, self._workers, max_body)
        self._thread = threading.Thread(target=self._loop, name="http", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Accept no more connections, finish the requests in flight, and end every thread."""
        if self._thread:
            self._stopping = True
            self._acceptor.wake()
            self._thread.join()
        self._socket.close()

    def _loop(self) -> None:
        acceptor = self._acceptor
        while not self._stopping:
            acceptor.poll(1)
        acceptor.poll(0)  # Read what has just arrived.
        acceptor.stop_accepting()
        deadline = time.monotonic() + GRACE_SECONDS
        connections = acceptor.active_channels.values()
        while any(each.in_flight for each in connections) and time.monotonic() < deadline:
            acceptor.poll(0.05)
        acceptor.close_all()
        self._workers.stop(seconds=1)


class Acceptor(TcpWSGIServer):
    """Waitress's server object, with a loop that its owner runs and can stop."""

    active_channels: dict[int, Connection]  # type: ignore[assignment]

    def __init__(
        self, app: WSGIApplication, listening: socket.socket, workers: Workers, max_body: int
    ) -> None:
        self._sockets: dict[int, Any] = {}
        self._max_body = max_body
        self._accept_after = self._sweep_after = 0.0
        self._woken = False
        self._trigger_lock = threading.Lock()
        super().__init__(
            app,
            map=self._sockets,
            _sock=listening,
            bind_socket=False,
            dispatcher=workers,  # type: ignore[arg-type]
            adj=_adjustments(listening, max_body),
            sockinfo=(listening.family, listening.type, listening.proto, listening.getsockname()),
        )

    def poll(self, timeout: float) -> None:
        """Wait for the sockets once, and handle those that are ready."""
        self._woken = False  # Reset before the connections are looked at, so nothing is missed.
        if (now := time.time()) >= self._sweep_after:
            self._sweep_after = now + 1
            for connection in list(self.active_channels.values()):
                connection.close_if_silent_since(now - SILENT_SECONDS)
        # select() cannot watch more than 1,024 descriptors.
        wasyncore.loop(timeout, use_poll=True, map=self._sockets, count=1)

    def pull_trigger(self) -> None:
        """Waitress calls this after every reply. A Connection calls `wake` when it has to."""

    def wake(self) -> None:
        """End the current poll, from any thread. Once is enough for any number of replies."""
        if not self._woken:
            with self._trigger_lock:  # Another thread may be closing the trigger's pipe.
                if self._sockets:
                    self._woken = True
                    super().pull_trigger()

    def stop_accepting(self) -> None:
        wasyncore.dispatcher.close(self)  # Our own close() would close the trigger too.

    def close_all(self) -> None:
        for connection in list(self.active_channels.values()):
            connection.abort()
        with self._trigger_lock:
            wasyncore.close_all(self._sockets)

    def readable(self) -> bool:
        return (
            len(self.active_channels) < _connection_limit()
            and time.monotonic() >= self._accept_after
        )

    def handle_accept(self) -> None:
        try:
            if accepted := self.accept():
                client, address = accepted
                self.set_socket_options(client)
                Connection(self, client, address, self.adj, self._sockets, max_body=self._max_body)
        except OSError:
            # Usually the process is out of file descriptors. The listening socket stays ready,
            # so trying again at once would spin.
            self._accept_after = time.monotonic() + ACCEPT_PAUSE_SECONDS


def _connection_limit() -> int:
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(MAX_CONNECTIONS, max(files - SPARE_FILES, files // 2))


def _adjustments(listening: socket.socket, max_body: int) -> Adjustments:
    adjustments = Adjustments(
        sockets=[listening],
        max_request_header_size=32 * 1024,
        max_request_body_size=8 * max_body,  # This counts chunk framing. Our Parser is exact.
        inbuf_overflow=64 * 1024,  # A larger request body waits in a temporary file.
        # Waitress moves a large reply to a file when it is too late to report a full disk.
        # The app does that itself, before it answers.
        outbuf_overflow=2**62,
        recv_bytes=64 * 1024,
        clear_untrusted_proxy_headers=False,  # Nothing reads them.
        log_socket_errors=False,
        ident="callback-receivers",
    )
    adjustments.send_bytes = 64 * 1024  # A reply's head and body leave in one packet.
    return adjustments
