"""Turn what was seen in one story into the result of its case."""

from collections.abc import Iterator

from receivers.conformance.results import Finding, NotChecked, Result
from receivers.conformance.sender import judging
from receivers.conformance.sender.evidence import Seen
from receivers.conformance.sender.scenario import NETWORK_FAULTS
from receivers.conformance.sender.timing import MAX_BACKOFF_GROWTH, Timing, longest_wait
from receivers.contract.rules import SENDER_RULES
from receivers.contract.story import SKIP_EXIT_CODE
from receivers.control import timeline


def result_of(seen: Seen, timing: Timing, timeout: float, reason_kinds: list[str]) -> Result:
    watch = seen.watch
    result = Result(timeline=_timeline(seen), output=seen.output, error=watch.error)
    if seen.exit_code == SKIP_EXIT_CODE:
        result.skipped = f"the adapter exited {SKIP_EXIT_CODE}"
    elif seen.exit_code is None and not _was_still_retrying(seen):
        result.error = (
            f"the adapter was still running after {timeout:g} s, and its process group was ended. "
            "If it is only slow, raise --timeout. If it waits for a service, see --settle."
        )
    elif seen.exit_code and not _choked_on_the_date(seen):
        code = seen.exit_code
        ended = f"exited {code}" if code > 0 else f"was killed by signal {-code}"
        result.error = (
            f"the adapter {ended}. It must exit 0, delivered or not, or 77 to skip. "
            "If it cannot run beside itself, pass --jobs 1."
        )
    if result.error or result.skipped:
        return result

    result.findings = judging.judge(seen, reason_kinds)
    result.checked = judging.rules_checked(seen)
    if seen.exit_code:
        happened = f"The adapter exited {seen.exit_code} after it was given Retry-After as a date."
        result.findings.append(Finding("manners", SENDER_RULES["retry-manners"], happened))
    if any(finding.check in ("notice-accepted", "retried") for finding in result.findings):
        result.timeline += _waiting_note(seen, timing)
    result.not_checked = list(_gaps(seen, timing))
    return result


def _gaps(seen: Seen, timing: Timing) -> Iterator[NotChecked]:
    """What this case is meant to check, but could not with this sender."""
    notice = seen.scenario.expect.notice
    if notice == "abandoned" and timing.cannot_see_the_end(seen):
        how = "The sender was still backing off. A much longer --settle would see it give up."
        yield NotChecked("Whether the retries ever stop", how)
    if notice == "refused" and seen.watch.missed_a_reply:
        how = "The sender stopped waiting before the reply was ready. Use a less busy machine."
        yield NotChecked("Whether a refusal ends the retries", how)
    if seen.retry_times and (fault := seen.notices[0].fault) and fault.retry_after:
        asked = max(fault.retry_after, seen.watch.trouble_seconds)
        if seen.retry_times[0] > 1.5 * asked + 1 and not seen.scenario.crash:
            how = "The sender's own backoff is longer. Write a scenario with a longer retry_after."
            yield NotChecked("Whether Retry-After is honoured", how)


def _was_still_retrying(seen: Seen) -> bool:
    """Being patient with a receiver that never recovers is not a hang, but a long silence is."""
    if seen.scenario.expect.notice != "abandoned" or not seen.unretried or not seen.retry_times:
        return False
    silence = (seen.read_at - seen.notices[-1].received_at).total_seconds()
    return silence <= max(1, MAX_BACKOFF_GROWTH / 2 * longest_wait(seen))


def _choked_on_the_date(seen: Seen) -> bool:
    """Here the sender's crash is the finding, and it breaks only an assumed rule."""
    return seen.scenario.network == "retry-after-date" and seen.unretried is not None


def _waiting_note(seen: Seen, timing: Timing) -> list[str]:
    if seen.exit_code or (seen.notices and not seen.unretried):
        return []
    if timing.settle:
        return [f"Nothing more came within --settle {timing.settle:g}."]
    return ["The adapter exited here. If your sender sends later than that, pass --settle."]


def _timeline(seen: Seen) -> list[str]:
    strays = [f"Went astray: {stray.words}." for stray in dict.fromkeys(seen.watch.strays)]
    lines = timeline.lines(seen.events)
    if seen.scenario.network == "no-reply":  # The receiver dropped it, but the gateway held it.
        lines = [line.replace(str(NETWORK_FAULTS["no-reply"]), "left unanswered") for line in lines]
    return [*lines, *seen.watch.notes, *strays]
