"""A listening socket, its event loop and its worker threads."""

import os
import socket
import threading
import time
from wsgiref.types import WSGIApplication

from receivers.standin.hosting.acceptor import Acceptor
from receivers.standin.hosting.workers import Workers
from receivers.support.errors import SetupError
from receivers.support.text import printable

GRACE_SECONDS = 8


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
            acceptor.turn(1)
        acceptor.turn(0)  # Read what has just arrived.
        acceptor.stop_accepting()
        deadline = time.monotonic() + GRACE_SECONDS
        connections = acceptor.active_channels.values()
        while any(each.in_flight for each in connections) and time.monotonic() < deadline:
            acceptor.turn(0.05)
        acceptor.close_all()
        self._workers.stop(seconds=1)
