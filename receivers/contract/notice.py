"""The body of `platform_terminal`. Senders, samples and factories all build it here."""

from dataclasses import dataclass

from receivers.contract.lifecycle import TaskState
from receivers.contract.rules import PLATFORM_TERMINAL, PLATFORM_TERMINAL_TYPE, REASON_KIND


@dataclass(frozen=True, kw_only=True)
class Ending:
    """How a task ended: its own state, who decided that, and what its job said.

    `run_id` is the platform's own id for the run. A value that is not known may be left out.
    """

    task_id: str
    state: TaskState
    run_id: str | None = None
    actor: str | None = None
    event_type: str | None = None
    summary: str | None = None
    runner_status: str | None = None


def body(ending: Ending, caller_run_id: str | None) -> dict[str, str | None]:
    return {
        "type": PLATFORM_TERMINAL_TYPE,
        "callback_kind": PLATFORM_TERMINAL,
        "task_id": ending.task_id,
        "run_id": ending.run_id,
        "caller_run_id": caller_run_id,
        "state": ending.state,
        "terminal_reason_kind": REASON_KIND,
        "terminal_actor": ending.actor,
        "terminal_event_type": ending.event_type,
        "terminal_summary": ending.summary,
        "runner_status": ending.runner_status,
    }
