"""A task's life, and what it means for the caller's run. Every check derives from this model.

The reference sender decides by its own code, so that the two can be tested against each other.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from receivers.contract.profile import Profile
from receivers.contract.rules import INITIAL_STATUS, PLATFORM_TERMINAL, STATES, Status

TaskState = Literal["done", "failed", "cancelled"]
EventName = Literal[
    "agent.callback",
    "transition.complete",
    "transition.fail",
    "transition.cancel",
    "job.succeeded",
    "job.failed",
    "job.cancelled",
    # Only lifecycle stories have the rest.
    "job.retried",
    "job.lost",
    "child.failed",
    "sibling.started",
    "sender.crash",
]

# The first of these events ends the task. Any other event leaves it as it is.
ENDS_TASK_AS: dict[EventName, TaskState] = {
    "transition.complete": "done",
    "transition.fail": "failed",
    "transition.cancel": "cancelled",
    # With no transition, the job's end decides (assumed). Exit 0 alone is not success.
    "job.succeeded": "failed",
    "job.failed": "failed",
    "job.cancelled": "cancelled",
    "job.lost": "failed",
}
# What the job says about itself, by the event that ends it. A lost job says nothing.
RUNNER_STATUSES = {
    "job.succeeded": "success",
    "job.failed": "failed",
    "job.cancelled": "cancelled",
}
JOB_ENDS = (*RUNNER_STATUSES, "job.lost")


class TaskEvent(NamedTuple):
    """One event in a task's life. `callback` is the business callback that the agent posts."""

    event: EventName
    callback: str | None = None
    actor: str | None = None
    summary: str | None = None


class Prediction(NamedTuple):
    """Where a story leads, if the sender and the receiver both keep the contract."""

    state: TaskState
    ended_by: TaskEvent
    runner_status: str | None  # None if no job reported its end.
    due_by: tuple[str, ...]  # The rules that a missing notice would break. Empty if none is due.
    status: Status  # The run's, once every callback has arrived.


def notice_is_due(state: TaskState) -> bool:
    return state in STATES


def ends_task(event: EventName) -> bool:
    """Whether this event ends a task that is still running."""
    return event in ENDS_TASK_AS


def predict(story: Iterable[TaskEvent], profile: Profile) -> Prediction:
    """Fold a story's events, and the profile's state rules, into the story's outcome."""
    status, ended_by, runner_status, agent_posted = INITIAL_STATUS, None, None, False
    for step in story:
        if step.callback:
            status, agent_posted = profile.moves[status, step.callback].status, True
        if ended_by is None and ends_task(step.event):
            ended_by = step
        runner_status = RUNNER_STATUSES.get(step.event, runner_status)
    if ended_by is None:
        raise ValueError("No event of the story ends the task")
    state = ENDS_TASK_AS[ended_by.event]
    if not notice_is_due(state):
        return Prediction(state, ended_by, runner_status, (), status)

    # A missing notice is blamed on each rule whose breach would explain it.
    due_by = []
    may_suppress = agent_posted or ended_by.actor == "agent"
    if runner_status not in ("failed", "cancelled") or not may_suppress:
        due_by.append("send-on-task-state")
    if may_suppress:
        due_by.append("never-suppress")
    status = profile.moves[status, PLATFORM_TERMINAL].status
    return Prediction(state, ended_by, runner_status, tuple(due_by), status)
