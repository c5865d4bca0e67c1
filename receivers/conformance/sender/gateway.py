"""The network between the sender and the receivers.

Every request of the sender passes through here. The gateway traces it to its case, so that many
cases can share one server, and it causes the trouble that a receiver cannot cause by itself.
"""

import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from email.utils import formatdate
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple
from urllib.parse import urlsplit

from receivers.conformance.results import HarnessError
from receivers.conformance.sender.address import Address
from receivers.conformance.sender.port import Exchange, Port
from receivers.conformance.sender.scenario import NETWORK_FAULTS
from receivers.conformance.sender.watch import Watch
from receivers.contract.rules import PLATFORM_TERMINAL, REPLY_TIMEOUT

HOLD_SECONDS = REPLY_TIMEOUT + 2.0  # The margin is for a sender whose timer fires late.
_TICK_SECONDS = 0.1
_MAX_REQUESTS_AS_WORK = 30  # For each run. Endless retries must not keep every other case waiting.
_OWN_HEADERS = ("connection", "content-length", "expect", "transfer-encoding")


class _Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


_PAGE = b"<html><body><h1>502 Bad Gateway</h1></body></html>\n"
_PROXY_ERROR = _Reply(502, {"Content-Type": "text/html", "Content-Length": str(len(_PAGE))}, _PAGE)


class Gateway:
    def __init__(self, address: Address, receivers_url: str, admin_token: str) -> None:
        address.check()
        self.address = address
        self._receivers = urlsplit(receivers_url).netloc
        self._admin_token = admin_token
        self._prefix = urlsplit(address.public_url or "").path.rstrip("/")
        self._watches: dict[str, tuple[Watch, Port]] = {}
        self._lock = threading.Lock()
        self._port = Port(address.host, address.port, self._pass_on)
        self.url = address.url(self._port.number)
        self.busy_at = 0.0  # When the sender was last seen at work on some open case.

    def close(self) -> None:
        self._port.close()

    def wake_all(self) -> None:
        for watch, _ in list(self._watches.values()):
            watch.changed.set()

    @contextmanager
    def watching(self, watch: Watch) -> Iterator[Watch]:
        with ExitStack() as stack:
            port = self._port
            if watch.network == "refused" and not self.address.is_fixed:
                port = stack.enter_context(closing(Port(self.address.host, 0, self._pass_on)))
            watch.url = self.address.url(port.number)
            self._watches[watch.run_id] = watch, port
            try:
                yield watch
            finally:
                del self._watches[watch.run_id]
                with self._lock:
                    watch.closed.set()
                if watch.outage_thread:
                    watch.outage_thread.join()

    def _pass_on(self, request: Exchange) -> None:
        # A proxy may or may not have removed the path of the public URL.
        target = request.path
        if target.startswith(f"{self._prefix}/"):
            target = target.removeprefix(self._prefix)
        watch, port = self._trace(request, target) or (None, self._port)
        if not watch:
            reply = self._forward(request, target)
        elif re.match(rf"/_control/runs/{watch.run_id}($|[/?])", target):
            # The run's id is hard to guess, so knowing it is enough to control that one run.
            reply = self._forward(request, target, as_admin=True)
            if reply and reply.status < 300 and request.command == "PATCH":
                watch.note_patch(request.body)
        else:
            watch.requests += 1
            if watch.requests <= _MAX_REQUESTS_AS_WORK:
                self.busy_at = time.monotonic()
            with watch.handling(request):
                reply = self._observe(request, target, watch, port)
        if reply:
            request.answer(reply.status, reply.headers.items(), reply.body)

    def _trace(self, request: Exchange, target: str) -> tuple[Watch, Port] | None:
        watches = list(self._watches.values())
        for entry in watches:
            if entry[0].run_id in target:
                return entry
        text = f"{target} {request.headers} {request.body.decode(errors='replace')}"
        return next((e for e in watches if any(mark in text for mark in e[0].marks())), None)

    def _forward(self, request: Exchange, target: str, *, as_admin: bool = False) -> _Reply | None:
        """None means that the receiver dropped the connection."""
        replaced = (*_OWN_HEADERS, "authorization") if as_admin else _OWN_HEADERS
        headers = [(k, v) for k, v in request.headers.items() if k.lower() not in replaced]
        headers += [("Content-Length", str(len(request.body))), ("Connection", "close")]
        if as_admin:
            headers.append(("Authorization", f"Bearer {self._admin_token}"))
        # Unlike urllib3, http.client leaves the path and the headers exactly as they were sent.
        with closing(HTTPConnection(self._receivers)) as connection:
            try:
                connection.putrequest(
                    request.command, target, skip_host=True, skip_accept_encoding=True
                )
                for name, value in headers:
                    connection.putheader(name, value)
                connection.endheaders(request.body)
                reply = connection.getresponse()
                fields = {name.title(): value for name, value in reply.getheaders()}
                fields.pop("Connection", None)
                fields.pop("Transfer-Encoding", None)
                return _Reply(reply.status, fields, reply.read())
            except (OSError, HTTPException, ValueError):
                return None

    def _observe(self, request: Exchange, target: str, watch: Watch, port: Port) -> _Reply | None:
        """Forward and note the request, and return the reply that the sender gets."""
        reply = self._forward(request, target)
        status = reply.status if reply else None
        is_notice = watch.callback_at(request.command, target) == PLATFORM_TERMINAL
        with self._lock:
            network = None if watch.troubled or watch.closed.is_set() else watch.network
            if not (network and is_notice and status == NETWORK_FAULTS[network].status):
                network = None
            watch.troubled |= network is not None
            watch.note_request(request, target, status)
            if network == "refused":
                _start_outage(watch, port)
        if reply:
            watch.missed_a_reply |= is_notice and request.has_hung_up()
            _trace_redirect(reply, watch)
        if reply and network == "retry-after-date":
            _give_a_date(reply, watch)
        elif network == "proxy-error":
            reply = _PROXY_ERROR
            watch.notes.append("The 502 came with a page of HTML, as a proxy's does.")
        elif network == "no-reply":
            self._hold(request, watch)
        return reply

    def _hold(self, request: Exchange, watch: Watch) -> None:
        """Leave the request unanswered until the sender hangs up or tries again."""
        began, attempts = time.monotonic(), watch.attempts
        # Counting ticks, and not seconds, leaves out any time in which the machine stood still.
        for _ in range(math.ceil(HOLD_SECONDS / _TICK_SECONDS)):
            self.busy_at = watch.last_attempt = time.monotonic()
            watch.trouble_seconds = watch.last_attempt - began
            if request.has_hung_up(_TICK_SECONDS) or watch.attempts > attempts:
                watch.notes.append(f"No reply was sent. You waited {watch.trouble_seconds:.1f} s.")
                return
            if watch.closed.is_set():
                return
        watch.never_hung_up = True
        watch.notes.append(f"No reply was sent. We closed the connection at {HOLD_SECONDS:g} s.")


def _start_outage(watch: Watch, port: Port) -> None:
    """Close the port before the 503 leaves, because some senders try again at once."""
    began = time.monotonic()

    def reopen() -> None:
        watch.closed.wait(watch.outage)
        try:
            port.open()
        except HarnessError as error:
            watch.error = str(error)
        watch.trouble_seconds = max(time.monotonic() - began, watch.outage)

    port.close()
    watch.trouble_seconds = watch.outage
    watch.notes.append(f"After the first 503, the port refused connections for {watch.outage:g} s.")
    watch.outage_thread = threading.Thread(target=reopen, daemon=True)
    watch.outage_thread.start()


def _give_a_date(reply: _Reply, watch: Watch) -> None:
    # A date has no fractions of a second. The margin is for a sender that rounds its wait down.
    moment = math.ceil(time.time() + int(reply.headers["Retry-After"]) + 0.1)
    reply.headers["Retry-After"] = formatdate(moment, usegmt=True)
    watch.trouble_seconds = moment - time.time()
    watch.notes.append(f"Retry-After was the date {reply.headers['Retry-After']}.")


def _trace_redirect(reply: _Reply, watch: Watch) -> None:
    """A library may follow with no token and no body, so the new URL has to name the run."""
    location = reply.headers.get("Location", "")
    if location.startswith("/"):
        target = f"{location}{'&' if '?' in location else '?'}run={watch.run_id}"
        watch.redirected_to.add(target)
        reply.headers["Location"] = watch.url + target
