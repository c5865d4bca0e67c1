"""Decide what to send when a task ends. Each comment names the rule that its line keeps."""

import json
import re
from collections.abc import Mapping

from receivers.contract.notice import Ending, body
from receivers.contract.rules import DIAGNOSTIC_FIELDS
from receivers.sender.urls import masked
from receivers.support.text import quote

# In bytes of JSON. Together they keep a body under 64 KiB, with room for the ids.
_SUMMARY_BYTES = 56 * 1024
_WORD_BYTES = 1024


def is_due(ending: Ending) -> bool:
    if ending.state not in ("done", "failed", "cancelled"):
        # To take `canceled` for a success would lose the notice without a word.
        raise ValueError(f"The state must be done, failed or cancelled, not {quote(ending.state)}.")
    # send-on-task-state, silent-on-success: the task's state decides, and never the job's.
    # never-suppress: there is no other condition, because the receiver ignores a duplicate.
    return ending.state != "done"


def notice(ending: Ending, caller_run_id: str | None, token: str) -> dict[str, str | None]:
    fields = {name: _text(value) for name, value in body(ending, caller_run_id).items()}
    # diagnostics: a cancel often has no summary. If the event is unknown too, we make none up.
    if (event := fields["terminal_event_type"]) and not (fields["terminal_summary"] or "").strip():
        fields["terminal_summary"] = f"The task ended {fields['state']} on {event}."
    for name in DIAGNOSTIC_FIELDS:
        if text := fields[name]:
            limit = _SUMMARY_BYTES if name == "terminal_summary" else _WORD_BYTES
            # no-secrets: a stack trace may quote a request. Mask first, or a cut could split it.
            fields[name] = _shortened(masked(storable(text), token), limit)
    return fields


def encode(fields: Mapping[str, object]) -> str:
    return json.dumps(fields)  # It is all ASCII, so no database or receiver can garble it.


def storable(text: str) -> str:
    """PostgreSQL refuses NUL and half an emoji, whether it is our database or the receiver's."""
    return re.sub(r"[\x00\ud800-\udfff]", "\ufffd", text)


def _text(value: object) -> str | None:
    """A host may hand us a UUID as an id, or an exception as a summary."""
    if isinstance(value, str):
        return str.__str__(value)  # For a member of an Enum, this gives its value.
    return None if value is None else str(value)


def _shortened(text: str, limit: int) -> str:
    """Keep both ends: a log starts with what was tried, and ends with what went wrong."""
    short, kept = text, min(len(text), limit) // 2
    while len(short) > limit or len(json.dumps(short)) > limit:
        kept = kept * 9 // 10
        short = f"{text[:kept]}\n… ({len(text) - 2 * kept:,} characters cut) …\n{text[-kept:]}"
    return short
