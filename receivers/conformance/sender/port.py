"""A listening HTTP port that can leave a request unanswered, or refuse connections for a while."""

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple, cast

from werkzeug.serving import DechunkedInput

from receivers.conformance.results import HarnessError
from receivers.contract.rules import MAX_BODY
from receivers.support.text import printable

_LINGER_SECONDS = 2


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Incoming(BaseHTTPRequestHandler):
    """One connection, and the request that it now carries."""

    protocol_version = "HTTP/1.1"
    timeout = 60
    body: bytes
    is_reused = False

    def do_POST(self) -> None:
        self._wants_reuse, self.close_connection = not self.close_connection, True
        try:
            self.body = self._read_body()
        except (ValueError, OSError):
            self.send_error(400, "The body cannot be read")
        else:
            self.port.on_request(self)
        self.is_reused = True

    do_GET = do_HEAD = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_POST

    def _read_body(self) -> bytes:
        """One byte over the limit is enough for the receiver to refuse the body."""
        if "chunked" in self.headers.get("Transfer-Encoding", "").lower():
            chunks, body = DechunkedInput(cast(Any, self.rfile)), bytearray()
            while len(body) <= MAX_BODY and (chunk := chunks.read(64 * 1024)):
                body += chunk
            return bytes(body)
        length = int(self.headers.get("Content-Length", 0))
        if length < 0:
            raise ValueError(length)
        return self.rfile.read(min(length, MAX_BODY + 1))

    @property
    def port(self) -> "Port":
        return cast(Port, self.server)

    def has_hung_up(self, within: float = 0) -> bool:
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        try:
            return bool(poller.poll(within * 1000)) and not self.connection.recv(64 * 1024)
        except OSError:
            return True

    def answer(self, reply: Reply, *, keep_alive: bool = False) -> None:
        """Unless asked, no connection is reused, so that a closed port refuses every request."""
        connection = "keep-alive" if keep_alive and self._wants_reuse else "close"
        self.send_response_only(reply.status)
        for name, value in {**reply.headers, "Connection": connection}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, *_: Any) -> None:
        pass


class Port:
    """Calls `on_request` in a thread for each request. If that gives no answer, none is sent."""

    def __init__(self, host: str, number: int, on_request: Callable[[Incoming], None]) -> None:
        self.host, self.number, self.on_request = host, number, on_request
        self._bind()
        self.listen()

    def listen(self) -> None:
        self._socket.listen(1024)
        threading.Thread(target=self._accept, args=(self._socket,), daemon=True).start()

    def refuse(self) -> None:
        """Refuse connections until `listen`. The port stays bound, so that nobody else gets it."""
        self.close()
        self._bind()

    def close(self) -> None:
        with suppress(OSError):  # On Linux, close() alone leaves a blocked accept() listening.
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _bind(self) -> None:
        try:
            found = socket.getaddrinfo(self.host, self.number, type=socket.SOCK_STREAM)
            family, _, _, _, address = min(found)  # Prefer IPv4 for a name that has both.
            self._socket = socket.socket(family)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind(address)
        except (OSError, UnicodeError) as error:
            code = getattr(error, "errno", None) or 0
            raise HarnessError(
                f"Cannot listen on {printable(self.host)} port {self.number}: "
                f"{os.strerror(code) if code > 0 else error}. Choose another --host or --port."
            ) from None
        self.number = self._socket.getsockname()[1]

    def _accept(self, listener: socket.socket) -> None:
        while listener.fileno() >= 0:
            try:
                threading.Thread(target=self._serve, args=listener.accept(), daemon=True).start()
            except OSError:  # The port is closing, or this process is out of file descriptors.
                time.sleep(0.01)

    def _serve(self, connection: socket.socket, peer: Any) -> None:
        with connection, suppress(OSError):  # The sender may leave at any moment.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Incoming(connection, peer, cast(Any, self))
            # Closing with unread bytes would reset the connection, and could lose the reply.
            connection.shutdown(socket.SHUT_WR)
            connection.settimeout(_LINGER_SECONDS)
            while connection.recv(64 * 1024):
                pass
