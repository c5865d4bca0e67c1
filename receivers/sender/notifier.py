"""The sender rules as code. Each comment names the rule that its line keeps."""

from dataclasses import dataclass
from typing import Literal

from receivers.protocol.contract import PLATFORM_TERMINAL, PLATFORM_TERMINAL_TYPE, REASON_KIND
from receivers.protocol.story import Caller
from receivers.sender.delivery import BACKOFF_SECONDS, deliver
from receivers.support.text import cut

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


def notify(ending: Ending, caller: Caller, backoff: float = BACKOFF_SECONDS) -> None:
    # send-on-task-state, silent-on-success: the task's state decides, and never the job's.
    # never-suppress: there is no other condition. Deduplicating is the receiver's work.
    if ending.state in ("failed", "cancelled"):
        # token: the run's own, and never the service's.
        deliver(caller.callbacks[PLATFORM_TERMINAL], caller.token, notice(ending, caller), backoff)


def notice(ending: Ending, caller: Caller) -> dict[str, str | None]:
    summary = ending.summary or f"The task ended {ending.state} on {ending.event_type}."
    return {
        "type": PLATFORM_TERMINAL_TYPE,
        "callback_kind": PLATFORM_TERMINAL,
        "task_id": ending.task_id,  # task-id: neither its parent's nor its job's
        "run_id": ending.run_id,
        "caller_run_id": caller.caller_run_id,
        "state": ending.state,  # state
        "terminal_reason_kind": REASON_KIND,  # reason-kind: the one that every receiver knows
        # diagnostics: the particulars go here, cut so that they cannot earn a 413.
        "terminal_actor": ending.actor,
        "terminal_event_type": ending.event_type,
        "terminal_summary": cut(summary, MAX_SUMMARY),
        "runner_status": ending.runner_status,
    }
