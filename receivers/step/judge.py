"""The step rules, as a pure function from evidence to a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from receivers.step import provider_errors
from receivers.step.agents.reader import LogFacts
from receivers.step.deliverables import OUTSIDE, Found
from receivers.support.text import quote

StepVerdict = Literal["success", "transient", "permanent"]

_TIMEOUT_EXIT_CODE = 124  # that of timeout(1)
EXIT_CODES: dict[StepVerdict, int] = {"success": 0, "transient": 75, "permanent": 1}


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
    retry_after: float | None = None  # the seconds that the provider asked us to wait

    @property
    def sentence(self) -> str:
        heading = "Success" if self.verdict == "success" else f"{self.verdict.title()} failure"
        return f"{heading}: {self.why}."


class StepOutcome(NamedTuple):
    judgement: Judgement
    evidence: Evidence | None  # None if the command was not launched
    attempts: int
    duplicate: bool = False  # another step has the same deliverable, and reports to the same run

    @property
    def cancelled(self) -> bool:
        return self.judgement.code == "cancelled"

    @property
    def is_worth_retrying(self) -> bool:
        # Without evidence, standard input did not end in time, and it cannot be read twice.
        return self.judgement.verdict == "transient" and self.evidence is not None


def judge(evidence: Evidence) -> Judgement:
    """The first rule that applies decides."""
    log = evidence.log
    provider = _provider_error(log) if log and not log.aborted else None
    return (
        next((refuse(found) for found in evidence.deliverables if found.problem == OUTSIDE), None)
        # The event log outranks the runner: no exit code makes a 401 worth retrying.
        or (provider if provider and provider.verdict == "permanent" else None)
        or _runner_says_transient(evidence)
        or provider
        or _killed(evidence.exit_code)
        or (_bad_ending(log, evidence.exit_code) if log else None)
        or _of_deliverables(evidence)
    )


def refuse(found: Found) -> Judgement:
    why = f"the deliverable {quote(found.path, 300)} is refused, as it is {found.problem}"
    return Judgement("permanent", "deliverable_refused", why)


def _provider_error(log: LogFacts) -> Judgement | None:
    # While the agent is recovering from an overflow, that error is not how the run ended.
    if log.recovering:
        return None
    if log.recovery_error:
        judgement = _of_error(log.recovery_error, f"while recovering from log line {log.line}")
        if judgement.verdict == "transient":
            return judgement
    if log.stop_reason == "error":
        return _of_error(log.error_message or "", f"log line {log.line}")
    if log.stop_reason == "stop" and log.empty:
        why = f"the provider's last reply (log line {log.line}) is empty, so work may be half done"
        return Judgement("transient", "empty_reply", why)
    return None


def _of_error(message: str, place: str) -> Judgement:
    kind = provider_errors.classify(message)
    why = f"{kind.words} ({place}: {quote(message, 300)})"
    verdict: StepVerdict = "permanent" if kind.permanent else "transient"
    return Judgement(verdict, kind.code, why, provider_errors.named_wait(message))


def _runner_says_transient(evidence: Evidence) -> Judgement | None:
    if evidence.timed_out or evidence.exit_code == _TIMEOUT_EXIT_CODE:
        return Judgement("transient", "timeout", "the step timed out")
    if evidence.exit_code == EXIT_CODES["transient"]:
        return Judgement(
            "transient", "runner_says_retry", "the runner exited 75, which means retry"
        )
    return None


def _killed(code: int) -> Judgement | None:
    if code < 0 or 128 < code < 160:  # a shell reports signal N as 128 + N
        number = -code if code < 0 else code - 128
        return Judgement("transient", "killed", f"the step was killed by signal {number}")
    return None


def _bad_ending(log: LogFacts, exit_code: int) -> Judgement | None:
    if log.unreadable:
        return Judgement("permanent", "unreadable_log", log.unreadable)
    if not (log.started or log.stop_reason):
        why = (
            f"the agent never started (exit {exit_code}, and the log shows no start), "
            "as happens with an empty prompt or a wrong provider"
        )
        return Judgement("permanent", "never_started", why)
    if log.aborted or log.stop_reason == "aborted":
        return Judgement("permanent", "aborted", "the agent was aborted")
    if not log.finished:
        return Judgement("transient", "cut_log", "the log stops before the end of the run")
    if log.damaged:
        why = f"the agent's last message, in log line {log.line}, is cut or damaged"
        return Judgement("transient", "cut_log", why)
    if log.retries_failed:
        return Judgement("permanent", "retries_failed", "the agent settled after failed retries")
    if not log.ended_well:
        why = f"the agent stopped without finishing (its reason: {quote(log.stop_reason)})"
        return Judgement("permanent", "unfinished", why)
    if log.failed_prompt:
        why = f"an earlier prompt of this invocation failed ({log.failed_prompt})"
        return Judgement("permanent", "prompt_failed", why)
    return None


def _of_deliverables(evidence: Evidence) -> Judgement:
    if evidence.exit_code:
        return Judgement("permanent", "exit_code", f"the step exited {evidence.exit_code}")
    ended = "the agent settled cleanly with exit 0" if evidence.log else "the step exited 0"
    problems = [f"{quote(f.path, 300)} is {f.problem}" for f in evidence.deliverables if f.problem]
    if problems:
        return Judgement("permanent", "no_deliverable", f"{ended}, but {' and '.join(problems)}")
    files = " and ".join(quote(found.path, 300) for found in evidence.deliverables)
    return Judgement("success", "delivered", f"{ended}, and delivered {files}")
