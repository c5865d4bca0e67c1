"""Judge how the sender waits and retries: the rules timeout and retry-manners."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean

from receivers.conformance.results import Finding
from receivers.conformance.sender.evidence import MAX_NOTICES, Seen, is_acknowledged, may_retry
from receivers.conformance.sender.gateway import HOLD_SECONDS
from receivers.contract.rules import SENDER_RULES
from receivers.support.text import counted

MIN_MEAN_BACKOFF = 0.015
MAX_COPIES = 4  # Repeating an accepted notice is safe, but it has to stop.
CLOCK_SLACK = 0.05


def judge(seen: Seen) -> Iterator[Finding]:
    if seen.watch.never_hung_up:
        happened = f"No reply was sent, and you were still waiting after {HOLD_SECONDS:g} s."
        yield Finding("gave-up-waiting", SENDER_RULES["timeout"], happened)
    for breach in (*_between_attempts(seen), *_over_all_attempts(seen)):
        yield Finding("manners", SENDER_RULES["retry-manners"], breach)


def _between_attempts(seen: Seen) -> Iterator[str]:
    for event, following in pairwise(seen.notices[:MAX_NOTICES]):
        if is_acknowledged(event):
            continue
        if seen.bodies.get(event.seq) != seen.bodies.get(following.seq):
            yield "The body changed between attempts."
        # On a slow machine the sender may time out first, and then it is right to try again.
        if seen.watch.missed_a_reply:
            continue
        gap = (following.received_at - event.received_at).total_seconds()
        asked = (event.fault and event.fault.retry_after) or 0
        if not may_retry(event):
            yield f"You tried again after {event.http_status}, which a repeat cannot fix."
        elif gap + CLOCK_SLACK < asked and not seen.scenario.crash:  # A crash may lose the reply.
            is_date = seen.scenario.network == "retry-after-date"
            header = f"a date more than {asked} s ahead" if is_date else f"{asked} s"
            yield f"Retry-After was {header}; you came back in {gap:.2f} s."


def _over_all_attempts(seen: Seen) -> Iterator[str]:
    pauses = seen.watch.pauses
    if len(pauses) > 1 and fmean(pauses) < MIN_MEAN_BACKOFF:
        yield f"There was no backoff: the retries were {fmean(pauses) * 1000:.0f} ms apart."
    if any(stray.follows_redirect for stray in seen.watch.strays):
        yield "You followed the redirect."
    if seen.scenario.expect.notice == "abandoned" and (seen.exit_code is None or seen.accepted):
        yield f"You were still trying after {counted(seen.attempts, 'attempt')}."
    copies = sum(map(is_acknowledged, seen.notices))
    if copies > MAX_COPIES and not seen.watch.missed_a_reply:
        yield f"The notice was accepted, and you sent it {copies} times in all."
