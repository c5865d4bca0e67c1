"""Run a step: check its inputs, launch it, judge it, and try again only what is transient."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from receivers.step import eventlog, prompt
from receivers.step.cancellation import Cancellation
from receivers.step.claims import Claimed, claim
from receivers.step.console import Console
from receivers.step.judge import Evidence, Judgement, judge
from receivers.step.launch import launch
from receivers.step.loglines import UnreadableLog
from receivers.step.plan import Step, not_ready
from receivers.step.records import Records, describe, set_aside
from receivers.support.text import quote

FIRST_PAUSE_SECONDS = 10  # after a rate limit that names no time; it doubles with each attempt
MAX_PAUSE_SECONDS = 60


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


def run(
    step: Step, run_url: str, records: Records, cancellation: Cancellation, console: Console
) -> StepOutcome:
    """Always ends in an outcome, so that there is always something to report.

    `run_url` identifies the run that gets the report. It is empty if there is none.
    """
    with ExitStack() as held:
        runner = _Runner(step, run_url, records, cancellation, console, held)
        outcome = runner.attempt(1)
        while outcome.is_worth_retrying and outcome.attempts <= step.retries:
            seconds = pause_after(outcome, step.max_pause)
            console.say(
                f"{outcome.judgement.sentence} Starting afresh"
                f"{f' in {seconds:g} s' if seconds else ''}: "
                f"attempt {outcome.attempts + 1} of {step.retries + 1}."
            )
            if cancellation.wait(seconds):
                return runner.conclude(outcome)
            outcome = runner.attempt(outcome.attempts + 1)
        return outcome


def pause_after(outcome: StepOutcome, max_pause: float) -> float:
    seconds = outcome.judgement.retry_after
    if seconds is None:
        doubled = FIRST_PAUSE_SECONDS * 2 ** (outcome.attempts - 1)
        seconds = doubled if outcome.judgement.rate_limited else 0
    return min(seconds, max_pause)


@dataclass
class _Runner:
    step: Step
    run_url: str
    records: Records
    cancellation: Cancellation
    console: Console
    held: ExitStack  # what stays open until the step is over

    def attempt(self, number: int) -> StepOutcome:
        paths: dict[str, Any] = {"set_aside": []}
        evidence, duplicate = None, False
        try:
            judgement = not_ready(self.step) or (self._prepare() if number == 1 else None)
            if judgement is None:
                evidence = self._launch(number, paths)
                judgement = judge(evidence)
        except Claimed as error:
            why = f"another step is working on {quote(str(error.place), 300)}"
            judgement = Judgement(
                "permanent", "deliverable_busy", f"{why}, so nothing was launched"
            )
            duplicate = error.same_run
        except UnreadableLog as error:
            judgement = Judgement("permanent", "unreadable_log", str(error))
        except OSError as error:
            cause = f"{quote(str(error.filename))}: " if error.filename else ""
            why = f"the step could not be run ({cause}{error.strerror or error})"
            judgement = Judgement("permanent", "cannot_run", why)
        return self.conclude(StepOutcome(judgement, evidence, number, duplicate), **paths)

    def conclude(self, outcome: StepOutcome, **paths: Any) -> StepOutcome:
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
        self._locks = [enter(claim(place, self.run_url)) for place in step.places]
        self._stdin = enter(self.records.out_of_reach(self.console.say)) / "stdin"
        self.held.callback(self._stdin.unlink, missing_ok=True)
        if not step.reads_stdin and prompt.is_waiting_in_a_pipe():
            self.console.say("Standard input is not read. Use --stdin to give it to the command.")
        if not prompt.save(self._stdin, step.reads_stdin, step.timeout, self.cancellation):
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
        out, err = folder / "stdout.log", folder / "stderr.log"
        paths |= {"stdout": final_place(out), "stderr": final_place(err)}
        with out.open("w+b") as stdout, err.open("wb") as stderr:
            self.records.hold(out, err, self.records.trace_file)
            with self.console.following([err] if step.reads_events else [out, err]):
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
            stdout.seek(0)
            log = eventlog.read(stdout) if step.reads_events else None
        found = [each.inspect(ended.unfinished) for each in step.deliverables]
        return Evidence(ended.exit_code, found, log, ended.timed_out)
