"""Decide what to send when a task ends. Each comment names the rule that its line keeps.

Storing the notice is in outbox.py, and sending it is in courier.py and delivery.py.
"""

from dataclasses import dataclass
from typing import Literal

from receivers.contract.rules import PLATFORM_TERMINAL, PLATFORM_TERMINAL_TYPE, REASON_KIND
from receivers.contract.story import Caller
from receivers.support.text import cut
from receivers.support.tokens import redact

MAX_SUMMARY = 4000

TaskState = Literal["done", "failed", "cancelled"]


@dataclass(frozen=True)
class Ending:
    """How a task ended: its own state, who decided that, and what its job said."""

    task_id: str
    run_id: str | None
    state: TaskState
    actor: str
    event_type: str
    summary: str | None
    runner_status: str


def is_due(ending: Ending) -> bool:
    # send-on-task-state, silent-on-success: the task's state decides, and never the job's.
    # never-suppress: there is no other condition, because the receiver ignores a duplicate.
    return ending.state in ("failed", "cancelled")


def notice(ending: Ending, caller: Caller) -> dict[str, str | None]:
    summary = ending.summary or f"The task ended {ending.state} on {ending.event_type}."
    return {
        "type": PLATFORM_TERMINAL_TYPE,  # payload, as are the next three
        "callback_kind": PLATFORM_TERMINAL,
        "run_id": ending.run_id,
        "caller_run_id": caller.caller_run_id,
        "task_id": ending.task_id,  # task-id: neither its parent's nor its job's
        "state": ending.state,  # state
        "terminal_reason_kind": REASON_KIND,  # reason-kind: the one that every receiver knows
        "terminal_actor": ending.actor,  # diagnostics, as are the rest
        "terminal_event_type": ending.event_type,
        "runner_status": ending.runner_status,
        # no-secrets: a stack trace may quote a request. A long one is cut, to avoid a 413.
        "terminal_summary": cut(redact(summary, caller.token), MAX_SUMMARY),
    }
