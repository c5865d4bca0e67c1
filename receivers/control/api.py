"""The JSON that the receivers take and give. The server, the client and OpenAPI share these."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from receivers.contract.refusal import FieldError
from receivers.contract.rules import Effect, Mark, Role, Status

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8963
DEFAULT_URL = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
MAX_WAIT = 300
MAX_DELAY = 60

EventEffect = Literal[Effect, "faulted"]
Diagnosis = Literal["closed", "nothing_arrived", "updates_only", "all_rejected"]
DIAGNOSES: dict[Diagnosis, str] = {
    "closed": "The run is closed.",
    "nothing_arrived": "No callback has arrived.",
    "updates_only": "Only updates have arrived, and an update never closes a run.",
    "all_rejected": "A callback was refused or met an injected fault, and none has closed the run.",
}

# Python's `$` also matches before a final newline; the lookahead rules that out.
RunId = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:-]*$(?!\n)",
        max_length=128,
        description="up to 128 letters, digits and _ . : -, the first not . : or -",
    ),
]
Name = Annotated[
    str,
    Meta(
        pattern=r"^[^\x00-\x1f\x7f]+$(?!\n)",
        max_length=256,
        description="1 to 256 characters, with no control characters",
    ),
]
Token = Annotated[
    str,
    Meta(
        pattern=r"^[!-~]+$(?!\n)",
        max_length=4096,
        description="1 to 4096 visible ASCII characters",
    ),
]


class Fault(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A failure to inject into a run's callbacks: exactly one of `status`, `delay` and `drop`."""

    callback: Name | None = None
    times: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    status: Annotated[int, Meta(ge=300, le=599)] | None = None
    retry_after: Annotated[int, Meta(ge=0, le=86_400)] | None = None
    location: Token | None = None
    delay: Annotated[float, Meta(ge=0, le=MAX_DELAY)] | None = None
    drop: Literal["before", "after"] | None = None

    def __post_init__(self) -> None:
        if [self.status, self.delay, self.drop].count(None) != 2:
            raise ValueError("A fault takes exactly one of `status`, `delay` and `drop`")
        if self.retry_after is not None and self.status is None:
            raise ValueError("`retry_after` goes with `status`")
        if (self.location is not None) != (self.status is not None and self.status < 400):
            raise ValueError("A 3xx `status` needs a `location`, and no other fault takes one")

    def __str__(self) -> str:
        if self.drop:
            return f"connection dropped {self.drop} applying"
        return f"forced {self.status}" if self.status else f"answered {self.delay:g} s late"


Faults = Annotated[list[Fault], Meta(max_length=100)]


class Decoys(Struct, forbid_unknown_fields=True):
    """Wrong values that a sender might pick up, so that a refusal can name the mistake."""

    parent_task_id: Name | UnsetType | None = UNSET
    job_id: Name | UnsetType | None = UNSET
    service_token: Token | UnsetType | None = UNSET


class NewRun(Struct, forbid_unknown_fields=True):
    """A run to open. A missing `task_id` is generated; null leaves the run unbound."""

    profile: Name
    id: RunId | None = None
    task_id: Name | UnsetType | None = UNSET
    token: Token | None = None
    reason_kinds: Annotated[list[Name], Meta(max_length=100)] = []
    decoys: Decoys | None = None
    faults: Faults = []


class RunPatch(Struct, forbid_unknown_fields=True):
    """What to change. `faults` replaces the list; `decoys` sets the keys it names."""

    task_id: Name | UnsetType | None = UNSET
    decoys: Decoys | UnsetType = UNSET
    faults: Faults | UnsetType = UNSET


class PageQuery(Struct, forbid_unknown_fields=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Annotated[int, Meta(ge=0, le=2**53)] | None = None


class RunQuery(PageQuery):
    profile: Name | None = None
    status: Status | None = None
    task_id: Name | None = None
    open: bool | None = None
    older_than: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    q: Name | None = None


class WaitQuery(Struct, forbid_unknown_fields=True):
    timeout: Annotated[float, Meta(ge=0, le=MAX_WAIT)] = 30


class Run(Struct):
    """A run. `callbacks` and `roles` are empty if its profile is no longer configured."""

    id: str
    profile: str
    status: Status
    task_id: str | None
    callbacks: dict[str, str]
    roles: dict[str, Role]
    closed_by: str | None
    turn: Literal["open", "closed"] | None
    diagnostics: dict[str, Any]
    created_at: datetime
    closed_at: datetime | None
    diagnosis: Diagnosis
    refusals: int
    reason_kinds: list[str]
    faults: list[Fault]


class RunDetail(Run, kw_only=True):
    """A run that is created, or read alone.

    By each callback's name, `samples` has a correct body, `requires` has the fields that the config
    requires, and `match` has the fields that select the callback on a shared path. `result` is the
    body of the business callback that closed the run, `closings` counts the callbacks that closed
    it, and `events` counts the attempts in its journal.
    """

    samples: dict[str, dict[str, Any]]
    requires: dict[str, list[str]] = {}
    match: dict[str, dict[str, Any]] = {}
    result: Any
    closings: int
    events: int


class CreatedRun(RunDetail):
    """A new run with its token, which is shown only this once."""

    token: str

    def __repr__(self) -> str:
        return f"CreatedRun(id={self.id!r}, profile={self.profile!r}, task_id={self.task_id!r})"


class PlatformTerminal(Struct):
    """The notice as a sender should write it. Unknown fields are kept in the journal."""

    task_id: str
    state: Literal["failed", "cancelled"]
    terminal_reason_kind: Annotated[str, Meta(description="A member of the closed set.")]
    type: Literal["tobatsu.platform_terminal"] | UnsetType = UNSET
    callback_kind: Literal["platform_terminal"] | UnsetType = UNSET
    run_id: str | UnsetType = UNSET
    caller_run_id: str | UnsetType = UNSET
    terminal_actor: str | None = None
    terminal_event_type: str | None = None
    terminal_summary: str | None = None
    runner_status: str | None = None


class EventWarning(Struct):
    """One entry of `warnings`."""

    code: str
    detail: str
    mark: Mark = "assumed"


class Accepted(Struct):
    status: Status
    effect: Effect
    rule: str
    mark: Mark
    warnings: list[EventWarning]


class Problem(Struct, omit_defaults=True):
    """RFC 9457 problem details."""

    type: str
    title: str
    status: int
    code: str
    detail: str
    rule: str
    mark: Mark
    note: str | None = None
    errors: list[FieldError] = []


class Event(Struct):
    """One attempt at a callback. `http_status` is null when the connection was dropped."""

    seq: int
    callback: str
    effect: EventEffect
    http_status: int | None
    code: str | None
    rule: str
    mark: Mark
    detail: str | None
    warnings: list[EventWarning]
    fault: Fault | None
    status_before: Status
    status_after: Status
    user_agent: str | None
    body_size: int | None
    received_at: datetime

    def __str__(self) -> str:
        """What came of the attempt, in one line."""
        reply = self.http_status or "no reply"
        if self.effect == "faulted":
            return f"{reply}, faulted: {self.fault}"
        if self.code:
            words = f"{reply} {self.code} ({self.mark}): {self.detail}"
        else:
            move = f"{self.status_before} -> {self.status_after}"
            words = f"{reply} {self.effect}, {move} ({self.rule}, {self.mark})"
        if self.fault:
            words += f"; {self.fault}"
        if self.warnings:
            words += f"; warnings: {', '.join(warning.code for warning in self.warnings)}"
        return words


class Unmatched(Struct):
    """A request to a wrong URL. `run_id` is the run that it was meant for, if that is known."""

    method: str
    path: str
    http_status: int
    code: str
    user_agent: str | None
    received_at: datetime
    detail: str | None = None
    run_id: str | None = None


class RunPage(Struct):
    runs: list[Run]
    next: str | None


class EventPage(Struct):
    events: list[Event]
    next: str | None


class UnmatchedPage(Struct):
    unmatched: list[Unmatched]
    next: str | None


class WaitResult(Struct):
    closed: bool
    diagnosis: Diagnosis
    run: Run


class Health(Struct):
    status: Literal["ok"]
    version: str
