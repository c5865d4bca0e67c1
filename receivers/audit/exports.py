"""What the two sides hold: their columns, and the words for a state or a status."""

from typing import NamedTuple, get_args

from receivers.contract.description import OUR_STATUS_NAMES
from receivers.contract.lifecycle import TaskState, notice_is_due

ENDED_STATES: tuple[TaskState, ...] = get_args(TaskState)
DUE_STATES = tuple(state for state in ENDED_STATES if notice_is_due(state))
NOT_DUE_STATES = tuple(state for state in ENDED_STATES if not notice_is_due(state))
UNFINISHED_STATES = ("queued", "running")
OPEN_STATUSES = tuple(name for name, meaning in OUR_STATUS_NAMES.items() if meaning == "open")

SECRET_COLUMNS = ("callback_url", "callback_token")


class AuditError(Exception):
    """The audit could not be made, so it has no verdict. The message names the cause."""


class Export(NamedTuple):
    name: str  # also the name of its table, and its prefix in --map
    noun: str
    id_column: str
    value_column: str
    time_column: str
    values: tuple[str, ...]
    required: tuple[str, ...]
    optional: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional


TASKS = Export(
    name="tasks",
    noun="task",
    id_column="task_id",
    value_column="state",
    time_column="ended_at",
    values=(*ENDED_STATES, *UNFINISHED_STATES),
    required=("task_id", "state"),
    optional=("ended_at", "summary", *SECRET_COLUMNS),
)
RUNS = Export(
    name="runs",
    noun="run",
    id_column="id",
    value_column="status",
    time_column="created_at",
    values=tuple(OUR_STATUS_NAMES),
    required=("id", "task_id", "status"),
    optional=("created_at",),
)
EXPORTS = (TASKS, RUNS)


class Rows(NamedTuple):
    """A DuckDB query with one text column for each name in `header`: c0, c1 and so on.

    Its column `filled` is false for an empty row.
    """

    header: list[str]
    query: str
    parameters: dict[str, object]
    title_rows: int = 0


class Loaded(NamedTuple):
    """What was read from one file, database or stand-in."""

    label: str
    header: list[str]
    columns: set[str]  # by our names
    title_rows: int
    rows: int
    repeats: int = 0
    standby_lag: float | None = None  # in seconds, if the source is a standby


def labels(sources: list[Loaded]) -> str:
    return ", ".join(source.label for source in sources)
