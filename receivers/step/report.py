"""Close the caller's run with a step's outcome, through the reference sender."""

import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from receivers.contract.lifecycle import RUNNER_STATUSES
from receivers.contract.notice import Ending
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.sender.notifier import notice
from receivers.sender.retries import Undelivered
from receivers.step.cancellation import Cancellation
from receivers.step.records import Records
from receivers.step.runfile import OpenRun
from receivers.step.runner import StepOutcome
from receivers.support.text import counted, quote

REPORT_SECONDS = 15
_SECONDS_AFTER_A_SIGNAL = 2


class ReportTo(NamedTuple):
    run: OpenRun
    fields: Mapping[str, str]  # added to the body
    seconds: float  # for the whole report, including its retries


def report(
    to: ReportTo,
    outcome: StepOutcome,
    records: Records,
    cancellation: Cancellation,
    say: Callable[[str], None],
) -> bool:
    """Post the outcome, and record how that went. False if it was not accepted."""
    from receivers.sender.delivery import deliver  # `judge` should not pay for aiohttp's import.

    run, fields, seconds = to
    callback, body = _compose(run, records.step_id, outcome)
    # A configured receiver may require more fields. Its sample body names them.
    sample = run.samples.get(callback, {})
    known = {"text": outcome.judgement.sentence, "caller_run_id": run.id}
    body = {name: known[name] for name in known if name in sample} | dict(fields) | body
    if lacking := {name: value for name, value in sample.items() if name not in body}:
        body |= lacking | {"sample_fields": list(lacking)}
        say(
            f"Warning: the report has only a sample value for {', '.join(map(quote, lacking))}. "
            "Give a real one with --field NAME=TEXT."
        )
    posted = stays = failure = None
    try:
        url, stopped = run.callbacks[callback], _after_a_new_signal(cancellation)
        reply = deliver(url, run.token, body, seconds=seconds, waiting=say, stopped=stopped)
        posted, stays = callback, _stays(reply, callback)
        say(f"Posted {callback} to the run {run.id}.")
        if stays:
            say(f"Warning: that run had already closed, and stays {stays}. Report to a new one.")
    except Undelivered as error:
        failure = str(error)
        say(f"Error: the report was NOT DELIVERED, and the run {run.id} may be open: {failure}")
    with suppress(OSError):  # the user was told when the attempt's line could not be written
        records.trace(reported_to=run.id, callback=posted, undelivered=failure, stays=stays)
    return failure is None


def _after_a_new_signal(cancellation: Cancellation) -> Callable[[], str | None]:
    """Says why to stop, shortly after a signal. An earlier signal must not stop its own report."""
    earlier, deadline = len(cancellation.signals), math.inf

    def stopped() -> str | None:
        nonlocal deadline
        if late := cancellation.signals[earlier:]:
            deadline = min(deadline, time.monotonic() + _SECONDS_AFTER_A_SIGNAL)
            if time.monotonic() >= deadline:
                return f"{late[0].name} came before the receiver accepted it"
        return None

    return stopped


def _compose(run: OpenRun, step_id: str, outcome: StepOutcome) -> tuple[str, dict[str, object]]:
    """The callback that reports this outcome, and its body."""
    judgement, evidence, attempts = outcome.judgement, outcome.evidence, outcome.attempts
    if evidence and judgement.verdict == "success":
        result: dict[str, object] = {
            "task_id": run.task_id,
            "summary": judgement.sentence,
            "attempts": attempts,
            "deliverables": [
                {"path": found.path, "size": found.size, "sha256": found.sha256}
                for found in evidence.deliverables
            ],
        }
        return run.result_callback, result

    # runner_status says only how the command ended. It is "success" if a failed step exited 0.
    event_type = "job.failed"
    if outcome.cancelled:
        event_type = "job.cancelled"
    elif evidence and evidence.exit_code == 0 and not evidence.timed_out:
        event_type = "job.succeeded"
    ending = Ending(
        task_id=run.task_id,
        run_id=step_id,
        state="cancelled" if outcome.cancelled else "failed",
        actor="platform",
        event_type=event_type,
        summary=f"{judgement.code}: {judgement.sentence} ({counted(attempts, 'attempt')})",
        runner_status=RUNNER_STATUSES[event_type],
    )
    return PLATFORM_TERMINAL, {**notice(ending, run.id, run.token)}


def _stays(reply: bytes, callback: str) -> str | None:
    """The run's status, if the reply says that it had already closed the other way."""
    status = "failed" if callback == PLATFORM_TERMINAL else "done"
    with suppress(ValueError, RecursionError):  # a real receiver may answer with any body, or none
        match json.loads(reply):
            case {"effect": "event_only", "status": str(stays)} if stays != status:
                return stays
    return None
