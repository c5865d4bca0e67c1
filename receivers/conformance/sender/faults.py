"""What a scenario's faults and network condition do to each request. This module does no I/O."""

import math
import time
from email.utils import formatdate
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from msgspec import structs

from receivers.conformance.sender.port import Reply
from receivers.conformance.sender.scenario import OTHER_ORIGIN
from receivers.conformance.sender.trace import Block, RecordedRequest, Trace
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.control.api import Fault

BODY_LIMIT = 1024 * 1024  # nginx's default
# It has what a signed URL has: escapes that must stay escaped, a repeated key and an empty value.
QUERY = "tenant=a%26b&scope=read&scope=close&hint=&sig=c2ln%2Bbm%2FVk%3D"
DATE_SECONDS = 3
BUSY_DAY_PAGE_BYTES = 300_000  # A client that does not read so much keeps its connection in use.


class NetworkFault(NamedTuple):
    words: str | None
    reply: Reply | None = None  # It is sent in place of the receiver's.
    reaches_receiver: bool = False
    drops_reply: bool = False
    holds: bool = False  # The connection stays open, and no reply ever comes.
    closes_for: float = 0  # The port then refuses connections for this many seconds.
    delay: float = 0
    retry_after: float = 0
    blocked: Block | None = None


UNANSWERED = NetworkFault("left unanswered", holds=True)


class FaultPlan:
    """The faults that one run has left. Call `for_request` for one request at a time."""

    def __init__(
        self, trace: Trace, outage: float, *, is_unresponsive: bool = False, other_origin: str = ""
    ) -> None:
        self._trace, self._outage, self._other_origin = trace, outage, other_origin
        self._faults = list(trace.scenario.faults)
        self._condition = "unresponsive" if is_unresponsive else trace.scenario.network

    def for_request(self, request: RecordedRequest, *, is_reused: bool) -> NetworkFault | None:
        if request.is_at_other_origin:
            return NetworkFault(None, self._page(404))
        if request.callback is None:
            return None
        if _lacks_query(request, self._trace):
            return NetworkFault(None, self._page(403), blocked="callback-url")
        if request.callback != PLATFORM_TERMINAL:
            return self._next_fault(request.callback)
        if len(request.body) > BODY_LIMIT:
            return NetworkFault(None, self._page(413), blocked="body-limit")
        return self._of_network(request, is_reused) or self._next_fault(request.callback)

    def _of_network(self, request: RecordedRequest, is_reused: bool) -> NetworkFault | None:
        match self._condition:
            case "outage":
                self._trace.outage_ends = self._trace.outage_ends or request.arrived + self._outage
                if request.arrived >= self._trace.outage_ends:
                    return None
                return NetworkFault(f"an outage of {self._outage:g} s", self._page(500))
            case "refused":
                words = f"the port then refused connections for {self._outage:g} s"
                once = NetworkFault(words, self._page(503), closes_for=self._outage)
            case "unresponsive":
                return UNANSWERED
            case "no-reply":
                once = UNANSWERED
            case "stale-connection" if is_reused:
                once = NetworkFault("its kept-alive connection was closed")
            case "proxy-error":
                once = NetworkFault("a proxy's page of HTML", self._page(502))
            case "retry-after-date":
                # A date has no fractions. The margin is for a sender that rounds its wait down.
                date = formatdate(math.ceil(time.time() + DATE_SECONDS + 0.1), usegmt=True)
                reply = self._page(429, {"Retry-After": date})
                once = NetworkFault(f"Retry-After: {date}", reply, retry_after=DATE_SECONDS)
            case _:
                return None
        self._condition = None  # Each of these happens once.
        return once

    def _next_fault(self, callback: str) -> NetworkFault | None:
        for index, fault in enumerate(self._faults):
            if fault.callback in (None, callback):
                rest = [structs.replace(fault, times=fault.times - 1)] if fault.times > 1 else []
                self._faults[index : index + 1] = rest
                return self._of_fault(fault)
        return None

    def _of_fault(self, fault: Fault) -> NetworkFault:
        if fault.status is None:
            return NetworkFault(
                str(fault),
                reaches_receiver=fault.drop != "before",
                drops_reply=fault.drop is not None,
                delay=fault.delay or 0,
            )
        headers = {}
        if fault.retry_after is not None:
            headers["Retry-After"] = str(fault.retry_after)
        if location := fault.location:
            caller = self._trace.caller
            if location.startswith(("/", OTHER_ORIGIN)):
                # A library may follow with no token and no body, so the URL has to name the run.
                location = with_query(location, f"from={caller.caller_run_id}")
            if location.startswith("/"):
                here = urlsplit(caller.callbacks[PLATFORM_TERMINAL])
                location = f"{here.scheme}://{here.netloc}{location}"
            headers["Location"] = location.replace(OTHER_ORIGIN, self._other_origin)
        words = f"Retry-After: {fault.retry_after}" if fault.retry_after else "on purpose"
        return NetworkFault(
            words, self._page(fault.status, headers), retry_after=fault.retry_after or 0
        )

    def _page(self, status: int, headers: dict[str, str] | None = None) -> Reply:
        """An error page such as a proxy gives. A sender must not need JSON to decide on a retry."""
        phrase = next((each.phrase for each in HTTPStatus if each == status), "Error")
        line = "<p>The server could not complete your request.</p>\n"
        lines = BUSY_DAY_PAGE_BYTES // len(line) if self._trace.is_in_busy_day else 0
        body = f"<html><body><h1>{status} {phrase}</h1>{line * lines}</body></html>\n".encode()
        fields = {"Content-Type": "text/html", "Content-Length": str(len(body))}
        return Reply(status, fields | (headers or {}), body)


def with_query(url: str, query: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}{query}"


def _lacks_query(request: RecordedRequest, trace: Trace) -> bool:
    """Whether the request has lost a value of the query that the check added to its URL."""
    sent = parse_qsl(request.target.partition("?")[2], keep_blank_values=True)
    return not set(parse_qsl(trace.query, keep_blank_values=True)) <= set(sent)
