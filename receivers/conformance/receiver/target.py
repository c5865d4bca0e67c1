"""The receiver under test: how we send it a callback, and which business bodies it accepts."""

import time
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple
from urllib.parse import urljoin

import urllib3

from receivers.conformance.receiver import requests
from receivers.conformance.receiver.control import CaseError, Control, OpenedRun
from receivers.conformance.receiver.requests import Place, Request
from receivers.conformance.receiver.settling import Settling
from receivers.contract.profile import Profile
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.support import transport

ATTEMPTS = 4
BUSY = (429, 502, 503, 504)
MAX_RETRY_AFTER = 5
BAD_BODY = (400, 422)
MAX_PLACES_TRIED = 20


class Delivery(NamedTuple):
    """A callback, and the reply to its last attempt."""

    request: Request
    status: int | None  # None if no reply came. `reply` then holds the cause.
    reply: str
    started: float
    ended: float
    retry_after: str = ""
    earlier: tuple[str, ...] = ()  # What each attempt before this one got.

    @property
    def is_accepted(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def got(self) -> str:
        return str(self.status or "no reply")


class BusinessBody(NamedTuple):
    """What the receiver thinks of the sample body of one business callback."""

    may_vary: Collection[Place]
    refusal: Delivery | None = None


class Target:
    def __init__(self, url: str, control: Control, timeout: float, settle: float) -> None:
        self.control = control
        self.settling = Settling(settle)
        self._url = f"{url.rstrip('/')}/"
        self._timeout = timeout
        self._bodies: dict[tuple[str, str], BusinessBody] = {}

    def url_of(self, run: OpenedRun, callback: str) -> str:
        if not (url := run.callbacks.get(callback)):
            raise CaseError(f"The create call gave no URL for {callback} in `callbacks`.")
        try:
            return urljoin(self._url, url)
        except ValueError as error:
            raise CaseError(f"The URL for {callback} is invalid: {error}.") from None

    def deliver(
        self, profile: Profile, request: Request, again: Collection[int] = BUSY
    ) -> Delivery:
        """Send a callback. Like Tobatsu, try again while the receiver is busy."""
        delivery = self._post(request)
        while len(delivery.earlier) < ATTEMPTS - 1 and delivery.status in (None, *again):
            if delivery.status is None:
                self._must_be_up(profile, delivery)
            time.sleep(_pause(delivery))
            delivery = self._post(request)._replace(earlier=(*delivery.earlier, delivery.got))
        if delivery.status == 429:
            raise CaseError(f"POST {request.url} keeps getting 429. Raise the rate limit.")
        return delivery

    def _post(self, request: Request) -> Delivery:
        headers, started = transport.headers(None), time.monotonic()
        if request.token is not None:
            headers["Authorization"] = f"Bearer {request.token}".strip()
        # A new connection each time: the receiver may have closed the last one without saying so.
        with urllib3.PoolManager() as http:
            try:
                reply = transport.request(
                    http, "POST", request.url, headers, request.data, timeout=self._timeout
                )
            except (transport.NoReply, ValueError) as error:
                return Delivery(request, None, str(error), started, time.monotonic())
        text, wait = reply.data.decode(errors="replace"), reply.headers.get("Retry-After", "")
        return Delivery(request, reply.status, text, started, time.monotonic(), wait)

    def _must_be_up(self, profile: Profile, lost: Delivery) -> None:
        """A missing reply is a breach only if the receiver still answers a plain notice."""
        if lost.ended - lost.started < self._timeout:
            run = self.control.create(profile)
            if self._post(self._plain(profile, PLATFORM_TERMINAL, run)).status is not None:
                return
        raise CaseError(f"POST {lost.request.url} got no reply: {lost.reply}.")

    def _plain(self, profile: Profile, callback: str, run: OpenedRun) -> Request:
        body = requests.sample(profile, callback, run)
        return Request(self.url_of(run, callback), run.token, body)

    def business_body(self, profile: Profile, callback: str, run: OpenedRun) -> BusinessBody:
        """Find out once, on runs of their own, which values of the sample body we may change.

        A field may allow only fixed values. Changing it would get a correct receiver blamed.
        """

        def send(where: Collection[Place]) -> Delivery:
            plain = self._plain(profile, callback, self.control.create(profile))
            return self.deliver(profile, plain._replace(body=requests.varied(plain.body, 2, where)))

        key = profile.name, callback
        if key not in self._bodies:
            places = list(requests.places(requests.sample(profile, callback, run)))
            if send(places).is_accepted:
                self._bodies[key] = BusinessBody(places)
            elif not (exact := send([])).is_accepted:
                self._bodies[key] = BusinessBody([], exact if exact.status in BAD_BODY else None)
            else:
                tried = islice(places, MAX_PLACES_TRIED)
                self._bodies[key] = BusinessBody([at for at in tried if send([at]).is_accepted])
        return self._bodies[key]


def _pause(delivery: Delivery) -> float:
    if delivery.retry_after.isdecimal():
        return min(float(delivery.retry_after), MAX_RETRY_AFTER)
    return float(0.02 * 5 ** len(delivery.earlier))
