"""The whole of `run-step`: run the step, report its outcome, and choose the exit code."""

from pathlib import Path
from typing import NamedTuple

from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.step import runner
from receivers.step.cancellation import Cancellation
from receivers.step.console import Console
from receivers.step.judge import EXIT_CODES
from receivers.step.plan import Step
from receivers.step.records import Records
from receivers.step.report import ReportTo, report

UNDELIVERED = 69  # EX_UNAVAILABLE


class Supervised(NamedTuple):
    outcome: runner.StepOutcome
    trace_file: Path
    reported: bool | None  # None if no report was due
    exit_code: int


def supervise(step: Step, records_folder: Path, to: ReportTo | None) -> Supervised:
    """This takes over the process's signals and children, so call it only from a command."""
    cancellation = Cancellation()
    cancellation.listen()
    records, console = Records(records_folder, step.workspace), Console()
    run_url = to.run.callbacks[PLATFORM_TERMINAL] if to else ""
    outcome = runner.run(step, run_url, records, cancellation, console)
    # The report comes before we wait for any output, which can fail or block.
    reported = None
    if to and outcome.duplicate:
        console.say(f"Nothing is posted, because the other step reports to the run {to.run.id}.")
    elif to:
        reported = report(to, outcome, records, cancellation, console.say)
    cancellation.stop_listening()
    console.flush()

    exit_code = EXIT_CODES[outcome.judgement.verdict]
    if reported is False:
        exit_code = UNDELIVERED
    elif outcome.cancelled and cancellation.by:
        exit_code = 128 + cancellation.by
    return Supervised(outcome, records.trace_file, reported, exit_code)
