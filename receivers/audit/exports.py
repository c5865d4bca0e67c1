"""What the two exports hold: their columns, and the words for a state or a status."""

from typing import NamedTuple

from receivers.contract.rules import STATES, TERMINAL_STATUSES

UNFINISHED_STATES = ("queued", "running")
OPEN_STATUSES = ("open", "running", "partial")


class AuditError(Exception):
    """The audit could not be made, so it has no verdict. The message names the cause."""


class Export(NamedTuple):
    name: str  # also the name of its table, and its prefix in --map
    noun: str
    id_column: str
    value_column: str
    values: tuple[str, ...]
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional


TASKS = Export(
    name="tasks",
    noun="task",
    id_column="task_id",
    value_column="state",
    values=("done", *STATES, *UNFINISHED_STATES),
    required=("task_id", "state"),
    optional=("ended_at", "summary"),
)
RUNS = Export(
    name="runs",
    noun="run",
    id_column="id",
    value_column="status",
    values=(*OPEN_STATUSES, *TERMINAL_STATUSES),
    required=("id", "task_id", "status"),
)
EXPORTS = (TASKS, RUNS)
