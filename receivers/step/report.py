"""Close the caller's run with a step's outcome, through the reference sender."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from receivers.protocol.api import Name, Token
from receivers.protocol.contract import PLATFORM_TERMINAL, Role, callback_for
from receivers.protocol.story import RUNNER_STATUSES, Caller
from receivers.sender.delivery import Undelivered, deliver
from receivers.sender.notifier import Ending, notice
from receivers.step.cancellation import TICK_SECONDS, Cancellation
from receivers.step.records import Records
from receivers.step.runner import StepOutcome
from receivers.support.text import counted, printable

REPORT_SECONDS = 15
_SECONDS_AFTER_A_SIGNAL = 2
_MAX_RUN_FILE = 1024 * 1024


class BadRunFile(Exception):
    pass


class OpenRun(msgspec.Struct):
    """What a report needs of the output of `receivers runs create --json`."""

    id: Name
    task_id: Name
    token: Token
    callbacks: dict[str, str]
    roles: dict[str, Role] = {}

    @property
    def result_callback(self) -> str:
        return callback_for("result", self.callbacks, self.roles) or "result"

    def __post_init__(self) -> None:
        for name in (PLATFORM_TERMINAL, self.result_callback):
            if not self.callbacks.get(name, "").startswith(("http://", "https://")):
                raise ValueError(f"`callbacks` has no http URL for {name}")


class Receipt(NamedTuple):
    callback: str
    stays: str | None  # the run's status, if it had already closed the other way


def read_run(path: Path) -> OpenRun:
    try:
        with path.open("rb") as file:
            return msgspec.convert(json.loads(file.read(_MAX_RUN_FILE)), OpenRun)
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise BadRunFile(
            printable(f"{path}: {cause}. ")
            + "It should be the output of `receivers runs create --json`, for a bound run."
        ) from None


def report(
    run: OpenRun,
    outcome: StepOutcome,
    records: Records,
    seconds: float,
    cancellation: Cancellation,
    say: Callable[[str], None],
) -> bool:
    """Post the outcome within `seconds`, and record how that went. False if it was not accepted."""
    callback = stays = failure = None
    try:
        callback, stays = _within(
            seconds, cancellation, lambda: _post_outcome(run, records.step_id, outcome)
        )
        say(f"Posted {callback} to the run {run.id}.")
        if stays:
            say(f"Warning: that run had already closed, and stays {stays}. Report to a new one.")
    except Undelivered as error:
        failure = str(error)
        say(f"Error: the report was NOT DELIVERED, and the run {run.id} may be open: {failure}")
    with suppress(OSError):  # the user was told when the attempt's line could not be written
        records.trace(reported_to=run.id, callback=callback, undelivered=failure, stays=stays)
    return failure is None


def _within(seconds: float, cancellation: Cancellation, post: Callable[[], Receipt]) -> Receipt:
    """Post in a thread: no socket timeout covers a name look-up or a reply that trickles in."""
    receipt: Future[Receipt] = Future()

    def work() -> None:
        try:
            receipt.set_result(post())
        except Exception as error:
            receipt.set_exception(error)

    signals = len(cancellation.signals)  # an earlier signal must not cut its own report short
    deadline = time.monotonic() + seconds
    threading.Thread(target=work, daemon=True).start()
    while not wait([receipt], TICK_SECONDS).done:
        if time.monotonic() > deadline:
            raise Undelivered(f"the receiver did not accept it within {seconds:g} s")
        if late := cancellation.signals[signals:]:
            if wait([receipt], _SECONDS_AFTER_A_SIGNAL).done:
                break
            raise Undelivered(f"{late[0].name} came before the receiver accepted it")
    return receipt.result()


def _post_outcome(run: OpenRun, step_id: str, outcome: StepOutcome) -> Receipt:
    """Raises `Undelivered`."""
    judgement, evidence, attempts = outcome.judgement, outcome.evidence, outcome.attempts
    if evidence and judgement.verdict == "success":
        result = {
            "task_id": run.task_id,
            "summary": judgement.sentence,
            "attempts": attempts,
            "deliverables": [
                {"path": found.path, "size": found.size, "sha256": found.sha256}
                for found in evidence.deliverables
            ],
        }
        return _post(run, run.result_callback, result, "done")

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
    caller = Caller(caller_run_id=run.id, token=run.token, callbacks=run.callbacks)
    return _post(run, PLATFORM_TERMINAL, notice(ending, caller), "failed")


def _post(run: OpenRun, callback: str, body: Mapping[str, object], status: str) -> Receipt:
    reply = deliver(run.callbacks[callback], run.token, body)
    with suppress(ValueError, RecursionError):  # a real receiver's reply need not be like ours
        match json.loads(reply):
            case {"effect": "event_only", "status": str(stays)} if stays != status:
                return Receipt(callback, stays)
    return Receipt(callback, None)
