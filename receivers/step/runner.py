"""Run a step: check its inputs, launch it, judge it, and try again only what is transient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from receivers.step import eventlog
from receivers.step.deliverables import NOT_A_FILE, OUTSIDE, Deliverable
from receivers.step.judge import Evidence, Judgement, judge, refuse
from receivers.step.launch import Cancellation, launch
from receivers.step.loglines import UnreadableLog
from receivers.step.records import Records, describe, set_aside
from receivers.support.text import quote


@dataclass(frozen=True)
class Step:
    command: Sequence[str]
    workspace: Path
    deliverables: Sequence[Deliverable]
    required: Sequence[Path]
    reads_events: bool
    retries: int
    timeout: float | None


class StepOutcome(NamedTuple):
    judgement: Judgement
    evidence: Evidence | None  # None if the command was not launched
    attempts: int

    @property
    def cancelled(self) -> bool:
        return self.judgement.code == "cancelled"


def run(
    step: Step, records: Records, cancellation: Cancellation, say: Callable[[str], None]
) -> StepOutcome:
    """Always ends in an outcome, so that there is always something to report."""
    for number in range(1, step.retries + 2):
        kept: dict[str, Any] = {"set_aside": []}
        evidence = None
        try:
            if refusal := _not_ready(step):
                judgement = refusal
            else:
                evidence = _attempt(step, number, records, cancellation, say, kept)
                judgement = judge(evidence)
        except UnreadableLog as error:
            judgement = Judgement("permanent", "unreadable_log", str(error))
        except OSError as error:
            why = f"the step could not be run ({quote(str(error.filename))}: {error.strerror})"
            judgement = Judgement("permanent", "cannot_run", why)
        if cancellation.by:
            why = f"the step was cancelled by {cancellation.by.name}"
            judgement = Judgement("permanent", "cancelled", why)
        try:
            records.trace(attempt=number, **describe(judgement, evidence), **kept)
        except OSError as error:
            say(f"Cannot write {records.trace_file}: {error.strerror}.")
        if judgement.verdict != "transient" or number > step.retries:
            break
        say(f"{judgement.sentence} Starting afresh: attempt {number + 1} of {step.retries + 1}.")
    return StepOutcome(judgement, evidence, number)


def _not_ready(step: Step) -> Judgement | None:
    for deliverable in step.deliverables:
        # Neither is ours to move, and no attempt could mend it.
        if (found := deliverable.inspect()).problem in (OUTSIDE, NOT_A_FILE):
            return refuse(found)
    places = [place for deliverable in step.deliverables for place in deliverable.places]
    for path in step.required:
        if not path.is_file():
            problem = "is missing"
        elif _is_blank(path):
            problem = "is empty"
        elif path.resolve() in places:
            problem = "is also a deliverable, which must not exist before the step"
        else:
            continue
        why = f"the required input {quote(str(path), 300)} {problem}, so nothing was launched"
        return Judgement("permanent", "missing_input", why)
    return None


def _is_blank(path: Path) -> bool:
    """An editor's idea of an empty file has a newline or a byte order mark."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return all(chunk.isspace() for chunk in iter(lambda: file.read(65536), ""))


def _attempt(
    step: Step,
    number: int,
    records: Records,
    cancellation: Cancellation,
    say: Callable[[str], None],
    kept: dict[str, Any],
) -> Evidence:
    """`kept` gains the paths for the trace, even if the attempt goes no further."""
    folder = records.attempt_folder(number)
    for place, target in set_aside(step.deliverables, folder):
        kept["set_aside"].append(str(target))
        records.hold(target)
        say(f"{place} was there before attempt {number}, and is set aside as {target}")
    out, err = folder / "stdout.log", folder / "stderr.log"
    kept |= {"stdout": str(out), "stderr": str(err)}
    # All opened before the launch, so that a command which cleans its workspace cannot hide them.
    with (
        out.open("wb") as stdout,
        err.open("wb") as stderr,
        out.open("rb") as output,
        err.open("rb") as errors,
    ):
        records.hold(out, err, records.trace_file)
        exit_code, timed_out = launch(
            step.command,
            cwd=step.workspace,
            attempt=number,
            stdout=stdout,
            stderr=stderr,
            echo=[errors] if step.reads_events else [output, errors],
            timeout=step.timeout,
            cancellation=cancellation,
        )
        records.put_back()
        log = eventlog.read(output) if step.reads_events else None
    return Evidence(exit_code, [each.inspect() for each in step.deliverables], log, timed_out)
