"""Post one callback, keeping the rules user-agent, timeout, retry and retry-manners."""

import json
import random
import time
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

import urllib3

from receivers.contract.rules import is_retryable
from receivers.support import transport
from receivers.support.text import quote
from receivers.support.tokens import redact

MAX_RETRY_AFTER = 30  # A receiver cannot make us wait longer than this.


class Policy(NamedTuple):
    attempts: int = 4
    backoff: float = 1.0  # The first wait, in seconds. Each later one is twice as long.
    timeout: float = 10


DEFAULT_POLICY = Policy()


class Undelivered(Exception):
    """The receiver did not accept the callback."""

    def __init__(self, why: str, *, may_pass: bool = False, retry_after: float = 0) -> None:
        super().__init__(why)
        self.may_pass = may_pass
        self.retry_after = retry_after


def encode(body: Mapping[str, object]) -> bytes:
    return json.dumps(body).encode()  # ASCII escapes can carry even an unpaired surrogate.


def attempt(url: str, token: str, data: bytes, timeout: float) -> bytes:
    """Post once, and return the body of the reply that accepted it. Raises `Undelivered`."""
    try:
        with urllib3.PoolManager() as http:
            reply = transport.request(
                http, "POST", url, transport.headers(token), data, timeout=timeout
            )
    except transport.NoReply as error:
        may_pass = not isinstance(error, transport.Unsendable)
        raise Undelivered(f"no reply: {error}", may_pass=may_pass) from None
    if 200 <= reply.status < 300:
        return reply.data
    code, detail = transport.refusal(reply)
    if location := reply.get_redirect_location():
        # Following a redirect could hand the token to someone else.
        detail = f"The redirect to {quote(location)} was not followed."
    raise Undelivered(
        redact(f"{reply.status} {code or reply.reason}: {detail}", token),
        may_pass=is_retryable(reply.status),
        retry_after=_retry_after(reply.headers.get("Retry-After", "0")),
    )


def next_wait(failure: Undelivered, attempts_made: int, policy: Policy) -> float | None:
    """The seconds to wait before another attempt, or None to give up."""
    if not failure.may_pass or attempts_made >= policy.attempts:
        return None
    # The jitter keeps senders that failed together from coming back together.
    backoff = policy.backoff * 2.0 ** (attempts_made - 1) * random.uniform(1, 1.25)
    return max(backoff, failure.retry_after)


def deliver(
    url: str, token: str, body: Mapping[str, object], policy: Policy = DEFAULT_POLICY
) -> bytes:
    """Attempt and retry in this process. For retries that survive a crash, see courier.py."""
    data, attempts = encode(body), count(1)
    while True:
        try:
            return attempt(url, token, data, policy.timeout)
        except Undelivered as failure:
            wait = next_wait(failure, next(attempts), policy)
            if wait is None:
                raise
        time.sleep(wait)


def _retry_after(header: str) -> float:
    """Read seconds or an HTTP date. A value that cannot be read must not end the retries."""
    try:
        return urllib3.Retry(retry_after_max=MAX_RETRY_AFTER).parse_retry_after(header)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0
