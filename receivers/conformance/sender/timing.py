"""How long a case waits for what is due, and how long it watches for what must not come."""

from dataclasses import dataclass
from itertools import pairwise

from receivers.conformance.sender.evidence import Seen
from receivers.conformance.sender.scenario import SenderScenario

QUIET_SECONDS = 5
DEFAULT_OUTAGE = 1.0
BACKLOG_SECONDS = 3  # A sender that is silent for this long has nothing left in its queue.
# A sender's next wait is taken to be at most this many times its longest wait so far.
MAX_BACKOFF_GROWTH = 10


@dataclass(frozen=True)
class Timing:
    settle: float | None = None  # None means that the adapter exits only when it has sent all.
    quiet_period: float | None = None
    outage: float = DEFAULT_OUTAGE
    retry_within: float | None = None  # Set when the sender's backoff has been measured.

    def quiet_for(self, scenario: SenderScenario) -> float:
        """The seconds to keep watching once everything that is due has arrived."""
        notice = scenario.expect.notice
        if self.settle and notice == "abandoned":
            return 0  # `patience` has already waited for the silence.
        if self.quiet_period is not None:
            return self.quiet_period
        # If a right notice may take `settle` seconds to come, then so may a wrong one.
        if scenario.has_a_success or (self.settle and notice == "refused"):
            return max(self.settle or 0, QUIET_SECONDS)
        # This is for a second notice. A crash case would keep every other one waiting.
        return QUIET_SECONDS if self.settle and not scenario.crash else 0

    def patience(self, seen: Seen) -> float:
        """The seconds to wait for the next thing that is due, or 0 if there is none."""
        if not self.settle or not is_anything_due(seen):
            return 0
        if not seen.unretried:
            return self.settle
        seconds = min(self.settle, self.retry_within or self.settle)
        if seen.scenario.expect.notice == "abandoned" and seen.retry_times:
            if self.cannot_see_the_end(seen):
                return 0
            silence = self.settle if self.quiet_period is None else self.quiet_period
            seconds = min(seconds, max(silence, 1, MAX_BACKOFF_GROWTH * longest_wait(seen)))
        asked = seen.unretried.fault and seen.unretried.fault.retry_after
        # An outage or a date starts at the attempt. A held request ends there, so it adds nothing.
        trouble = 0 if seen.scenario.network == "no-reply" else seen.watch.trouble_seconds
        return seconds + max(asked or 0, trouble)

    def cannot_see_the_end(self, seen: Seen) -> bool:
        """Whether the retries are so slow that silence would not show that they have ended."""
        if not self.settle or not seen.unretried or not seen.retry_times:
            return False
        return longest_wait(seen) > self.settle / 3 or seen.retry_times[-1] > 3 * self.settle


def is_anything_due(seen: Seen) -> bool:
    if any(event.effect == "rejected" and event.http_status != 503 for event in seen.notices):
        return False  # The case has failed already.
    if seen.scenario.expect.notice == "none":
        return bool(seen.unposted) and not seen.notices
    faults = sum(fault.times for fault in seen.scenario.all_faults)
    needs_retry = seen.unretried is not None and len(seen.notices) <= faults
    return bool(seen.unposted) or not seen.notices or needs_retry


def longest_wait(seen: Seen) -> float:
    return max((later - earlier for earlier, later in pairwise([0, *seen.retry_times])), default=0)
