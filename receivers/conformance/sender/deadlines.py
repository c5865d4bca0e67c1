"""What a case is still waiting for, and until when. These are pure functions of its trace."""

from dataclasses import dataclass

from receivers.conformance.sender.trace import Request, Trace
from receivers.contract.sender_rules import is_retryable

DEFAULT_SETTLE = 15
DEFAULT_OUTAGE = 10
LOST_AFTER = 35  # The rule `timeout`: a notice that has not arrived by then is lost.
SECOND_NOTICE_SECONDS = 5


@dataclass(frozen=True)
class Timing:
    settle: float = DEFAULT_SETTLE  # 0 means that the adapter exits only when all has been sent.
    outage: float = DEFAULT_OUTAGE
    quiet_period: float | None = None
    lost_after: float = LOST_AFTER

    @property
    def retry(self) -> float:
        """The seconds that a sender has to come back, once the trouble is over."""
        return max(self.settle, self.lost_after)


def calls_for_retry(request: Request) -> bool:
    return request.status is None or is_retryable(request.status)


def awaits_notice(trace: Trace) -> bool:
    notices = [each for each in trace.notices if each.ended is not None]
    if trace.expect.notice == "none" or any(each.is_acknowledged for each in notices):
        return False
    if trace.expect.notice == "abandoned" and len(notices) > 1:
        return False
    # After a 413, a sender may cut the body and send it again.
    return not notices or calls_for_retry(notices[-1]) or notices[-1].blocked == "body-limit"


def is_anything_due(trace: Trace) -> bool:
    return awaits_notice(trace) or bool(trace.unposted)


def trouble_ends(trace: Trace) -> float | None:
    """When the case's trouble, as far as it has been played, is over. None if it has not begun."""
    if trace.outage_ends:
        return trace.outage_ends
    ends = [
        # The time for a request that is left unanswered runs from its arrival.
        ((each.status and each.ended) or each.arrived) + each.retry_after
        for each in trace.requests
        if each.trouble
    ]
    return max(ends, default=None)


def deadline(trace: Trace, timing: Timing, adapter_ends: float, *, has_exited: bool) -> float:
    """When the case stops waiting for what is due.

    `adapter_ends` is when the adapter exited, or else when its time will be up.
    """
    if has_exited and not timing.settle:
        return adapter_ends
    if (trouble := trouble_ends(trace)) is not None:
        # After a crash, the time runs from the adapter's exit, when the sender is up again.
        return (max(trouble, adapter_ends) if trace.scenario.crash else trouble) + timing.retry
    return adapter_ends + (first_attempt_within(trace, timing) if has_exited else 0)


def first_attempt_within(trace: Trace, timing: Timing) -> float:
    scenario = trace.scenario
    awaits_a_lease = scenario.crash or "worker-lost" in scenario.features
    # The cases with trouble run together, so one may wait behind the trouble of another.
    return timing.retry if awaits_a_lease or scenario.fails_an_attempt else timing.settle


def how_long_it_waited(trace: Trace, timing: Timing) -> str:
    """The deadline in words, for a failure that a longer wait might have changed."""
    if not timing.settle:
        return (
            "With --settle 0, nothing counts after the adapter exits. If you send later, raise it."
        )
    if trouble_ends(trace) is None:
        waited = f"{first_attempt_within(trace, timing):g} s after the adapter exited"
    else:
        waited = f"{timing.retry:g} s for a retry"
    return f"The case waited {waited}. If your sender needs longer, raise --settle."


def quiet_seconds(trace: Trace, timing: Timing) -> float:
    """How long to keep watching, once all that is due has come, for what must not come."""
    if timing.quiet_period is not None:
        return timing.quiet_period
    if trace.expect.notice in ("none", "refused"):
        return timing.settle  # If a right notice may take this long, then so may a wrong one.
    if trace.scenario.crash or trace.scenario.fails_an_attempt or trace.scenario.other_tasks:
        return 0  # The plain cases look for a second notice, and these are the slow ones.
    return min(timing.settle, SECOND_NOTICE_SECONDS)
