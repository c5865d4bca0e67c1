"""The step rules, as a pure function from evidence to a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from receivers.step import provider_errors
from receivers.step.deliverables import OUTSIDE, Found
from receivers.step.eventlog import LogFacts
from receivers.support.text import quote

StepVerdict = Literal["success", "transient", "permanent"]

RETRYABLE_EXIT_CODE = 75  # EX_TEMPFAIL
_TIMEOUT_EXIT_CODE = 124  # that of timeout(1)
EXIT_CODES: dict[StepVerdict, int] = {
    "success": 0,
    "transient": RETRYABLE_EXIT_CODE,
    "permanent": 1,
}


@dataclass(frozen=True)
class Evidence:
    exit_code: int  # negative for a signal
    deliverables: Sequence[Found]
    log: LogFacts | None = None
    timed_out: bool = False


@dataclass(frozen=True)
class Judgement:
    verdict: StepVerdict
    code: str
    why: str
    rate_limited: bool = False
    retry_after: float | None = None  # the seconds that the provider asked us to wait

    @property
    def sentence(self) -> str:
        heading = "Success" if self.verdict == "success" else f"{self.verdict.title()} failure"
        return f"{heading}: {self.why}."


def judge(evidence: Evidence) -> Judgement:
    """The first rule that applies decides."""
    provider = _provider_error(evidence.log)
    return (
        _escape(evidence)
        # The event log outranks the runner: no exit code makes a 401 worth retrying.
        or (provider if provider and provider.verdict == "permanent" else None)
        or _runner_says_transient(evidence)
        or provider
        or _killed(evidence)
        or _never_started(evidence)
        or _unclean_end(evidence.log)
        or _bad_exit(evidence)
        or _missing_deliverable(evidence)
        or _success(evidence)
    )


def _escape(evidence: Evidence) -> Judgement | None:
    for found in evidence.deliverables:
        if found.problem == OUTSIDE:
            return refuse(found)
    return None


def refuse(found: Found) -> Judgement:
    why = f"the deliverable {quote(found.path, 300)} is refused, as it is {found.problem}"
    return Judgement("permanent", "deliverable_refused", why)


def _provider_error(log: LogFacts | None) -> Judgement | None:
    # While the agent is recovering from an overflow, that error is not how the run ended.
    if log is None or log.recovering or log.stop_reason not in ("error", "length"):
        return None
    if log.recovery_error:
        said = f"while recovering from log line {log.line}: {quote(log.recovery_error, 300)}"
        judgement = _of_error(log.recovery_error, said, log)
        if judgement and judgement.verdict == "transient":
            return judgement
    if log.stop_reason == "error":
        return _of_error(log.error_message or "", _said(log), log)
    return None


def _of_error(message: str, said: str, log: LogFacts) -> Judgement | None:
    kind = provider_errors.classify(message, retried=log.retried and not log.aborted)
    if kind is None:
        return None
    why = f"{kind.words} ({said})"
    if not kind.transient:
        return Judgement("permanent", kind.code, why)
    wait = provider_errors.named_wait(message)
    return Judgement("transient", kind.code, why, kind.rate_limited, wait)


def _runner_says_transient(evidence: Evidence) -> Judgement | None:
    if evidence.timed_out or evidence.exit_code == _TIMEOUT_EXIT_CODE:
        return Judgement("transient", "timeout", "the step timed out")
    if evidence.exit_code == RETRYABLE_EXIT_CODE:
        return Judgement(
            "transient", "runner_says_retry", "the runner exited 75, which means retry"
        )
    return None


def _never_started(evidence: Evidence) -> Judgement | None:
    if evidence.log is None or evidence.log.started or evidence.log.stop_reason:
        return None
    why = (
        f"the agent never started (exit {evidence.exit_code}, and the log has no "
        "agent_start), as happens with an empty prompt or a wrong provider"
    )
    return Judgement("permanent", "never_started", why)


def _killed(evidence: Evidence) -> Judgement | None:
    code = evidence.exit_code
    if code < 0 or 128 < code < 160:  # a shell reports signal N as 128 + N
        number = -code if code < 0 else code - 128
        return Judgement("transient", "killed", f"the step was killed by signal {number}")
    return None


def _unclean_end(log: LogFacts | None) -> Judgement | None:
    if log is None:
        return None
    if log.aborted or log.stop_reason == "aborted":
        return Judgement("permanent", "aborted", "the agent was aborted")
    if log.stop_reason == "error" and not log.recovering:
        why = f"the agent ended on an error of no known kind ({_said(log)})"
        return Judgement("permanent", "unknown_error", why)
    if not log.finished:
        return Judgement("transient", "cut_log", "the log stops before the end of the run")
    if log.damaged:
        why = f"the agent's last message, in log line {log.line}, is cut or damaged"
        return Judgement("transient", "cut_log", why)
    if log.retries_failed:
        return Judgement("permanent", "retries_failed", "the agent settled after failed retries")
    if not log.ended_well:
        why = f"the agent settled without finishing (stopReason {quote(log.stop_reason)})"
        return Judgement("permanent", "unfinished", why)
    return None


def _bad_exit(evidence: Evidence) -> Judgement | None:
    if evidence.exit_code:
        return Judgement("permanent", "exit_code", f"the step exited {evidence.exit_code}")
    return None


def _missing_deliverable(evidence: Evidence) -> Judgement | None:
    problems = [f"{quote(f.path, 300)} is {f.problem}" for f in evidence.deliverables if f.problem]
    if problems:
        why = f"{_ended_well(evidence)}, but {' and '.join(problems)}"
        return Judgement("permanent", "no_deliverable", why)
    return None


def _success(evidence: Evidence) -> Judgement:
    files = " and ".join(quote(found.path, 300) for found in evidence.deliverables)
    return Judgement("success", "delivered", f"{_ended_well(evidence)}, and delivered {files}")


def _ended_well(evidence: Evidence) -> str:
    return "the agent settled cleanly with exit 0" if evidence.log else "the step exited 0"


def _said(log: LogFacts) -> str:
    return f"log line {log.line}: {quote(log.error_message, 300)}"
