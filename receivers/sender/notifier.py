"""Decide what to send when a task ends. Each comment names the rule that its line keeps."""

import json
import re
from collections.abc import Mapping
from typing import get_args

from receivers.contract.lifecycle import TaskState
from receivers.contract.notice import Ending, body
from receivers.contract.rules import DIAGNOSTIC_FIELDS
from receivers.support.text import quote
from receivers.support.tokens import redact_everywhere

TASK_STATES = get_args(TaskState)
UNKNOWN = "unknown"
HUGE_END = 64 * 1024  # Of a longer summary, the worker reads this many characters at each end.
_CUT = "\n… (the middle was cut) …\n"

# In bytes of JSON. Together they keep a body under 64 KiB, with room for the ids.
_SUMMARY_BYTES = 56 * 1024
_WORD_BYTES = 1024
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


def is_due(state: object) -> bool:
    if state not in TASK_STATES:
        # To take `canceled` for a success would lose the notice without a word.
        raise ValueError(f"The state must be done, failed or cancelled, not {quote(state)}.")
    # send-on-task-state, silent-on-success: the task's state decides, and never the job's.
    # never-suppress: there is no other condition, because the receiver ignores a duplicate.
    return state != "done"


def notice(ending: Ending, caller_run_id: str | None, token: str) -> dict[str, str | None]:
    fields = body(ending, caller_run_id)
    for name in DIAGNOSTIC_FIELDS:
        fields[name] = diagnostic(name, fields[name], token)
    return fields


def diagnostic(name: str, text: str | None, token: str) -> str:
    if not text or text.isspace():
        return UNKNOWN  # diagnostics: each must be non-empty text.
    limit = _SUMMARY_BYTES if name == "terminal_summary" else _WORD_BYTES
    if len(text) == 2 * HUGE_END:
        text = _joined(text[:HUGE_END], text[HUGE_END:], token)
    # no-secrets: a stack trace may quote a request. Mask first, or a cut could split the token.
    return _shortened(redact_everywhere(storable(text), token), limit)


def encode(fields: Mapping[str, object]) -> str:
    return json.dumps(fields)  # It is all ASCII, so no database or receiver can garble it.


def storable(text: str) -> str:
    """PostgreSQL refuses NUL and half an emoji, whether it is our database or the receiver's."""
    if text.isascii():  # This is the usual case, and it is much quicker.
        return text.replace("\0", "\ufffd")
    return _UNSTORABLE.sub("\ufffd", text)


def _joined(start: str, end: str, token: str) -> str:
    """no-secrets: the database cut between these two ends, perhaps through the token."""
    start, end = (redact_everywhere(each, token) for each in (start, end))
    return start[: max(len(start) - len(token), 0)] + _CUT + end[len(token) :]


def _shortened(text: str, limit: int) -> str:
    """Keep both ends: a log starts with what was tried, and ends with what went wrong."""
    if len(text) * 12 < limit:  # In JSON, no character takes more than 12 bytes.
        return text
    short, kept = text, min(len(text), limit) // 2
    while len(short) > limit or len(json.dumps(short)) > limit:
        kept = kept * 9 // 10
        short = text[:kept] + _CUT + text[-kept:]
    return short
