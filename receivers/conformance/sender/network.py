"""The network between the sender and the receivers.

Every request of the sender passes through here. It is traced to its run, meets that run's faults,
goes on to the receivers, and is recorded.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from itertools import takewhile
from urllib.parse import unquote, urlsplit

import msgspec

from receivers.conformance.results import HarnessError
from receivers.conformance.sender.faults import FaultPlan, NetworkFault
from receivers.conformance.sender.port import Incoming, Port, Reply
from receivers.conformance.sender.trace import RecordedRequest, Trace
from receivers.contract.description import split_path
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.contract.story import TaskIds
from receivers.control.api import DEFAULT_HOST, Problem, RunPatch
from receivers.support.addresses import check_public_url
from receivers.support.text import quote

MAX_RECORDED = 200  # For each run. Past this, requests from the middle are forgotten.
# The second caller's URLs start with this, so that its runs are told apart even on one port.
SECOND_CALLER = "/second-caller"
_TICK_SECONDS = 0.1
_SHORTEST_SECRET = 8  # A shorter one could appear in a body by chance.
_OWN_HEADERS = ("connection", "content-length", "expect", "transfer-encoding")


@dataclass(frozen=True)
class Address:
    """Where the check listens, and the URL at which the sender reaches it."""

    host: str = DEFAULT_HOST
    port: int = 0  # If one is given, the sender may be unable to reach any other.
    public_url: str | None = None

    def check(self) -> None:
        if not self.public_url:
            return
        check_public_url(self.public_url)
        try:
            urlsplit(self.public_url).port  # noqa: B018
        except ValueError:
            raise HarnessError(
                f"--public-url {quote(self.public_url)} has no valid port."
            ) from None
        if not self.port:
            raise HarnessError("--public-url needs --port, or it could not lead to this check.")

    @property
    def is_proxied(self) -> bool:
        public = urlsplit(self.public_url or "")
        return bool(self.public_url) and (public.scheme, public.port or 80) != ("http", self.port)

    def url(self, port: Port) -> str:
        host = {"0.0.0.0": DEFAULT_HOST, "::": "::1"}.get(self.host, self.host)
        host = f"[{host}]" if ":" in host else host
        return (self.public_url or f"http://{host}:{port.number}").rstrip("/")


@dataclass(eq=False)
class RunRoute:
    """The way to one run, while its case is open."""

    trace: Trace
    port: Port
    faults: FaultPlan
    changed: threading.Event  # Set whenever the trace has something new.
    receivers_url: str  # The stand-in that has the run.
    prefix: str = ""
    keeps_alive: bool = False
    closed: threading.Event = field(default_factory=threading.Event)
    reopener: threading.Thread | None = None

    def refuse_connections(self, seconds: float) -> None:
        """The port opens again after `seconds`, or when the case ends."""

        def reopen() -> None:
            self.closed.wait(seconds)
            self.port.listen()

        self.port.refuse()
        self.trace.outage_ends = time.monotonic() + seconds
        self.reopener = threading.Thread(target=reopen, daemon=True)
        self.reopener.start()


class Network:
    def __init__(self, address: Address, receivers_url: str, admin_token: str) -> None:
        address.check()
        self.address = address
        self.has_seen_a_notice = False
        self._receivers_url = receivers_url
        self._admin_token = admin_token
        self._prefix = urlsplit(address.public_url or "").path.rstrip("/")
        self._routes: list[RunRoute] = []  # In the order in which they were opened.
        self._lock = threading.Lock()
        self.shared_port = Port(address.host, address.port, self._pass_on)
        self._ports = [self.shared_port]

    def new_port(self) -> Port:
        """A host of its own, as the sender sees it, so that its faults stay with one case.

        It is open until the check ends, so that a notice that comes late can leave its queue.
        """
        if self.address.port:
            return self.shared_port
        port = Port(self.address.host, 0, self._pass_on)
        self._ports.append(port)
        return port

    def close(self) -> None:
        for port in self._ports:
            port.close()

    @contextmanager
    def routing(self, route: RunRoute) -> Iterator[None]:
        self._routes.append(route)
        try:
            yield
        finally:
            with self._lock:
                self._routes.remove(route)
                route.closed.set()
            if route.reopener:
                route.reopener.join()

    def _pass_on(self, incoming: Incoming) -> None:
        target = self._without_prefix(incoming.path)
        prefix = SECOND_CALLER if target.startswith(f"{SECOND_CALLER}/") else ""
        target = target.removeprefix(prefix)
        route = self._route_of(incoming, prefix, target)
        if not route:
            reply = self._forward(incoming, self._receivers_url, target)
        elif re.match(rf"/_control/runs/{route.trace.caller.caller_run_id}($|[/?])", target):
            # The run's id is hard to guess, so knowing it is enough to control that one run.
            reply = self._forward(incoming, route.receivers_url, target, as_admin=True)
            if reply and reply.status < 300 and incoming.command == "PATCH":
                _note_own_ids(route.trace, incoming.body)
        else:
            reply = self._record(incoming, target, route)
        if reply:
            incoming.answer(reply, keep_alive=bool(route and route.keeps_alive))

    def _without_prefix(self, target: str) -> str:
        """A proxy may or may not have removed the path of the public URL."""
        has_prefix = target.startswith(f"{self._prefix}/")
        return target.removeprefix(self._prefix) if has_prefix else target

    def _route_of(self, incoming: Incoming, prefix: str, target: str) -> RunRoute | None:
        """The open run that the URL names. If it names none, the body or the token says."""
        routes = self._routes.copy()
        for route in routes:
            if route.prefix == prefix and route.trace.caller.caller_run_id in target:
                return route
        for text in (incoming.body.decode(errors="replace"), str(incoming.headers)):
            for route in routes:
                task, caller = route.trace.task, route.trace.caller
                has_run_id = route.prefix == prefix and caller.caller_run_id in text
                if has_run_id or task.task_id in text or caller.token in text:
                    return route
        return None

    def _record(self, incoming: Incoming, target: str, route: RunRoute) -> Reply | None:
        """Add the request to its trace, and return the reply that the sender gets."""
        trace = route.trace
        request = RecordedRequest(
            arrived=time.monotonic(),
            method=incoming.command,
            target=target,
            headers={name.lower(): value for name, value in incoming.headers.items()},
            body=incoming.body,
        )
        request.is_at_other_origin = incoming.port is not route.port
        if not request.is_at_other_origin:
            _identify(request, trace)
        with self._lock:
            if request.callback == PLATFORM_TERMINAL and not trace.notices:
                self.has_seen_a_notice = True
                for later in takewhile(lambda each: each is not route, reversed(self._routes)):
                    later.trace.queue_moved_at = request.arrived
            fault = route.faults.for_request(request, is_reused=incoming.is_reused)
            if fault:
                request.fault, request.blocked = fault.words, fault.blocked
                request.retry_after = fault.retry_after
                # Close the port before the reply leaves, because some senders try again at once.
                if fault.closes_for and not route.closed.is_set():
                    route.refuse_connections(fault.closes_for)
            # The list is replaced, because other threads read it without a lock.
            kept = MAX_RECORDED // 2
            trace.requests = [*trace.requests[:kept], *trace.requests[kept:][-kept:], request]
        route.changed.set()

        reply = self._deliver(incoming, request, route, fault)
        request.hung_up = incoming.has_hung_up()
        request.status = reply.status if reply else None
        request.location = reply.headers.get("Location") if reply else None
        request.ended = time.monotonic()
        route.changed.set()
        return reply

    def _deliver(
        self,
        incoming: Incoming,
        request: RecordedRequest,
        route: RunRoute,
        fault: NetworkFault | None,
    ) -> Reply | None:
        if fault and fault.holds:
            while not (route.closed.is_set() or incoming.has_hung_up(_TICK_SECONDS)):
                pass
        if fault and not fault.reaches_receiver:
            return fault.reply
        reply = self._forward(incoming, route.receivers_url, request.target)
        if reply and reply.status < 300:
            request.applied = True
        elif reply:
            with suppress(msgspec.DecodeError):
                request.refusal = msgspec.json.decode(reply.body, type=Problem)
        if fault:
            route.closed.wait(fault.delay)
        return None if fault and fault.drops_reply else reply

    def _forward(
        self, incoming: Incoming, url: str, target: str, *, as_admin: bool = False
    ) -> Reply | None:
        """None means that the receivers dropped the connection."""
        replaced = (*_OWN_HEADERS, "authorization") if as_admin else _OWN_HEADERS
        headers = [(k, v) for k, v in incoming.headers.items() if k.lower() not in replaced]
        headers += [("Content-Length", str(len(incoming.body))), ("Connection", "close")]
        if as_admin:
            headers.append(("Authorization", f"Bearer {self._admin_token}"))
        # Unlike urllib3, http.client leaves the path and the headers exactly as they were sent.
        with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
            try:
                connection.putrequest(
                    incoming.command, target, skip_host=True, skip_accept_encoding=True
                )
                for name, value in headers:
                    connection.putheader(name, value)
                connection.endheaders(incoming.body)
                reply = connection.getresponse()
                fields = {name.title(): value for name, value in reply.getheaders()}
                fields.pop("Transfer-Encoding", None)
                return Reply(reply.status, fields, reply.read())
            except (OSError, HTTPException, ValueError):
                return None


def _identify(request: RecordedRequest, trace: Trace) -> None:
    """Callbacks may share a path. The query and the body's fields then tell them apart."""
    place, query = split_path(request.target)
    for name, declared in trace.profile.callbacks.items():
        its_place, its_query = split_path(trace.profile.path(name, trace.caller.caller_run_id))
        if unquote(its_place) == unquote(place) and its_query.items() <= query.items():
            request.is_at_own_url = True
            if request.method == "POST" and declared.matches(request.payload):
                request.callback = name


def _note_own_ids(trace: Trace, body: bytes) -> None:
    with suppress(msgspec.DecodeError, UnicodeError):
        patch = msgspec.json.decode(body, type=RunPatch)
        decoys = msgspec.to_builtins(patch.decoys) if patch.decoys else {}
        ids = TaskIds(patch.task_id or "", decoys.get("parent_task_id"), decoys.get("job_id"))
        trace.own_ids.append(ids)
        if len(token := decoys.get("service_token") or "") >= _SHORTEST_SECRET:
            trace.own_tokens.append(token)
