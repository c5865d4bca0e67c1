"""A run as it is stored, an attempt at a callback, and what came of the attempt."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from receivers.protocol.api import Event, Fault
from receivers.protocol.contract import INITIAL_STATUS, Diagnosis, Rejection, Status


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
    # A callback needs none of these, so a run that is locked for one is read without them.
    created_at: datetime = field(default_factory=now)
    closed_at: datetime | None = None
    diagnostics: dict[str, Any] = field(default_factory=dict)

    @property
    def diagnosis(self) -> Diagnosis:
        if self.closed_by:
            return "closed"
        if self.refused:
            return "all_rejected"
        return "updates_only" if self.accepted else "nothing_arrived"


@dataclass(slots=True)
class Attempt:
    """A request to a callback route. Its strings are a stranger's."""

    profile: str
    run_id: str
    callback: str
    token: str | None
    body: bytes | None  # None when it is over the limit
    # Read early, off the database's locks; a Rejection waits here for its turn in the order.
    payload: dict[str, Any] | Rejection
    user_agent: str | None = None
    content_type: str | None = None
    trailing_slash: bool = False
    can_drop: bool = False
    received_at: datetime = field(default_factory=now)


class Decision(NamedTuple):
    """`event` and `body` are what the journal gets; None is not kept."""

    event: Event | None
    body: bytes | None
    rejection: Rejection | None
