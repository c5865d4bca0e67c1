"""What the pytest fixtures hand out: a receiver, and runs that can be asserted on."""

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from msgspec import UNSET, UnsetType

from receivers.caller.envelope import Template
from receivers.caller.handover import Handover, Submission, SubmitError
from receivers.client import Client, CreatedRun, Event, Fault, Run
from receivers.contract.rules import PLATFORM_TERMINAL, Status
from receivers.control import timeline
from receivers.control.api import DIAGNOSES

__all__ = ["Receiver", "SubmitError", "WatchedRun"]

_POLL_SECONDS = 0.05


class WatchedRun:
    """Hand `callbacks`, `token` and `task_id` to the code under test."""

    def __init__(self, client: Client, created: CreatedRun) -> None:
        self._client = client
        self.id = created.id
        self.task_id = created.task_id
        self.token = created.token
        self.callbacks = created.callbacks

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    def get(self) -> Run:
        return self._client.get_run(self.id)

    def events(self) -> list[Event]:
        return self._client.events(self.id)

    def bind(self, task_id: str) -> None:
        self.task_id = self._client.update_run(self.id, task_id=task_id).task_id

    def assert_closed(
        self, by: str | None = None, *, status: Status | None = None, timeout: float = 5
    ) -> Run:
        """Wait up to `timeout` seconds for the run to close, and return it."""
        __tracebackhide__ = True
        run = self._client.wait(self.id, timeout).run
        if not run.closed_by:
            self._fail(run, f"did not close within {timeout:g} s")
        if by not in (None, run.closed_by):
            self._fail(run, f"was closed by {run.closed_by}, not by {by}")
        if status not in (None, run.status):
            self._fail(run, f"is {run.status}, not {status}")
        return run

    def assert_open(self, *, timeout: float = 0) -> Run:
        """Fail if the run is closed, or closes within `timeout` seconds."""
        __tracebackhide__ = True
        run = self._client.wait(self.id, timeout).run
        if run.closed_by:
            self._fail(run, f"was closed by {run.closed_by}")
        return run

    def assert_no_notice(self, *, timeout: float = 1) -> Run:
        """Fail if a notice was sent, or is sent within `timeout` seconds.

        Any attempt counts, even a late one, a refused one, or one at a business callback's URL.
        """
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while True:
            left = deadline - time.monotonic()
            if any(map(_is_notice, self.events())):
                self._fail(self.get(), f"was sent {PLATFORM_TERMINAL}, but no notice was expected")
            if left <= 0:
                break
            time.sleep(min(left, _POLL_SECONDS))
        # A request to a misspelt URL may have been a notice, so it must not pass as silence.
        if any(each.run_id == self.id for each in self._client.unmatched()):
            self._fail(self.get(), "was sent a request at a wrong URL, which may be a notice")
        return self.get()

    def _fail(self, run: Run, complaint: str) -> NoReturn:
        __tracebackhide__ = True
        lines = [
            f"The {run.profile} run {run.id} {complaint}.",
            f"Diagnosis: {run.diagnosis}. {DIAGNOSES[run.diagnosis]}",
            "Timeline:",
            *(f"  {line}" for line in timeline.lines(self.events())),
        ]
        lines += [
            f"Sent to a wrong URL: {each.method} {each.path} got {each.http_status} {each.code}"
            + (f". {each.detail}" if each.run_id else "")
            for each in self._client.unmatched()[:5]
            if each.received_at >= run.created_at
        ]
        raise AssertionError("\n".join(lines))


def _is_notice(event: Event) -> bool:
    return event.callback == PLATFORM_TERMINAL or event.code == "notice_on_business_route"


class Receiver:
    def __init__(self, client: Client, profile: str) -> None:
        self.client = client
        self.profile = profile

    def create_run(
        self,
        *,
        id: str | None = None,
        task_id: str | UnsetType | None = UNSET,
        token: str | None = None,
        reason_kinds: Sequence[str] = (),
        decoys: Mapping[str, str] | None = None,
        faults: Sequence[Fault | Mapping[str, Any]] = (),
    ) -> WatchedRun:
        created = self.client.create_run(
            self.profile,
            id=id,
            task_id=task_id,
            token=token,
            reason_kinds=reason_kinds,
            decoys=decoys,
            faults=faults,
        )
        return WatchedRun(self.client, created)

    def submit(
        self,
        to: str,
        *,
        template: Template | None = None,
        values: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        task_id_at: str = "task_id",
        timeout: float = 30,
        reason_kinds: Sequence[str] = (),
    ) -> WatchedRun:
        """Open a run, post its envelope to the platform at `to`, and bind the reply's task id.

        It raises SubmitError if the platform does not take the task within `timeout` seconds.
        """
        __tracebackhide__ = True
        created = self.client.create_run(self.profile, task_id=None, reason_kinds=reason_kinds)
        run = WatchedRun(self.client, created)
        submission = Submission(to, template, values or {}, headers or {}, task_id_at, timeout)
        handover = Handover(self.client, created, submission)
        try:
            run.task_id = handover.play()
        except SubmitError as error:
            # Without the inner frames, since pytest would print the headers in their arguments.
            raise error.with_traceback(None) from None
        if handover.mistake:
            raise AssertionError(handover.mistake)
        for note in handover.notes:
            warnings.warn(note, stacklevel=2)
        return run
