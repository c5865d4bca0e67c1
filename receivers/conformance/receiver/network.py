"""Send a callback as Tobatsu would: again, while the reply is one that a sender retries after."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain

import urllib3

from receivers.conformance.receiver.steps import ResolvedStep
from receivers.conformance.receiver.trace import CallbackPost, Delivery
from receivers.support import transport

PAUSES = (0.02, 0.1, 0.5)  # Before the second attempt, the third and the last.
MAX_RETRY_AFTER = 5
BETWEEN_PIECES = 0.15  # Long enough for the receiver to read the first piece alone.
BETWEEN_PIECES_KEPT = 0.04  # In a busy day, long enough for other requests to come in between.
HANG_UP_AFTER = 0.002


def call(
    method: str,
    url: str,
    headers: dict[str, str],
    body: bytes | Iterator[bytes] | None,
    timeout: float,
    kept: urllib3.PoolManager | None = None,
) -> urllib3.BaseHTTPResponse:
    """The connection is a new one, unless `kept` holds one that is kept alive."""
    with nullcontext(kept) if kept else urllib3.PoolManager() as http:
        try:
            return transport.request(http, method, url, headers, body, timeout=timeout)
        except ValueError as error:
            raise transport.NoReply(str(error)) from None


def deliver(
    step: ResolvedStep,
    request: CallbackPost,
    timeout: float,
    sleep: Callable[[float], None] = time.sleep,
    *,
    kept: urllib3.PoolManager | None = None,
    keeps_trying: Callable[[], bool] = lambda: False,
) -> Delivery:
    """Make up to four attempts, and more for as long as `keeps_trying` says so."""
    if step.written.send == "hang-up":  # As a sender does when it crashes or stops waiting.
        _attempt(step, request, HANG_UP_AFTER)
        time.sleep(BETWEEN_PIECES)
    delivery, retry_after = _attempt(step, request, timeout, kept)
    if kept and not delivery.is_accepted:
        kept.clear()  # A receiver may leave the body of a refused request unread.
    for pause in chain(PAUSES, (PAUSES[-1] for _ in iter(keeps_trying, False))):
        if not delivery.is_unsettled or delivery.ended - delivery.started >= timeout:
            break
        if retry_after.isdecimal():
            pause = min(float(retry_after), MAX_RETRY_AFTER)
        # `sleep` lets other cases play, which would keep a rate limit used up.
        (time.sleep if delivery.status == 429 else sleep)(pause)
        earlier = (*delivery.earlier, delivery.got)
        delivery, retry_after = _attempt(step, request, timeout)
        delivery = delivery._replace(earlier=earlier)
    return delivery


def _attempt(
    step: ResolvedStep,
    request: CallbackPost,
    timeout: float,
    kept: urllib3.PoolManager | None = None,
) -> tuple[Delivery, str]:
    """The delivery, and its reply's Retry-After."""
    written, headers = step.written, transport.headers(None)
    if request.token is not None:
        headers["Authorization"] = f"Bearer {request.token}".strip()
    if written.content_type is not None:
        headers["Content-Type"] = written.content_type
    if written.send != "chunked":
        headers["Content-Length"] = str(len(request.data))
    body: bytes | Iterator[bytes] = request.data
    if written.send in ("chunked", "split"):
        body = _in_two_pieces(request.data, BETWEEN_PIECES_KEPT if kept else BETWEEN_PIECES)
    started = time.monotonic()
    try:
        reply = call("POST", request.url, headers, body, timeout, kept)
    except transport.NoReply as error:
        return Delivery(step, request, None, str(error), started, time.monotonic()), ""
    text = reply.data.decode(errors="replace")
    delivery = Delivery(step, request, reply.status, text, started, time.monotonic())
    return delivery, reply.headers.get("Retry-After", "")


def _in_two_pieces(data: bytes, pause: float) -> Iterator[bytes]:
    """Cut inside the first character of several bytes, or else in the middle."""
    cut = next((at + 1 for at, byte in enumerate(data) if byte >= 0x80), len(data) // 2)
    yield data[:cut]
    time.sleep(pause)
    yield data[cut:]
