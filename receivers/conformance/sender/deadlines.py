"""What a case is still waiting for, and until when. These are pure functions of its trace."""

from dataclasses import dataclass

from receivers.conformance.sender.trace import RecordedRequest, Trace
from receivers.contract.sender_rules import is_doubtful, is_retryable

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
        """The seconds that a sender has to come back, once the faults are over."""
        return max(self.settle, self.lost_after)


def calls_for_retry(request: RecordedRequest) -> bool:
    return request.status is None or is_retryable(request.status)


def got_doubtful_reply(request: RecordedRequest) -> bool:
    """Only a fault counts. When the receiver itself refuses a notice, the notice is wrong."""
    return bool(request.fault and request.status and is_doubtful(request.status))


def awaits_doubtful_retry(trace: Trace) -> bool:
    return any(map(got_doubtful_reply, trace.notices[-1:]))


def awaits_notice(trace: Trace) -> bool:
    notices = [each for each in trace.notices if each.ended is not None]
    if trace.expect.notice == "none" or any(each.is_acknowledged for each in notices):
        return False
    if trace.expect.notice == "abandoned" and len(notices) > 1:
        return False
    if not notices or calls_for_retry(notices[-1]):
        return True
    if got_doubtful_reply(notices[-1]):
        return trace.expect.notice != "refused"
    return notices[-1].blocked == "body-limit"  # A sender may cut the body and send it again.


def is_anything_due(trace: Trace) -> bool:
    return awaits_notice(trace) or bool(trace.unposted)


def faults_end(trace: Trace) -> float | None:
    """When the faults that have been played so far are over. None if there has been none."""
    if trace.outage_ends:
        return trace.outage_ends
    ends = [
        # The time for a request that is left unanswered runs from its arrival.
        ((each.status and each.ended) or each.arrived) + each.retry_after
        for each in trace.requests
        if each.fault
    ]
    return max(ends, default=None)


def deadline(trace: Trace, timing: Timing, adapter_ends: float, *, has_exited: bool) -> float:
    """When the case stops waiting for what is due.

    `adapter_ends` is when the adapter exited, or else when its time will be up.
    """
    if has_exited and not timing.settle:
        return adapter_ends
    if (since := faults_end(trace)) is not None:
        # After a crash, the time runs from the adapter's exit, when the sender is up again.
        since = max(since, adapter_ends) if trace.scenario.crash else since
        return since + retry_within(trace, timing)
    if not has_exited:
        return adapter_ends
    its_turn = turn_came_at(trace, adapter_ends)
    return min(its_turn + first_attempt_within(trace, timing), adapter_ends + timing.retry)


def turn_came_at(trace: Trace, exited_at: float) -> float:
    """A platform that is still working through earlier tasks is busy, and not yet late.

    An isolation case has no such excuse, because waiting behind others is what it looks for.
    """
    return exited_at if trace.scenario.tests_isolation else max(exited_at, trace.queue_moved_at)


def retry_within(trace: Trace, timing: Timing) -> float:
    # Stopping after a doubtful reply is only a warning, which is not worth the longer wait.
    return timing.settle if timing.settle and awaits_doubtful_retry(trace) else timing.retry


def first_attempt_within(trace: Trace, timing: Timing) -> float:
    scenario = trace.scenario
    awaits_a_lease = scenario.crash or "worker-lost" in scenario.features
    # The cases with faults run together, so one may wait behind the faults of another.
    may_queue = trace.may_queue or scenario.fails_an_attempt
    return timing.retry if awaits_a_lease or may_queue else timing.settle


def how_long_it_waited(trace: Trace, timing: Timing) -> str:
    """The deadline in words. It advises --settle only where the sender may just be slow."""
    if not timing.settle:
        return "Nothing counts after the adapter exits, because --settle is 0."
    if faults_end(trace):
        until = "for a retry" if trace.notices else "after the fault was over"
        return f"The case waited {retry_within(trace, timing):g} s {until}."
    seconds = first_attempt_within(trace, timing)
    waited = f"The case waited at least {seconds:g} s after the adapter exited."
    # In these cases the platform has already sent other notices in time.
    if trace.is_in_busy_day or trace.scenario.tests_isolation:
        return waited
    return f"{waited} If your sender needs longer, raise --settle."


def quiet_seconds(trace: Trace, timing: Timing) -> float:
    """How long to keep watching, once all that is due has come, for what must not come."""
    if timing.quiet_period is not None:
        return timing.quiet_period
    if trace.expect.notice in ("none", "refused") and not trace.is_in_busy_day:
        return timing.settle  # If a right notice may take this long, then so may a wrong one.
    if trace.scenario.crash or trace.scenario.fails_an_attempt or trace.scenario.other_tasks:
        return 0  # The plain cases look for a second notice, and these are the slow ones.
    return min(timing.settle, SECOND_NOTICE_SECONDS)
