"""Post an envelope, and bind the task id of the platform's reply.

A quick task can end before that reply comes. Its callback then gets 503 `task_not_bound`, as the
contract says, and the journal keeps its body. We send that body again once the run is bound. So
nothing is lost if the platform sends only once, and the body is still checked like any other.
"""

import re
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import urllib3

from receivers.caller import envelope
from receivers.client import Client, ClientError
from receivers.contract import jsontext
from receivers.control.api import CreatedRun
from receivers.support import tokens, transport
from receivers.support.files import FileMistake
from receivers.support.text import cut, printable, quote

DEADLOCK_CHECK_SECONDS = 3  # how often we check whether the platform is waiting for us

_NOT_BOUND = "task_not_bound"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class SubmitError(Exception):
    """The task was not handed over: the request is wrong, or the platform did not take it."""


@dataclass(frozen=True)
class Submission:
    to: str = field(repr=False)
    template: envelope.Template | None = field(repr=False)
    values: Mapping[str, Any] = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    task_id_at: str
    timeout: float


class Handover:
    """One unbound run's hand-over. `notes` says what we did that a real caller may not do."""

    def __init__(self, client: Client, run: CreatedRun, request: Submission) -> None:
        self._client = client
        self._run = run
        self._request = request
        self._bound_early: str | None = None
        self.notes: list[str] = []
        self.mistake: str | None = None  # It fails the hand-over, even if the run has closed.

    def play(self) -> str:
        """Return the task id, or raise SubmitError."""
        task_id = self._task_id_of(self._post())
        if self._bound_early not in (None, task_id):
            self.mistake = (
                f"The platform answered with the task id {quote(task_id)}, but its callback had "
                f"carried {quote(self._bound_early)}. A receiver refuses that: task_id_mismatch."
            )
        else:
            self._bind(task_id)
            self._repeat_early_callbacks()
        return task_id

    def _post(self) -> urllib3.BaseHTTPResponse:
        request = self._request
        try:
            body = envelope.build(self._run, request.template, request.values)
            headers = _with_defaults(request.headers)
        except (FileMistake, SubmitError) as error:
            self._client.delete_run(self._run.id)  # The platform never got this run.
            raise SubmitError(str(error)) from None
        reply: Future[urllib3.BaseHTTPResponse] = Future()

        def send() -> None:
            try:
                reply.set_result(_send(request.to, headers, body, request.timeout + 1))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=send, name="envelope", daemon=True).start()
        deadline = time.monotonic() + request.timeout
        while (left := deadline - time.monotonic()) > 0:
            try:
                return reply.result(min(left, DEADLOCK_CHECK_SECONDS))
            except TimeoutError:
                self._bind_early_if_deadlocked()
            except transport.NoReply as error:
                why = self._masked(str(error))
                raise SubmitError(f"The envelope could not be delivered: {why}.") from None
        raise SubmitError(f"The platform did not answer the envelope in {request.timeout:g} s.")

    def _bind_early_if_deadlocked(self) -> None:
        """A platform that retries a callback before it answers would wait for us for ever."""
        events = [] if self._bound_early else self._client.events(self._run.id)
        refused = [event for event in events if event.code == _NOT_BOUND]
        if len(refused) > len({event.callback for event in refused}):
            body = self._client.event_body(self._run.id, refused[-1].seq)
            self._bound_early = str(jsontext.parse(body)["task_id"])
            self._bind(self._bound_early)
            self.notes.append(
                f"The platform kept retrying {refused[-1].callback} and had not answered the "
                "envelope, so the run was bound to that callback's task id. A real caller may not "
                "do this. Answer the envelope first."
            )

    def _task_id_of(self, reply: urllib3.BaseHTTPResponse) -> str:
        shown = self._masked(reply.data.decode(errors="replace").strip()) or "(no body)"
        if not 200 <= reply.status < 300:
            if location := reply.get_redirect_location():
                shown = f"it redirects to {self._masked(location)}"
            raise SubmitError(f"The platform refused the envelope with {reply.status}: {shown}")
        place = self._request.task_id_at
        with suppress(ValueError, LookupError, TypeError):
            found = jsontext.parse(reply.data)
            for key in place.split("."):
                found = found[int(key) if isinstance(found, list) else key]
            if type(found) in (str, int) and found != "":
                return str(found)
        raise SubmitError(
            f"The platform answered {reply.status}, with no task id at {quote(place)}. Say where "
            f"it is with --task-id-at (task_id_at in Python), such as data.id. The reply: {shown}"
        )

    def _bind(self, task_id: str) -> None:
        try:
            self._client.update_run(self._run.id, task_id=task_id)
        except ClientError as error:
            raise SubmitError(f"The platform's task id could not be bound: {error}") from None

    def _repeat_early_callbacks(self) -> None:
        # Of equal attempts only the last counts, since the platform's own retry may have arrived.
        last = {
            (event.callback, self._client.event_body(self._run.id, event.seq)): event
            for event in self._client.events(self._run.id)
            if event.body_size is not None and event.effect != "faulted"
        }
        headers = transport.headers(self._run.token)
        for (_, body), event in last.items():
            if event.code != _NOT_BOUND:
                continue
            # The URL's own host is for the platform, which may be in a container.
            ours = urlsplit(self._client.url)
            url = urlsplit(self._run.callbacks[event.callback])
            url = url._replace(scheme=ours.scheme, netloc=ours.netloc)
            try:
                _send(url.geturl(), headers, body, self._request.timeout)
            except transport.NoReply as error:
                raise ClientError(f"Callback #{event.seq} could not be repeated: {error}") from None
            self.notes.append(
                f"#{event.seq} ({event.callback}) came before the task id was bound, so it was "
                "sent again for the platform. A real caller may not do this. Retry after a 503."
            )

    def _masked(self, text: str) -> str:
        """A platform's error often quotes the request."""
        secrets = [word for value in self._request.headers.values() for word in value.split()[-1:]]
        return printable(cut(tokens.redact(text, self._run.token, *secrets), 500))


def _with_defaults(given: Mapping[str, str]) -> dict[str, str]:
    headers = urllib3.HTTPHeaderDict(transport.headers(None))
    for name, value in given.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise SubmitError(
                "A header's name must be one word, and its value only visible ASCII characters."
            )
        headers[name] = value
    return dict(headers)


def _send(
    url: str, headers: dict[str, str], body: bytes, timeout: float
) -> urllib3.BaseHTTPResponse:
    with urllib3.PoolManager() as http:
        return transport.request(http, "POST", url, headers, body, timeout=timeout)
