"""A listening socket, its event loop and its worker threads."""

import logging
import os
import socket
import threading
import time
from functools import partial
from typing import Any
from wsgiref.types import WSGIApplication

from waitress import wasyncore
from waitress.server import create_server

from receivers.hosting.connection import Connection
from receivers.protocol.contract import SetupError
from receivers.support.text import printable

MAX_CONNECTIONS = 1000
GRACE_SECONDS = 8


class Listener:
    """Binds at once, so that a busy port is known before anything else is opened."""

    _server: Any

    def __init__(self, host: str, port: int) -> None:
        if not 0 <= port <= 65535:  # getaddrinfo would wrap it round
            raise SetupError(f"The port must be from 0 to 65535, not {port}.")
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, _, _, _, address = min(found)  # IPv4, for a name that has both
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
        self._stopping = self._woken = False
        self._thread: threading.Thread | None = None

    def serve(self, app: WSGIApplication, *, threads: int, max_body: int) -> None:
        logging.getLogger("waitress.queue").disabled = True  # a line for each queued request
        self._sockets: dict[int, Any] = {}
        self._server = create_server(
            app,
            map=self._sockets,
            sockets=[self._socket],
            threads=threads,
            connection_limit=MAX_CONNECTIONS,
            asyncore_use_poll=True,  # select() cannot watch that many
            channel_timeout=60,
            cleanup_interval=10,
            max_request_header_size=32 * 1024,
            max_request_body_size=8 * max_body,  # counts chunk framing; Connection is exact
            inbuf_overflow=64 * 1024,  # a larger body waits on disk
            recv_bytes=64 * 1024,
            clear_untrusted_proxy_headers=False,  # nothing reads them
            log_socket_errors=False,
            ident="callback-receivers",
        )
        self._server.adj.send_bytes = 64 * 1024  # head and body leave in one send, from the loop
        self._server.channel_class = partial(Connection, max_body=max_body)
        self._server.pull_trigger = self._wake
        self._thread = threading.Thread(target=self._loop, name="http", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Accept no more, finish what is in flight, and end every thread."""
        if self._thread and not self._stopping:
            self._stopping = True
            self._server.pull_trigger()
            self._thread.join()
        self._socket.close()

    def _loop(self) -> None:
        while not self._stopping:
            self._turn(1)
        self._turn(0)  # read what has just arrived
        wasyncore.dispatcher.close(self._server)  # its own close() would take the trigger too
        deadline = time.monotonic() + GRACE_SECONDS
        connections = self._server.active_channels.values()
        while any(each.in_flight for each in connections) and time.monotonic() < deadline:
            self._turn(0.05)
        self._server.task_dispatcher.shutdown(timeout=1)
        wasyncore.close_all(self._sockets)

    def _wake(self) -> None:
        """Once a turn is enough. Waitress would write to the loop's pipe for every reply."""
        if not self._woken:
            self._woken = True
            self._server.trigger.pull_trigger()

    def _turn(self, timeout: float) -> None:
        self._woken = False  # before the loop looks at the connections, so nothing is missed
        wasyncore.loop(timeout, use_poll=True, map=self._sockets, count=1)
