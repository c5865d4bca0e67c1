"""Deliver the notices in an outbox. It keeps nothing in memory, so it may be killed at any time."""

import time
from collections.abc import Callable

from receivers.sender.delivery import Policy, Undelivered, attempt, next_wait
from receivers.sender.outbox import Outbox, Pending


def drain(
    outbox: Outbox,
    policy: Policy,
    log: Callable[[str], None],
    before_attempt: Callable[[Pending], None] = lambda notice: None,
) -> None:
    """Return when every notice has been delivered or given up."""
    while notice := outbox.earliest():
        before_attempt(notice)
        time.sleep(max(notice.due_at - time.time(), 0))
        wait = None
        try:
            attempt(notice.url, notice.token, notice.body, policy.timeout)
        except Undelivered as failure:
            wait = next_wait(failure, notice.attempts + 1, policy)
            if wait is None:
                log(f"Not delivered: {failure}")
        # survive-restart: the row changes only after the attempt. A crash just before this line
        # repeats the notice, which is always safe.
        if wait is None:
            outbox.erase(notice)
        else:
            outbox.postpone(notice, wait)
