"""When to try again: the rules retry, retry-doubtful, retry-manners and timeout."""

import random
import time
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Each value is in seconds."""

    timeout: float = 10  # The deadline of one whole attempt.
    first_wait: float = 1  # Each later wait is twice as long.
    longest_wait: float = 15 * 60
    longest_retry_after: float = 15 * 60
    retry_for: float = 72 * 3600  # Counted from the first attempt.
    poll: float = 0.25  # How often a worker looks for new notices.

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            if not seconds > 0:
                raise ValueError(f"{name} must be more than 0 seconds, and it is {seconds}.")

    @property
    def lease(self) -> float:
        """How long a notice belongs to the worker that took it. It outlasts any attempt."""
        return 2 * self.timeout


DEFAULT_POLICY = Policy()


class Undelivered(Exception):
    """The receiver did not accept the callback. The message holds no token and no query."""

    def __init__(
        self,
        why: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float = 0,
    ) -> None:
        super().__init__(why)
        self.status = status  # None if no reply came.
        self.retryable = retryable
        self.retry_after = retry_after


def next_wait(failure: Undelivered, attempts: int, elapsed: float, policy: Policy) -> float | None:
    """The seconds until the next attempt, or None to give up."""
    if not failure.retryable or elapsed >= policy.retry_for:
        return None
    doubled = policy.first_wait * 2.0 ** min(attempts - 1, 64)
    # A resend sets `elapsed` back to 0, and so the waits become short again.
    backoff = min(doubled, policy.first_wait + max(elapsed, 0), policy.longest_wait)
    # The jitter keeps notices that failed together from coming back together.
    jittered = backoff * random.uniform(0.75, 1)
    return max(jittered, min(failure.retry_after, policy.longest_retry_after))


def read_retry_after(header: str) -> float:
    """Read seconds or an HTTP date. A value that cannot be read must not end the retries."""
    from email.utils import mktime_tz, parsedate_tz

    try:
        if header.strip().isdecimal():
            return float(header)
        date = parsedate_tz(header)
        return max(mktime_tz(date) - time.time(), 0) if date else 0
    except (ValueError, OverflowError):
        return 0
