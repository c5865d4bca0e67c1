"""Post one callback, keeping the rules user-agent, retry and retry-manners."""

import json
from collections.abc import Mapping
from contextlib import suppress

import urllib3

from receivers.support import transport

RETRIES = 3
BACKOFF_SECONDS = 1.0  # the waits are 0, 2 and 4 times this, plus jitter
TIMEOUT_SECONDS = 10
MAX_RETRY_AFTER = 30


class Undelivered(Exception):
    """The receiver did not accept the callback, and the retries are over."""


class _Retry(urllib3.Retry):
    RETRY_AFTER_STATUS_CODES = frozenset()  # the header alone never earns a retry

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        with suppress(urllib3.exceptions.InvalidHeader):  # a garbled one must not end the retries
            return super().get_retry_after(response)
        return None


def deliver(
    url: str, token: str, body: Mapping[str, object], backoff: float = BACKOFF_SECONDS
) -> bytes:
    """The body of the reply that accepted it."""
    retries = _Retry(
        total=RETRIES,
        allowed_methods=None,  # POST too: repeating a callback is always safe
        status_forcelist=[408, 429, *range(500, 600)],
        backoff_factor=backoff,
        backoff_jitter=backoff,
        retry_after_max=MAX_RETRY_AFTER,
        raise_on_status=False,
    )
    data = json.dumps(body).encode()  # ASCII escapes carry even half an emoji
    try:
        reply = transport.request(
            urllib3.PoolManager(),
            "POST",
            url,
            transport.headers(token),
            data,
            timeout=TIMEOUT_SECONDS,
            retries=retries,
        )
    except transport.NoReply as error:
        raise Undelivered(f"no reply: {error}") from None
    if not 200 <= reply.status < 300:
        code, detail = transport.refusal(reply)
        raise Undelivered(f"{reply.status} {code or reply.reason}: {detail}")
    return reply.data
