"""What the gateway learns about one run that the receiver's journal cannot show."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from receivers.conformance.sender.port import Exchange
from receivers.conformance.sender.scenario import Network
from receivers.contract.rules import PLATFORM_TERMINAL, PLATFORM_TERMINAL_TYPE
from receivers.contract.story import TaskIds
from receivers.control.api import RunPatch
from receivers.support import tokens
from receivers.support.text import cut, printable

_MAX_STRAYS = 20
_SHORTEST_SECRET = 8  # A shorter one could appear in a body by chance.


class Stray(NamedTuple):
    """A request about this run that went to a wrong URL, or used a wrong method."""

    words: str
    is_notice: bool
    follows_redirect: bool


@dataclass(kw_only=True)
class Watch:
    run_id: str
    token: str = field(repr=False)
    service_token: str = field(repr=False)
    task: TaskIds
    callbacks: dict[str, str]  # The callback's name, by its path.
    changed: threading.Event  # Set whenever there is something new to read.
    network: Network | None = None
    outage: float = 0
    url: str = ""  # The start of this run's callback URLs, as the sender sees them.

    requests: int = 0
    in_flight: set[Exchange] = field(default_factory=set)
    # The journal stops listing requests with a wrong token, so attempts are counted here too.
    attempts: int = 0
    last_attempt: float = 0  # When its reply was ready, by time.monotonic().
    last_failed: bool = False
    pauses: list[float] = field(default_factory=list)  # From each failure to the next attempt.
    strays: list[Stray] = field(default_factory=list)
    leaks: dict[str, str] = field(default_factory=dict)  # Which token, by the callback's name.
    own_ids: list[TaskIds] = field(default_factory=list)  # These two come from a PATCH.
    own_tokens: list[str] = field(default_factory=list, repr=False)
    redirected_to: set[str] = field(default_factory=set)
    missed_a_reply: bool = False  # The sender hung up before an ordinary reply was ready.

    # What came of `network`.
    troubled: bool = False
    trouble_seconds: float = 0  # How long the trouble lasted, or may still last.
    never_hung_up: bool = False
    notes: list[str] = field(default_factory=list)
    outage_thread: threading.Thread | None = None
    error: str | None = None
    closed: threading.Event = field(default_factory=threading.Event)

    @property
    def stray_notice(self) -> Stray | None:
        return next((stray for stray in self.strays if stray.is_notice), None)

    def marks(self) -> list[str]:
        """The strings that show that a request is about this run, and no other."""
        return [self.token, self.run_id, self.task.task_id]

    def secrets(self) -> list[str]:
        return [self.service_token, *self.own_tokens]

    def callback_at(self, method: str, target: str) -> str | None:
        path = unquote(target.partition("?")[0]).rstrip("/")
        return self.callbacks.get(path) if method == "POST" else None

    @contextmanager
    def handling(self, request: Exchange) -> Iterator[None]:
        self.in_flight.add(request)
        try:
            yield
        finally:
            self.in_flight.discard(request)
            self.changed.set()

    def wait_until_idle(self, at_most: float) -> None:
        """Let the requests that have arrived reach the journal, even if the sender has left."""
        deadline = time.monotonic() + at_most
        while self.in_flight and time.monotonic() < deadline:
            time.sleep(0.01)

    def note_patch(self, body: bytes) -> None:
        """A sender that mints its own ids announces them, so they are decoys too."""
        with suppress(msgspec.DecodeError, UnicodeError):
            patch = msgspec.json.decode(body, type=RunPatch)
            decoys = msgspec.to_builtins(patch.decoys) if patch.decoys else {}
            ids = TaskIds(patch.task_id or "", decoys.get("parent_task_id"), decoys.get("job_id"))
            self.own_ids.append(ids)
            if len(token := decoys.get("service_token") or "") >= _SHORTEST_SECRET:
                self.own_tokens.append(token)

    def note_request(self, request: Exchange, target: str, status: int | None) -> None:
        method, text = request.command, request.body.decode(errors="replace")
        callback = self.callback_at(method, target)
        if callback and any(secret in text for secret in self.secrets()):
            self.leaks[callback] = "the service token"
        elif callback and tokens.redact(text) != text:
            self.leaks[callback] = "a run's callback token"

        # An agent's own body may have any field, so on a business route only `type` counts.
        sign = f'"{PLATFORM_TERMINAL_TYPE}"' if callback else "terminal_reason_kind"
        is_notice = sign in text
        if callback == PLATFORM_TERMINAL:
            self.attempts += 1
            # A request that came before the last reply is a duplicate, and not a retry.
            if self.last_failed and request.arrived > self.last_attempt:
                self.pauses.append(request.arrived - self.last_attempt)
            self.last_attempt = time.monotonic()
            self.last_failed = status is None or status >= 300
        elif (callback is None or is_notice) and len(self.strays) < _MAX_STRAYS:
            # The query is left out, because a misplaced token may be there.
            path = tokens.redact(target.partition("?")[0], *self.secrets())
            words = printable(f"{method} {cut(path, 200)} got {status or 'no reply'}")
            self.strays.append(Stray(words, is_notice, target in self.redirected_to))
