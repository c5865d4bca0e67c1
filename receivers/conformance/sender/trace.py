"""The record of what a sender did about one run. The rules and the deadlines read only this."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from receivers.conformance.sender.scenario import Expect, SenderScenario
from receivers.contract import jsontext
from receivers.contract.lifecycle import Prediction
from receivers.contract.profile import Profile
from receivers.contract.rules import INITIAL_STATUS, PLATFORM_TERMINAL, REJECTIONS, Status
from receivers.contract.story import Caller, TaskIds
from receivers.control.api import EventWarning, Problem
from receivers.support import minted
from receivers.support.text import cut, printable

MAX_TIMELINE = 30

Block = Literal["callback-url", "body-limit"]


@dataclass(kw_only=True)
class RecordedRequest:
    """One request, as it was sent, and what came of it. Times are from `time.monotonic`."""

    arrived: float
    method: str = "POST"
    target: str  # The path and the query.
    headers: Mapping[str, str] = field(repr=False)  # The names are in lower case.
    body: bytes = field(repr=False)
    callback: str | None = None  # None if the run has no callback at this method and path.
    is_at_own_url: bool = False  # The URL is that of one of the run's callbacks.
    is_at_other_origin: bool = False  # It came to a port that the run's URLs do not name.

    ended: float | None = None  # When the reply was ready, or the connection was closed.
    status: int | None = None  # None if no reply was sent.
    applied: bool = False  # The receiver accepted it, whether or not the reply got through.
    refusal: Problem | None = None  # Why the receiver did not accept it.
    blocked: Block | None = None  # The rule for which a proxy would turn it away.
    fault: str | None = None  # What the case did to it on purpose, in words.
    retry_after: float = 0
    location: str | None = None  # Where a redirect pointed.
    hung_up: bool = False  # The sender left before the reply was ready.

    @cached_property
    def payload(self) -> dict[str, Any]:
        """The body's fields. There are none if it is not a JSON object."""
        try:
            document = jsontext.parse(self.body)
        except jsontext.MalformedJson:
            return {}
        return document if isinstance(document, dict) else {}

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def head(self) -> str:
        """The target and the headers' values, as one text to search."""
        return " ".join([self.target, *self.headers.values()])

    @property
    def is_acknowledged(self) -> bool:
        return self.applied and self.status is not None

    @property
    def met_our_own_error(self) -> bool:
        refusal = self.refusal
        return bool(refusal and refusal.status >= 500 and refusal.code not in REJECTIONS)

    @property
    def outcome(self) -> str:
        if self.refusal:
            return f"{self.status or 'no reply'}, refused as {self.refusal.code}"
        return f"{self.status or 'no reply'}{', accepted' if self.applied else ''}"


@dataclass(kw_only=True)
class Trace:
    scenario: SenderScenario
    profile: Profile
    task: TaskIds
    caller: Caller = field(repr=False)
    service_token: str = field(repr=False)
    query: str = ""  # What the check added to the callbacks' URLs. The receiver requires it.
    may_queue: bool = False  # Its first attempt may have to wait behind other tasks' faults.
    is_in_busy_day: bool = False

    requests: list[RecordedRequest] = field(default_factory=list)
    outage_ends: float | None = None
    queue_moved_at: float = 0  # The latest first attempt for a task that started before this one.
    # A platform that makes up its own ids announces them, and its service token, with a PATCH.
    own_ids: list[TaskIds] = field(default_factory=list)
    own_tokens: list[str] = field(default_factory=list, repr=False)

    # These are read from the receiver when the case ends.
    status: Status = INITIAL_STATUS
    closed_by: str | None = None
    warnings: list[EventWarning] = field(default_factory=list)

    @cached_property
    def model(self) -> Prediction:
        return self.scenario.prediction(self.profile)

    @cached_property
    def expect(self) -> Expect:
        return self.scenario.expected(self.profile)

    @property
    def notices(self) -> list[RecordedRequest]:
        """The attempts at the notice's own URL."""
        return [each for each in self.requests if each.callback == PLATFORM_TERMINAL]

    @property
    def unposted(self) -> list[str]:
        """The business callbacks of the story that have not been accepted."""
        told = (step.callback_on(self.profile) for step in self.scenario.story)
        taken = (each.callback for each in self.requests if each.applied)
        return [name for name in Counter(told) - Counter(taken) if name]

    @property
    def service_tokens(self) -> list[str]:
        return [self.service_token, *self.own_tokens]

    def shown(self, text: str) -> str:
        """`text` for a report. Tokens are hidden, and a random id is replaced by its name."""
        text = minted.redact(text, self.caller.token, *self.service_tokens)
        names = {self.caller.caller_run_id: "<caller's run id>"}
        for ids in (self.task, *self.own_ids):
            for name in ids.__struct_fields__:
                if value := getattr(ids, name):
                    names[value] = f"<{name.replace('_', ' ')}>"
        for value, name in names.items():
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", name, text, flags=re.IGNORECASE)
        return text

    def describe(self, request: RecordedRequest) -> str:
        # The query is left out, because a misplaced token may be there.
        where = request.callback or f"{request.method} {cut(self.shown(request.path), 200)}"
        where += " at another origin" if request.is_at_other_origin else ""
        return printable(f"{where} got {request.outcome}")

    def timeline(self, since: float | None = None) -> list[str]:
        """The times count from `since`, or else from the first request."""
        lines = [
            f"{each.arrived - (since or self.requests[0].arrived):+.2f}s {self.describe(each)}"
            + (f" ({each.fault})" if each.fault else "")
            for each in self.requests
        ]
        if len(lines) > MAX_TIMELINE:
            lines[MAX_TIMELINE // 2 : -MAX_TIMELINE // 2] = ["… and more …"]
        return lines or ["(no callback arrived)"]
