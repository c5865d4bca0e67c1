"""Kept-alive connections to receivers, few and short-lived.

aiohttp opens each one, so it handles names, TLS and proxies. We do not use its client session,
which cannot limit idle connections or their age, and loses the status of a reply whose body is
broken. It also took half of a worker's time. A request is one write, and httptools reads the reply.
"""

import asyncio
import base64
import socket
import ssl
from dataclasses import dataclass, field
from typing import cast

import aiohttp
import httptools
from yarl import URL

from receivers import __version__
from receivers.sender import urls

MOST_OPEN = 400  # Each is a descriptor, and a whole process may usually have 1,024.
MAX_REPLY = 64 * 1024  # We read no more than this of a reply's headers, or of its body.
# With these, a change in DNS takes effect within 30 s, the last attempt included.
REUSE_SECONDS = 15
_NAME_SECONDS = 2
_HEADERS = (
    f"User-Agent: callback-receivers/{__version__}\r\n"
    "Content-Type: application/json\r\n"
    "Accept: */*\r\n"
    "Accept-Encoding: identity\r\n"
)


class LinkLocal(OSError):
    pass


class NoReply(Exception):
    pass


@dataclass(slots=True)
class ReceiverReply:
    status: int = 0  # 0 until the status line has come.
    reason: str = ""
    headers: dict[bytes, bytes] = field(default_factory=dict)  # The names are in lower case.
    content: bytes = b""

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode(errors="replace").strip()


class PooledConnection(asyncio.Protocol):
    """Carries one request at a time. httptools calls the methods whose names start with `on_`."""

    def __init__(
        self, origin: str, proxy: URL | None, opened: aiohttp.connector.Connection
    ) -> None:
        self.origin, self._opened, self._its_protocol = origin, opened, opened.protocol
        self._transport = cast(asyncio.Transport, opened.transport)
        self._transport.set_protocol(self)
        self._parser = httptools.HttpResponseParser(self)
        self._is_intact = True
        self._expiry = asyncio.get_running_loop().call_later(REUSE_SECONDS, self._expire)
        self._reply, self._received = ReceiverReply(), 0
        self._ended: asyncio.Future[None] | None = None  # Set only while a reply is awaited.
        # For https, the proxy is only a tunnel, and the receiver must not see its password.
        self._target_prefix, self._headers = "", f"Host: {origin.partition('//')[2]}\r\n{_HEADERS}"
        if proxy and origin.lower().startswith("http:"):
            self._target_prefix = origin
            if proxy.user or proxy.password:
                login = base64.b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode())
                self._headers += f"Proxy-Authorization: Basic {login.decode()}\r\n"

    @property
    def is_reusable(self) -> bool:
        return self._is_intact and not self._ended

    async def post(self, url: str, token: str, body: bytes, reply: ReceiverReply) -> None:
        """Fill `reply` as it comes, so that a caller who stops waiting keeps its status.

        The URL and the token must have passed `urls.why_unsendable`, so neither has a line break.
        """
        # A signature may cover the URL, so nothing in it is rewritten.
        target = url[len(self.origin) :].partition("#")[0].removeprefix("/")
        head = (
            f"POST {self._target_prefix}/{target} HTTP/1.1\r\n{self._headers}"
            f"Authorization: Bearer {token}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        if self._transport.is_closing():
            raise NoReply("the receiver closed the connection")
        self._reply, self._received = reply, 0
        self._ended = ended = asyncio.get_running_loop().create_future()
        self._transport.write(head.encode() + body)
        await ended

    def close(self) -> None:
        self._expiry.cancel()
        # An orderly close would wait for the receiver to read what we have not sent yet.
        self._transport.abort()
        self._opened.close()

    def data_received(self, data: bytes) -> None:
        if not self._ended:
            self._break("")  # Nobody asked, so it must not pass for the next request's reply.
            return
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._break(f"the answer was not HTTP: {error}")
        if self._ended and (
            len(self._reply.content) >= MAX_REPLY or self._received > 2 * MAX_REPLY
        ):
            self._break("the answer was too long")

    def connection_lost(self, error: Exception | None) -> None:
        self._break("the receiver closed the connection")
        if self._its_protocol:
            self._its_protocol.connection_lost(None)  # aiohttp's connector waits for this.

    def on_message_begin(self) -> None:
        if not self._ended:  # This is a second reply to one request.
            self._is_intact = False

    def on_status(self, reason: bytes) -> None:
        if self._note_status():
            self._reply.reason += reason.decode(errors="replace")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._reply.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._note_status()  # A status line need not have a reason.

    def on_body(self, piece: bytes) -> None:
        self._reply.content += piece[: MAX_REPLY - len(self._reply.content)]

    def on_message_complete(self) -> None:
        if self._reply.status:
            # After a 5xx, a new connection may reach a server that works.
            is_fine = self._reply.status < 500 and not self._transport.get_write_buffer_size()
            self._is_intact &= is_fine and self._parser.should_keep_alive()
            self._end(None)

    def _note_status(self) -> bool:
        """A reply such as `100 Continue` only comes before the real one."""
        if is_final := (status := self._parser.get_status_code()) >= 200:
            self._reply.status = status
        return is_final

    def _expire(self) -> None:
        self._is_intact = False
        if not self._ended:
            self._transport.abort()

    def _break(self, why: str) -> None:
        self._is_intact = False
        self._transport.abort()
        self._end(NoReply(why))

    def _end(self, error: NoReply | None) -> None:
        ended, self._ended, self._reply = self._ended, None, ReceiverReply()
        if not ended or ended.done():
            return
        if error:
            ended.set_exception(error)
        else:
            ended.set_result(None)


class Pool:
    """Use it inside an event loop, with at most `MOST_OPEN` connections taken at once."""

    def __init__(self, tls: ssl.SSLContext | bool) -> None:
        self._connector = aiohttp.TCPConnector(
            limit=0, ssl=tls, ttl_dns_cache=_NAME_SECONDS, socket_factory=_guarded_socket
        )
        self._taken = 0  # With those that are still being opened.
        self._idle: dict[PooledConnection, None] = {}  # The longest idle first.
        self._idle_by_origin: dict[str, list[PooledConnection]] = {}

    async def post(
        self, url: str, token: str, body: bytes, proxy: str | None, reply: ReceiverReply
    ) -> None:
        origin, connection = urls.origin(url), None
        self._taken += 1
        try:
            connection = self._reuse(origin) or await self._open(origin, proxy)
            await connection.post(url, token, body, reply)
        finally:
            self._taken -= 1
            if connection and connection.is_reusable:
                self._idle[connection] = None
                self._idle_by_origin.setdefault(origin, []).append(connection)
            elif connection:
                connection.close()

    async def close(self) -> None:
        while self._idle:
            self._remove(next(iter(self._idle))).close()
        await self._connector.close()

    def _reuse(self, origin: str) -> PooledConnection | None:
        while idle := self._idle_by_origin.get(origin):
            if (connection := self._remove(idle[-1])).is_reusable:
                return connection
            connection.close()
        return None

    async def _open(self, origin: str, proxy: str | None) -> PooledConnection:
        while self._idle and len(self._idle) + self._taken > MOST_OPEN:
            self._remove(next(iter(self._idle))).close()
        try:
            address, via = URL(origin), URL(proxy) if proxy else None
        except ValueError:  # Its message could show the proxy's password.
            raise aiohttp.InvalidURL("") from None
        request = aiohttp.ClientRequest("POST", address, proxy=via, loop=asyncio.get_running_loop())
        opened = await self._connector.connect(request, [], aiohttp.ClientTimeout())
        if not opened.transport:
            opened.close()
            raise NoReply("the receiver closed the connection")
        return PooledConnection(origin, via, opened)

    def _remove(self, connection: PooledConnection) -> PooledConnection:
        del self._idle[connection]
        (others := self._idle_by_origin[connection.origin]).remove(connection)
        if not others:
            del self._idle_by_origin[connection.origin]
        return connection


def _guarded_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Check the address that we connect to, since any name can resolve to a link-local one."""
    family, kind, protocol, _, (host, *_) = address
    if urls.is_link_local(str(host)):
        raise LinkLocal(f"the host has the link-local address {host}")
    return socket.socket(family, kind, protocol)
