"""A run as it is stored, an attempt at a callback, and what came of the attempt."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from receivers.contract.refusal import Refusal
from receivers.contract.request import CallbackRequest
from receivers.contract.rules import INITIAL_STATUS, Status
from receivers.control.api import Diagnosis, Event, Fault

BRIEF_CHARACTERS = 1000  # A longer diagnostic is cut in a run that is read in brief.


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(slots=True)
class RunRecord:
    id: str
    profile: str
    task_id: str | None
    token_hash: str
    number: int = 0  # the database's key, in order of creation
    status: Status = INITIAL_STATUS
    reason_kinds: list[str] = field(default_factory=list)
    decoys: dict[str, str] = field(default_factory=dict)  # the service token as a digest
    faults: list[Fault] = field(default_factory=list)
    last_seq: int = 0
    accepted: int = 0
    refused: int = 0
    unauthenticated: int = 0
    closed_by: str | None = None
    # Deciding a callback needs none of the fields below, so they are not read for it.
    created_at: datetime = field(default_factory=now)
    closed_at: datetime | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)

    @property
    def has_cut_diagnostics(self) -> bool:
        """For a run that was read in brief. A cut value ends with a note, so is over the limit."""
        values = self.diagnostics.values()
        return any(isinstance(each, str) and len(each) > BRIEF_CHARACTERS for each in values)

    @property
    def diagnosis(self) -> Diagnosis:
        if self.closed_by:
            return "closed"
        if self.refused:
            return "all_rejected"
        return "updates_only" if self.accepted else "nothing_arrived"


class Target(NamedTuple):
    """The callback and the run that a request is addressed to."""

    profile: str
    callback: str
    run_id: str
    on_its_path: bool = True  # False on the default path of a callback that was given another.


@dataclass(slots=True)
class Attempt:
    """A request to a callback route. Every string is untrusted input."""

    target: Target
    request: CallbackRequest
    # The body is parsed before the run is locked. A refusal is kept here until the checks that
    # come before it have passed.
    payload: dict[str, Any] | Refusal
    path: str | None = None
    can_drop: bool = False
    can_delay: bool = False
    token_owner: RunRecord | None = None  # Another run, if the request carries that run's token.
    received_at: datetime = field(default_factory=now)

    @property
    def fields(self) -> dict[str, Any]:
        """The body's fields. A body that could not be read has none."""
        return {} if isinstance(self.payload, Refusal) else self.payload


class Decision(NamedTuple):
    """`event` and `body` go into the journal, unless they are None.

    The sender gets `error`, or else the `reply` of an accepted callback.
    """

    event: Event | None
    body: bytes | None
    error: Refusal | None
    reply: Any = None
