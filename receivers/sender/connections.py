"""Kept-alive connections to receivers, few and short-lived.

aiohttp's own pool has no limit on idle connections or on a connection's age, and cannot drop one
after a 5xx. So each connection here has an aiohttp session to itself, and this pool holds those.
"""

import asyncio
import re
import socket
import ssl
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp.abc import ResolveResult

from receivers.sender import urls

MOST_OPEN = 400  # Each is a descriptor, and a whole process may usually have 1,024.
MAX_REPLY = 64 * 1024  # We read no more of a reply than this.
# With these, a change in DNS takes effect within 30 s, the last attempt included.
REUSE_SECONDS = 15
_NAME_SECONDS = 2
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})\b")


class LinkLocal(OSError):
    pass


class PooledConnection:
    def __init__(self, origin: str, tls: ssl.SSLContext | bool, resolver: "_Resolver") -> None:
        self.origin, self.expires = origin, time.monotonic() + REUSE_SECONDS
        self._sockets: list[socket.socket] = []
        self._connector = _Connector(
            limit=1, ssl=tls, resolver=resolver, use_dns_cache=False, socket_factory=self._socket
        )
        self.session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),  # One run's cookie must not go with another's.
            timeout=aiohttp.ClientTimeout(),  # An attempt has one deadline of its own.
            auto_decompress=False,
            max_field_size=MAX_REPLY,  # A long cookie must not hide that a callback was accepted.
        )

    @property
    def status(self) -> int | None:
        """The latest reply's status, even if aiohttp could not read the rest of that reply."""
        found = _STATUS_LINE.match(self._connector.start_of_reply)
        return int(found[1]) if found else None

    async def close(self) -> None:
        # An orderly close would wait for the receiver to read what we have not sent yet.
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        await self.session.close()

    def _socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        """Check the address that we connect to, since any name can resolve to a link-local one."""
        family, kind, protocol, _, (host, *_) = address
        if urls.is_link_local(str(host)):
            raise LinkLocal(f"the host has the link-local address {host}")
        self._sockets = [each for each in self._sockets if each.fileno() >= 0]
        self._sockets.append(socket.socket(family, kind, protocol))
        return self._sockets[-1]


class Pool:
    """Use it inside an event loop, with at most `MOST_OPEN` connections taken at once."""

    def __init__(self, tls: ssl.SSLContext | bool) -> None:
        self._tls, self._resolver = tls, _Resolver()
        self._open: dict[PooledConnection, None] = {}  # The oldest first.
        self._idle: dict[str, dict[PooledConnection, None]] = defaultdict(dict)

    async def take(self, origin: str) -> PooledConnection:
        while idle := self._idle.get(origin):
            connection = next(reversed(idle))
            self._leave_idle(connection)
            if time.monotonic() < connection.expires:
                return connection
            await self.discard(connection)
        while len(self._open) >= MOST_OPEN and self._idle:
            oldest = next(each for each in self._open if each in self._idle.get(each.origin, ()))
            await self.discard(oldest)
        connection = PooledConnection(origin, self._tls, self._resolver)
        self._open[connection] = None
        return connection

    def give_back(self, connection: PooledConnection) -> None:
        self._idle[connection.origin][connection] = None

    async def discard(self, connection: PooledConnection) -> None:
        self._leave_idle(connection)
        self._open.pop(connection, None)
        await connection.close()

    async def close(self) -> None:
        await asyncio.gather(*map(self.discard, list(self._open)))

    def _leave_idle(self, connection: PooledConnection) -> None:
        self._idle[connection.origin].pop(connection, None)
        if not self._idle[connection.origin]:
            del self._idle[connection.origin]


class _Connector(aiohttp.TCPConnector):
    """Keeps a reply's first bytes. aiohttp drops the status if, say, a 204 comes with a body."""

    start_of_reply = b""
    _watched: Any = None

    async def connect(self, *args: Any, **options: Any) -> aiohttp.connector.Connection:
        self.start_of_reply = b""
        connection = await super().connect(*args, **options)
        if connection.protocol is not self._watched:
            self._watched = connection.protocol
            receive = self._watched.data_received

            def note_and_receive(data: bytes) -> None:
                if len(self.start_of_reply) < 16:
                    self.start_of_reply += data[:16]
                receive(data)

            self._watched.data_received = note_and_receive
        return connection


class _Resolver(aiohttp.ThreadedResolver):
    """Connections that open together share one look-up."""

    def __init__(self) -> None:
        super().__init__()
        self._recent: dict[object, asyncio.Task[list[ResolveResult]]] = {}

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if (name := (host, port, family)) not in self._recent:
            self._recent[name] = asyncio.create_task(super().resolve(*name))
            asyncio.get_running_loop().call_later(_NAME_SECONDS, self._recent.pop, name)
        return await asyncio.shield(self._recent[name])
