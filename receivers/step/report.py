"""Close the caller's run with a step's outcome, through the reference sender."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from receivers.protocol.api import Name, Token
from receivers.protocol.contract import PLATFORM_TERMINAL, Role, callback_for
from receivers.protocol.story import RUNNER_STATUSES, Caller
from receivers.sender.delivery import deliver
from receivers.sender.notifier import Ending, notice
from receivers.step.runner import StepOutcome
from receivers.support.text import counted, printable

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


def report(run: OpenRun, step_id: str, outcome: StepOutcome) -> Receipt:
    """Post the outcome. Raises `Undelivered`."""
    judgement, evidence, attempts = outcome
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

    # runner_status is the job's own account: "success" here is exactly the 63e5 case.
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
