"""Decide what to send when a task ends. Each comment names the rule that its line keeps.

Storing the notice is in outbox.py, and sending it is in courier.py and delivery.py.
"""

from dataclasses import replace

from receivers.contract.notice import Ending, body
from receivers.contract.story import Caller
from receivers.support.text import cut
from receivers.support.tokens import redact

MAX_SUMMARY = 4000


def is_due(ending: Ending) -> bool:
    # send-on-task-state, silent-on-success: the task's state decides, and never the job's.
    # never-suppress: there is no other condition, because the receiver ignores a duplicate.
    return ending.state in ("failed", "cancelled")


def notice(ending: Ending, caller: Caller) -> dict[str, str | None]:
    summary = ending.summary or f"The task ended {ending.state} on {ending.event_type}."
    # no-secrets: a stack trace may quote a request. A long one is cut, to avoid a 413.
    summary = cut(redact(summary, caller.token), MAX_SUMMARY)
    return body(replace(ending, summary=summary), caller.caller_run_id)
