"""What is recorded while a case is played: each run, its callbacks, and every read of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct

from receivers.conformance.receiver.steps import ResolvedStep
from receivers.conformance.results import NotChecked
from receivers.contract.description import CommonStatus
from receivers.contract.profile import Profile
from receivers.contract.sender_rules import is_retryable


class OpenedRun(Struct):
    """The answer to the create call."""

    id: str | int
    callbacks: dict[str, str | None]
    token: str | None = None
    tokens: dict[str, str | None] | None = None  # By callback. `token` serves the others.
    task_id: str | None = None
    # Real values that the receiver knows and must still refuse. We make up those that it omits.
    service_token: Any = None
    parent_task_id: Any = None
    job_id: Any = None

    def token_for(self, callback: str) -> str:
        return (self.tokens or {}).get(callback) or self.token or ""

    def own_tokens(self) -> list[str]:
        return list(filter(None, [self.token, *(self.tokens or {}).values()]))

    def decoy(self, name: str) -> str | None:
        """One of the last three fields, if it is text that differs from the right value."""
        value, right = getattr(self, name), (*self.own_tokens(), self.task_id)
        return value if isinstance(value, str) and value not in right else None


class Field(NamedTuple):
    shape: str
    fits: Callable[[object], bool]


# What the read call may return beside `status`.
FIELDS = {
    "turn": Field('"open" or "closed"', lambda value: value in ("open", "closed")),
    "closed_by": Field("a callback's name", lambda value: isinstance(value, str)),
    "result": Field("any JSON", lambda value: True),
    "diagnostics": Field("an object", lambda value: isinstance(value, dict)),
    "closings": Field("a whole number", lambda value: type(value) is int),
    "events": Field("a whole number", lambda value: type(value) is int),
    "closed_at": Field("any JSON", lambda value: True),
}


class Snapshot(NamedTuple):
    """The answer to one read call."""

    status: str
    common_status: CommonStatus | None  # None for a status that neither we nor --config know.
    fields: Mapping[str, Any]  # Those of FIELDS that came as null or in the right shape.

    @property
    def is_closed(self) -> bool:
        return self.common_status in ("done", "failed")

    def number(self, name: str) -> int | None:
        value: int | None = self.fields.get(name)
        return value


GONE = Snapshot("gone", None, {})  # After a restart, the receiver no longer knows the run.


class CallbackPost(NamedTuple):
    url: str
    token: str | None
    body: dict[str, Any]
    data: bytes


class Delivery(NamedTuple):
    """A step's callback, and the reply to its last attempt."""

    step: ResolvedStep
    request: CallbackPost
    status: int | None  # None if no reply came. `reply` then holds the cause.
    reply: str = ""
    started: float = 0
    ended: float = 0
    earlier: tuple[str, ...] = ()  # What each attempt before this one got.
    # The receiver was under load or had just crashed, so a failed attempt is no breach.
    may_retry: bool = False

    @property
    def is_accepted(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def is_refused(self) -> bool:
        return self.status is not None and 400 <= self.status < 500

    @property
    def is_unsettled(self) -> bool:
        """True if every sender would try again."""
        return self.status is None or is_retryable(self.status)

    @property
    def got(self) -> str:
        return str(self.status or "no reply")


@dataclass
class Exchange:
    """One callback, or several that were sent at once, and the run before and after."""

    deliveries: list[Delivery]
    before: Snapshot
    # Every read from the first reply on. Of a race, also those that were made while it went on.
    reads: list[Snapshot]
    reads_during: list[Snapshot] = field(default_factory=list)
    # The first of the other runs is the one that a step's "other-run" means.
    others_before: list[Snapshot] = field(default_factory=list)
    others_now: list[Snapshot] = field(default_factory=list)
    is_repeat: bool = False  # The run has accepted exactly these bytes before.
    shares_url: bool = False  # Other runs have the same URL for this callback.

    @property
    def is_race(self) -> bool:
        return len(self.deliveries) > 1

    @property
    def delivery(self) -> Delivery:
        return self.deliveries[0]

    @property
    def step(self) -> ResolvedStep:
        return self.delivery.step

    @property
    def now(self) -> Snapshot:
        return self.reads[-1]


@dataclass
class RunTrace:
    run: OpenedRun
    others: list[OpenedRun]
    when_new: Snapshot
    exchanges: list[Exchange] = field(default_factory=list)

    @property
    def now(self) -> Snapshot:
        return self.exchanges[-1].now if self.exchanges else self.when_new


@dataclass
class Trace:
    """One case."""

    profile: Profile
    runs: list[RunTrace] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    # Business callbacks that were left out, because the receiver refuses our guess at their body.
    refused_guesses: dict[str, Delivery] = field(default_factory=dict)

    def exchanges(self) -> list[Exchange]:
        return [exchange for run in self.runs for exchange in run.exchanges]
