"""The ways in which a task and its run can disagree."""

from typing import NamedTuple

from receivers.audit.exports import DUE_STATES, NOT_DUE_STATES, OPEN_STATUSES, UNFINISHED_STATES
from receivers.contract.audit_rules import AUDIT_RULES
from receivers.contract.rules import Clause
from receivers.contract.sender_rules import SENDER_RULES


class Kind(NamedTuple):
    name: str
    condition: str  # SQL over the table `pairs`, in which a row is a run with its task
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
    source: str
    repair: str | None


_IS_OPEN = f"status IN {OPEN_STATUSES}"

LEFT_OPEN = Kind(
    "left_open",
    f"state IN {DUE_STATES} AND {_IS_OPEN}",
    "The task failed or was cancelled, and its run is still open, as in incident 63e5.",
    SENDER_RULES["send-on-task-state"],
)
WRONGLY_FAILED = Kind(
    "wrongly_failed",
    f"state IN {NOT_DUE_STATES} AND status = 'failed'",
    "The task is done, but its run was closed as failed.",
    SENDER_RULES["silent-on-success"],
)
NOTICE_FOR_DONE_TASK = Kind(
    "notice_for_done_task",
    f"state IN {NOT_DUE_STATES} AND run_row IN (FROM noticed)",
    "The task is done, but its run's journal has a platform_terminal.",
    SENDER_RULES["silent-on-success"],
)
RESULT_MISSING = Kind(
    "result_missing",
    f"state IN {NOT_DUE_STATES} AND {_IS_OPEN}",
    "The task is done, and its run is still open.",
    AUDIT_RULES["result-when-done"],
)
CLOSED_EARLY = Kind(
    "closed_early",
    f"state IN {UNFINISHED_STATES} AND NOT {_IS_OPEN}",
    "The task has not ended, but its run is already closed.",
    AUDIT_RULES["open-until-end"],
)
UNKNOWN_TASK = Kind(
    "unknown_task",
    f"state IS NULL AND {_IS_OPEN}",
    "The run is open, and its task is not in the export.",
    AUDIT_RULES["run-has-task"],
)
STUCK = Kind(
    "stuck",
    f"state IN {UNFINISHED_STATES} AND {_IS_OPEN}",  # `exclusions` leaves out the young ones.
    "The run is older than --stuck-after, and its task has still not ended.",
    AUDIT_RULES["task-ends"],
)

# With no task's end to count from, the age of these findings is the run's own.
IS_TIMED_BY_RUN = f"finding IN {(STUCK.name, UNKNOWN_TASK.name)}"

# A failed task whose run is done is no finding: an earlier business result stands.
KINDS = (
    LEFT_OPEN,
    RESULT_MISSING,
    WRONGLY_FAILED,
    CLOSED_EARLY,
    UNKNOWN_TASK,
    STUCK,
    NOTICE_FOR_DONE_TASK,
)
