"""Run a step: check its inputs, launch it, judge it, retry what is transient, and report."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from receivers.step import eventlog
from receivers.step.agents.reader import LogFacts
from receivers.step.cancellation import Cancellation
from receivers.step.claims import Claimed, claim
from receivers.step.console import Console, input_is_waiting_in_a_pipe, save_input
from receivers.step.deliverables import NOT_A_FILE, OUTSIDE, Deliverable, identities, is_blank
from receivers.step.judge import EXIT_CODES, Evidence, Judgement, StepOutcome, judge, refuse
from receivers.step.launch import launch
from receivers.step.provider_errors import RATE_LIMIT
from receivers.step.records import Records, describe, set_aside
from receivers.step.report import Report
from receivers.support.text import quote

FIRST_PAUSE_SECONDS = 10  # after a rate limit that names no time; it doubles with each attempt
MAX_PAUSE_SECONDS = 60
_STANDARD_INPUT = 0
_UNDELIVERED = 69  # EX_UNAVAILABLE

# What `--events` takes: detect an event log, insist on one agent's, or look for none.
EVENTS = ("auto", *eventlog.READERS, "none")
# Standard output is shown up to the place where an event log begins.
_LOG_BEGINS = {"auto": eventlog.FIRST_LINE, "none": None}
_AT_ONCE = re.compile(b"")


@dataclass(frozen=True)
class Step:
    command: Sequence[str]
    workspace: Path
    deliverables: Sequence[Deliverable]
    required: Sequence[Path]
    events: str
    retries: int
    timeout: float | None
    reads_stdin: bool
    max_pause: float

    @property
    def places(self) -> list[Path]:
        # Sorted, so that one of two steps with the same deliverables can claim them all.
        return sorted({place for each in self.deliverables for place in each.places})


class Finished(NamedTuple):
    outcome: StepOutcome
    reported: bool | None  # None if no report was due
    exit_code: int


def run(step: Step, records: Records, report: Report | None) -> Finished:
    """This takes over the process's signals and children, so call it only from a command."""
    cancellation, console = Cancellation(), Console()
    cancellation.listen()
    with ExitStack() as held:
        outcome = _Runner(step, report, records, cancellation, console, held).attempts()
    # The report comes before we wait for any output, which can fail or block.
    reported = None
    if report and outcome.duplicate:
        console.say(f"Nothing is posted, as the other step reports to the run {report.run.id}.")
    elif report:
        reported = report.send(outcome, records, cancellation, console.say)
    cancellation.stop_listening()
    console.flush()

    exit_code = EXIT_CODES[outcome.judgement.verdict]
    if reported is False:
        exit_code = _UNDELIVERED
    elif outcome.cancelled and cancellation.by:
        exit_code = 128 + cancellation.by
    return Finished(outcome, reported, exit_code)


def pause_after(outcome: StepOutcome, max_pause: float) -> float:
    seconds = outcome.judgement.retry_after
    if seconds is None:
        doubled = FIRST_PAUSE_SECONDS * 2 ** (outcome.attempts - 1)
        seconds = doubled if outcome.judgement.code == RATE_LIMIT.code else 0
    return min(seconds, max_pause)


def _not_ready(step: Step) -> Judgement | None:
    """The reason why the step must not be launched, if there is one."""
    for deliverable in step.deliverables:
        # We must not move either of these away, and no attempt could correct it.
        if (found := deliverable.inspect()).problem in (OUTSIDE, NOT_A_FILE):
            return refuse(found)
    for path in step.required:
        if not path.is_file():
            problem = "is missing"
        elif is_blank(path):
            problem = "is empty"
        elif path.resolve() in step.places:
            problem = "is also a deliverable, which must not exist before the step"
        else:
            continue
        why = f"the required input {quote(str(path), 300)} {problem}, so nothing was launched"
        return Judgement("permanent", "missing_input", why)
    return None


@dataclass
class _Runner:
    step: Step
    report: Report | None
    records: Records
    cancellation: Cancellation
    console: Console
    held: ExitStack  # what stays open until the step is over

    def attempts(self) -> StepOutcome:
        """Always ends in an outcome, so that there is always something to report."""
        outcome, most = self._attempt(1), self.step.retries + 1
        while outcome.is_worth_retrying and outcome.attempts < most:
            seconds = pause_after(outcome, self.step.max_pause)
            self.console.say(
                f"{outcome.judgement.sentence} Starting afresh"
                f"{f' in {seconds:g} s' if seconds else ''}: "
                f"attempt {outcome.attempts + 1} of {most}."
            )
            if self.cancellation.wait(seconds):
                return self._conclude(outcome)
            outcome = self._attempt(outcome.attempts + 1)
        return outcome

    def _attempt(self, number: int) -> StepOutcome:
        paths: dict[str, Any] = {"set_aside": []}
        evidence, duplicate = None, False
        try:
            judgement = _not_ready(self.step) or (self._prepare() if number == 1 else None)
            if judgement is None:
                evidence = self._launch(number, paths)
                judgement = judge(evidence)
            if self.report and judgement.verdict == "success":
                judgement = self.report.read_files() or judgement
        except Claimed as error:
            judgement = Judgement("permanent", "deliverable_busy", str(error))
            duplicate = error.same_run
        except OSError as error:
            cause = f"{quote(str(error.filename))}: " if error.filename else ""
            why = f"the step could not be run ({cause}{error.strerror or error})"
            judgement = Judgement("permanent", "cannot_run", why)
        return self._conclude(StepOutcome(judgement, evidence, number, duplicate), **paths)

    def _conclude(self, outcome: StepOutcome, **paths: Any) -> StepOutcome:
        """Write the outcome to the trace. A signal outranks any other judgement."""
        outcome = outcome._replace(judgement=self._cancelled() or outcome.judgement)
        try:
            described = describe(outcome.judgement, outcome.evidence)
            self.records.trace(attempt=outcome.attempts, **described, **paths)
        except OSError as error:
            self.console.say(f"Cannot write {self.records.trace_file}: {error.strerror}.")
        return outcome

    def _cancelled(self) -> Judgement | None:
        if by := self.cancellation.by:
            return Judgement("permanent", "cancelled", f"the step was cancelled by {by.name}")
        return None

    def _prepare(self) -> Judgement | None:
        """Set up what all attempts share. Returns a judgement if nothing should be launched."""
        step, enter = self.step, self.held.enter_context
        run_key = self.report.run_key if self.report else ""
        self._locks = [enter(claim(place, run_key)) for place in step.places]
        self._stdin = enter(self.records.outside_the_workspace(self.console.say)) / "stdin"
        self.held.callback(self._stdin.unlink, missing_ok=True)
        if not step.reads_stdin and input_is_waiting_in_a_pipe():
            self.console.say("Standard input is not read. Use --stdin to give it to the command.")
        if not save_input(self._stdin, step.reads_stdin, step.timeout, self.cancellation):
            why = "standard input did not end within the timeout, so nothing was launched"
            return Judgement("transient", "timeout", why)
        return self._cancelled()

    def _launch(self, number: int, paths: dict[str, Any]) -> Evidence:
        """`paths` gains the records' paths for the trace, even if the attempt goes no further."""
        step, final_place = self.step, self.records.final_place
        folder = self.records.attempt_folder(number)
        for place, target in set_aside(step.deliverables, folder):
            paths["set_aside"].append(kept := final_place(target))
            self.records.hold(target)
            self.console.say(
                f"{place} was there before attempt {number}, and is set aside as {kept}"
            )
        inputs = identities([*step.required, _STANDARD_INPUT])  # an input that is moved keeps these
        out, err = folder / "stdout.log", folder / "stderr.log"
        paths |= {"stdout": final_place(out), "stderr": final_place(err)}
        with out.open("w+b") as stdout, err.open("wb") as stderr:
            self.records.hold(out, err, self.records.trace_file)
            with self.console.following(out, err, _LOG_BEGINS.get(step.events, _AT_ONCE)):
                ended = launch(
                    step.command,
                    cwd=step.workspace,
                    attempt=number,
                    stdin=self._stdin,
                    stdout=stdout,
                    stderr=stderr,
                    deliverables=step.places,
                    locks=self._locks,
                    timeout=step.timeout,
                    cancellation=self.cancellation,
                )
            self.records.put_back()
            log = self._read_log(stdout)
        inputs |= identities([*step.required, _STANDARD_INPUT])
        found = [each.inspect(inputs, ended.unfinished) for each in step.deliverables]
        return Evidence(ended.exit_code, found, log, ended.timed_out)

    def _read_log(self, stdout: BinaryIO) -> LogFacts | None:
        stdout.seek(0)
        token = self.report.run.token if self.report else None
        if self.step.events == "none":
            return None
        if self.step.events != "auto":
            return eventlog.read(stdout, token, agent=self.step.events)
        log = eventlog.read_if_log(stdout, token)
        if log and log.unreadable:
            self.console.say("The output looks like a log. If it is not one, use --events none.")
        return log
