"""The ways in which a task and its run can disagree."""

from typing import NamedTuple

from receivers.audit.exports import OPEN_STATUSES, UNFINISHED_STATES
from receivers.contract.rules import SENDER_RULES, STATES, TERMINAL_STATUSES, Clause


class Kind(NamedTuple):
    name: str
    condition: str  # SQL over the table `pairs`, which has a row for each run
    meaning: str
    rule: Clause


class Mismatch(NamedTuple):
    """One finding, with the fields that `--json` prints."""

    finding: str
    run_id: str
    task_id: str | None
    task_state: str | None
    run_status: str
    ended_at: str | None
    age_seconds: int | None
    summary: str | None


LEFT_OPEN = Kind(
    "left_open",
    f"state IN {STATES} AND status IN {OPEN_STATUSES}",
    "The task failed or was cancelled, and its run is still open, as in incident 63e5.",
    SENDER_RULES["send-on-task-state"],
)
UNKNOWN_TASK = Kind(
    "unknown_task",
    f"state IS NULL AND status IN {OPEN_STATUSES}",
    "The run is open, and its task is not in the export.",
    SENDER_RULES["task-id"],
)
NOTICE_FOR_DONE_TASK = Kind(
    "notice_for_done_task",
    "state = 'done' AND run_row IN (FROM noticed)",
    "The task is done, but its run's journal has a platform_terminal.",
    SENDER_RULES["silent-on-success"],
)
# A failed task whose run is done is no finding: an earlier business result stands.
KINDS = (
    LEFT_OPEN,
    Kind(
        "result_missing",
        f"state = 'done' AND status IN {OPEN_STATUSES}",
        "The task is done, and its run is still open.",
        # An export does not say whose runs it holds, so this names the rule of both receivers.
        Clause("mai-result, mb-result", "agreed", "The result callback closes the run as done."),
    ),
    Kind(
        "wrongly_failed",
        "state = 'done' AND status = 'failed'",
        "The task is done, but its run was closed as failed.",
        SENDER_RULES["silent-on-success"],
    ),
    Kind(
        "closed_early",
        f"state IN {UNFINISHED_STATES} AND status IN {TERMINAL_STATUSES}",
        "The task has not ended, but its run is already closed.",
        SENDER_RULES["state"],
    ),
    UNKNOWN_TASK,
    NOTICE_FOR_DONE_TASK,
)
