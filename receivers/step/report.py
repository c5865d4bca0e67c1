"""Close the caller's run with a step's outcome.

A report holds only what the step produced and what the user gave, and never a sample's value.
"""

import json
import math
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from receivers.contract import jsontext, notice
from receivers.contract.lifecycle import ENDS_TASK_AS, RUNNER_STATUSES, EventName
from receivers.contract.rules import MAX_BODY, PLATFORM_TERMINAL, Role, callback_for
from receivers.control.api import Name, Token
from receivers.sender.retries import Policy, Undelivered
from receivers.sender.urls import why_unsendable
from receivers.step.cancellation import Cancellation
from receivers.step.deliverables import Deliverable
from receivers.step.judge import Evidence, Judgement, StepOutcome
from receivers.step.records import Records
from receivers.support.errors import SetupError
from receivers.support.files import MAX_FILE, FileMistake
from receivers.support.text import counted, quote
from receivers.support.tokens import redact_json

REPORT_SECONDS = 300
SECONDS_AFTER_A_SIGNAL = 2


class OpenRun(msgspec.Struct):
    """The part of the output of `receivers runs create --json` that a report needs."""

    id: Name
    task_id: Name
    token: Token
    callbacks: dict[str, str]
    roles: dict[str, Role]
    samples: dict[str, dict[str, Any]]
    requires: dict[str, list[str]] | None = None
    match: dict[str, dict[str, Any]] = {}

    def __post_init__(self) -> None:
        for name in (PLATFORM_TERMINAL, self.result_callback):
            if why := why_unsendable(self.callbacks.get(name, ""), self.token):
                raise ValueError(f"{name} in `callbacks` cannot be sent, because {why}")

    @property
    def result_callback(self) -> str:
        return callback_for("result", self.roles) or "the result"

    def required(self, callback: str) -> list[str]:
        if self.requires is not None:
            return self.requires.get(callback, [])
        # The file does not say, so any field that the receiver's config added may be required.
        sample = self.samples.get(callback, {})
        return [name for name in sample if name != "text" or not self.has_our_text(callback)]

    def has_our_text(self, callback: str) -> bool:
        """Whether the body is still the stand-in's own guess, which is one free `text`."""
        return self.samples.get(callback, {}).get("text") == "the draft"


class FileField(NamedTuple):
    deliverable: Deliverable
    is_json: bool


class Report:
    """Create this before the launch. It refuses a report that the receiver is bound to refuse."""

    def __init__(
        self,
        run_file: Path,
        fields: Mapping[str, object],
        file_fields: Mapping[str, FileField],
        seconds: float,
    ) -> None:
        """Raises `FileMistake` or `SetupError`. `seconds` includes all the retries."""
        # `judge` should not wait for aiohttp, and after the launch the step could have changed it.
        from receivers.sender.delivery import deliver

        self._deliver = deliver
        self.run = _read_run(run_file)
        self._run_file = run_file
        self._fields = fields
        self._file_fields = file_fields
        self._from_files: dict[str, object] = dict.fromkeys(file_fields, "not read yet")
        self._seconds = seconds
        # Either callback may be the one that is due, so try both with an empty outcome.
        for judgement in (Judgement("success", "", ""), Judgement("permanent", "", "")):
            self._check(*self._compose(StepOutcome(judgement, Evidence(0, []), 0), step_id=""))

    @property
    def run_key(self) -> str:
        """Tells this run from any other. Runs may share a URL, and receivers may share an id."""
        return f"{self.run.callbacks[PLATFORM_TERMINAL]} {self.run.id}"

    def read_files(self) -> Judgement | None:
        """Fill the result's fields from the deliverables. Returns the failure, if that fails."""
        required = self.run.required(self.run.result_callback)
        for name, field in self._file_fields.items():
            try:
                self._from_files[name] = _content(field)
                if self._from_files[name] is None and name in required:
                    raise ValueError("holds only null")
            except ValueError as problem:
                path = quote(field.deliverable.inspect().path, 300)
                why = f"{path} cannot fill the field {quote(name)}, because it {problem}"
                return Judgement("permanent", "unusable_deliverable", why)
        return None

    def send(
        self,
        outcome: StepOutcome,
        records: Records,
        cancellation: Cancellation,
        say: Callable[[str], None],
    ) -> bool:
        """Post the outcome, and record how that went. False if it was not accepted."""
        run = self.run
        callback, body = self._compose(outcome, records.step_id)
        for name, value in self._fields.items():
            if body[name] != value and name not in self._file_fields:
                say(f"Warning: --field cannot replace the report's own {quote(name)}.")
        body = redact_json(body, run.token)
        # It is saved first, because we may be killed while we wait for the receiver.
        unsent = records.keep(f"unsent-{callback}.json", json.dumps(body), say)
        posted = stays = failure = None
        try:
            reply = self._deliver(
                run.callbacks[callback],
                run.token,
                body,
                seconds=self._seconds,
                waiting=lambda why: say(f"Waiting to post {callback} to the run {run.id}. {why}"),
                stopped=_after_a_new_signal(cancellation),
                # Notice soon when the receiver is back, and let no Retry-After use up all the time.
                policy=Policy(
                    first_wait=0.5, longest_wait=10, longest_retry_after=0.9 * self._seconds
                ),
            )
        except Undelivered as error:
            failure = str(error)
            say(f"Error: the report was NOT DELIVERED, and the run {run.id} may be open: {failure}")
            if unsent:
                say(f"Its body is kept in {unsent}. To send it, run:")
                say(f"  {self._resend_command(callback, unsent)}")
        else:
            posted, stays = callback, _conflicting_status(reply, callback)
            say(f"Posted {callback} to the run {run.id}.")
            if stays:
                say(f"Warning: that run had already closed, and stays {stays}. Use a new run.")
        with suppress(OSError):  # the user was told when the attempt's line could not be written
            if unsent and posted:
                unsent.unlink(missing_ok=True)
            kept = str(unsent) if unsent and failure else None
            records.trace(
                reported_to=run.id, callback=posted, undelivered=failure, unsent=kept, stays=stays
            )
        return failure is None

    def _compose(self, outcome: StepOutcome, step_id: str) -> tuple[str, dict[str, Any]]:
        """The callback that reports this outcome, and its body. Of two fields, the later wins."""
        run, judgement, evidence = self.run, outcome.judgement, outcome.evidence
        if not (evidence and judgement.verdict == "success"):
            ours = notice.body(_ending(outcome, run.task_id, step_id), run.id)
            match = run.match.get(PLATFORM_TERMINAL, {})
            return PLATFORM_TERMINAL, {**self._fields, **ours, **match}
        callback = run.result_callback
        has_free_text = run.has_our_text(callback) and "text" not in run.required(callback)
        return callback, {
            **({"text": judgement.sentence} if has_free_text else {}),
            "caller_run_id": run.id,
            **self._fields,
            "summary": judgement.sentence,
            "attempts": outcome.attempts,
            "deliverables": [
                {"path": found.path, "size": found.size, "sha256": found.sha256}
                for found in evidence.deliverables
            ],
            **self._from_files,
            "task_id": run.task_id,
            **run.match.get(callback, {}),
        }

    def _check(self, callback: str, body: Mapping[str, object]) -> None:
        is_result = callback != PLATFORM_TERMINAL
        for name in self._file_fields if is_result else ():
            if body[name] != self._from_files[name]:
                raise SetupError(f"--field-file cannot replace the report's own {quote(name)}.")
        if lacking := [name for name in self.run.required(callback) if body.get(name) is None]:
            needs = "requires" if self.run.requires is not None else "may require"
            how = ", or --field-file NAME=DELIVERABLE" if is_result else ""
            raise SetupError(
                f"The receiver {needs} {' and '.join(map(quote, lacking))} in {callback}, and no "
                "value was given, so nothing was launched. "
                f"Use --field NAME=TEXT or --field NAME:=JSON{how}."
            )

    def _resend_command(self, callback: str, body: Path) -> str:
        """The token and the URL's query stay in the run file, so this line shows neither."""
        run_file = shlex.quote(str(self._run_file.absolute()))
        url = shlex.quote(f".callbacks[{json.dumps(callback)}]")
        return (
            f"""jq -r '"Authorization: Bearer " + .token' {run_file} | curl -fsSg --path-as-is """
            f"-H @- -H 'Content-Type: application/json' --data-binary {shlex.quote(f'@{body}')} "
            f'--url "$(jq -r {url} {run_file})"'
        )


def _read_run(path: Path) -> OpenRun:
    try:
        with path.open("rb") as file:  # given bytes, json also reads UTF-16, as PowerShell saves it
            return msgspec.convert(json.loads(file.read(MAX_FILE)), OpenRun)
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        hint = " It should be the output of `receivers runs create --json`, for a bound run."
        raise FileMistake(path, cause, hint) from None


def _content(field: FileField) -> object:
    """Raises a `ValueError` whose message completes "The file ..."."""
    try:
        with field.deliverable.place.open("rb") as file:
            data = file.read(MAX_BODY + 1)
        if len(data) > MAX_BODY:
            raise ValueError(f"is over the limit of {MAX_BODY >> 20} MiB")
        return jsontext.parse(data, exact=False) if field.is_json else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text") from None
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror})") from None


def _ending(outcome: StepOutcome, task_id: str, step_id: str) -> notice.Ending:
    """The command is the task's job, and it makes no transition. So the job's end decides."""
    judgement, evidence = outcome.judgement, outcome.evidence
    event: EventName = "job.failed"
    if outcome.cancelled:
        event = "job.cancelled"
    elif evidence and evidence.exit_code == 0 and not evidence.timed_out:
        event = "job.succeeded"
    return notice.Ending(
        task_id=task_id,
        run_id=step_id,
        state=ENDS_TASK_AS[event],
        actor="platform",
        event_type=event,
        summary=f"{judgement.code}: {judgement.sentence} ({counted(outcome.attempts, 'attempt')})",
        runner_status=RUNNER_STATUSES[event],
    )


def _after_a_new_signal(cancellation: Cancellation) -> Callable[[], str | None]:
    """Says why to stop, shortly after a signal. An earlier signal must not stop its own report."""
    earlier, deadline = len(cancellation.signals), math.inf

    def stopped() -> str | None:
        nonlocal deadline
        if late := cancellation.signals[earlier:]:
            deadline = min(deadline, time.monotonic() + SECONDS_AFTER_A_SIGNAL)
            if time.monotonic() >= deadline:
                return f"{late[0].name} came before the receiver accepted it"
        return None

    return stopped


def _conflicting_status(reply: bytes, callback: str) -> str | None:
    """The run's status, if the reply says that it had already closed the other way."""
    status = "failed" if callback == PLATFORM_TERMINAL else "done"
    with suppress(ValueError, RecursionError):  # a real receiver may answer with any body, or none
        match json.loads(reply):
            case {"effect": "event_only", "status": str(stays)} if stays != status:
                return stays
    return None
