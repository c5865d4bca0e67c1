"""One callback that the outbox holds or remembers, and whether it can be sent."""

import hashlib
import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from receivers.contract.rules import STATES
from receivers.support.text import quote

# `done` is no request. It records that the run's task was done, so that this ending stands.
Kind = Literal["notice", "business", "done"]


class StoredCallback(Struct, eq=False):
    task_id: str
    caller_run_id: str | None
    kind: Kind
    destination: str
    url: str
    token: str
    body: str  # Every attempt sends these same bytes.
    created_at: float
    attempts: int = 0
    last_status: int | None = None
    last_outcome: str | None = None
    due_at: float | None = None  # None unless it is pending.
    first_attempt_at: float | None = None
    id: int | None = None  # Its row in the queue, if it has one.
    lease: str | None = None
    # Only the history has these two. It has no token, and its URL has no query.
    ended_at: float | None = None
    kept_address: str | None = None

    def __repr__(self) -> str:
        return f"<{self.kind} of {quote(self.task_id)}>"  # The default would show the token.

    @property
    def state(self) -> Literal["pending", "dead", "delivered"]:
        if self.ended_at is not None:
            return "delivered"
        return "dead" if self.due_at is None else "pending"

    @property
    def address(self) -> str:
        return self.kept_address or address(self.url, self.token)

    @property
    def fields(self) -> dict[str, Any] | None:
        """A notice's members, or None if its body is not a JSON object."""
        try:
            parsed = json.loads(self.body)
        except (ValueError, RecursionError):
            return None
        return parsed if isinstance(parsed, dict) else None

    def what_is_wrong(self) -> str | None:
        """Why this may not be sent to any address. A row can be changed by hand at any time."""
        if not self.task_id:
            return "the task_id is empty"
        # msgspec checks a body without keeping it. It would refuse half an emoji, which is JSON.
        checked = self.body.replace("\\ud", "\\u0").replace("\\uD", "\\u0")
        try:
            if self.kind == "business":
                msgspec.json.decode(checked, type=_AnyObject)
            elif (state := msgspec.json.decode(checked, type=_Notice).state) not in STATES:
                return f"the state must be done, failed or cancelled, not {quote(state)}"
        except (msgspec.DecodeError, RecursionError):
            return "the body is not a JSON object"
        return None


class _AnyObject(Struct):
    pass


class _Notice(Struct):
    state: object = None


def address(url: str, token: str) -> str:
    """Equal for an equal URL and token, and reveals neither."""
    return hashlib.sha256(f"{url} {token}".encode()).hexdigest()[:32]


def key(text: str) -> int:
    """A number to find a text by. Two texts may share one, so compare the text as well."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)
