"""The command that closes a run by hand."""

import json
import shlex

from receivers.contract.rules import PLATFORM_TERMINAL, Role, callback_for
from receivers.control.api import CreatedRun


def curl_line(run: CreatedRun) -> str:
    """A shell command that closes the run."""
    # A notice needs a task id, so an unbound run is closed by the agent's `failed` instead.
    role: Role = "failed" if run.task_id is None else "notice"
    callback = callback_for(role, run.roles) or PLATFORM_TERMINAL
    return shlex.join(
        [
            *("curl", "-sSg", run.callbacks[callback]),
            *("-H", f"Authorization: Bearer {run.token}"),
            *("-H", "Content-Type: application/json"),
            *("-d", json.dumps(run.samples[callback], separators=(",", ":"))),
        ]
    )
