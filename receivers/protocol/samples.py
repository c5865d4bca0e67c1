"""A correct platform_terminal, for demonstrations and for checking receivers."""

import json
import shlex

from receivers.protocol.api import CreatedRun
from receivers.protocol.contract import PLATFORM_TERMINAL, PLATFORM_TERMINAL_TYPE, REASON_KIND


def notice(task_id: str | None, caller_run_id: str | None) -> dict[str, object]:
    """The body that incident 63e5 should have produced."""
    return {
        "type": PLATFORM_TERMINAL_TYPE,
        "callback_kind": PLATFORM_TERMINAL,
        "task_id": task_id,
        "run_id": "run_63e5",
        "caller_run_id": caller_run_id,
        "state": "failed",
        "terminal_reason_kind": REASON_KIND,
        "terminal_actor": "agent",
        "terminal_event_type": "transition.fail",
        "terminal_summary": "internal_error: the script raised an exception",
        "runner_status": "success",
    }


def curl_line(run: CreatedRun) -> str:
    """A shell command that closes the run."""
    # platform_terminal needs a task id, so an unbound run is closed by the agent's own word.
    body: dict[str, object] = {"error": "the agent gave up"}
    callback = "failed"
    if run.task_id is not None:
        callback, body = PLATFORM_TERMINAL, notice(run.task_id, run.id)
    return shlex.join(
        [
            *("curl", "-sSg", run.callbacks[callback]),
            *("-H", f"Authorization: Bearer {run.token}"),
            *("-H", "Content-Type: application/json"),
            *("-d", json.dumps(body, separators=(",", ":"))),
        ]
    )
