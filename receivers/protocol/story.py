"""The document that an adapter reads. It says what happens to a task, and never what to send."""

from typing import Any, Literal

from msgspec import Struct

SKIP_EXIT_CODE = 77

EventName = Literal[
    "agent.callback",
    "transition.complete",
    "transition.fail",
    "transition.cancel",
    "job.succeeded",
    "job.failed",
    "job.cancelled",
]
# The job's own account of itself, by the event that ends it.
RUNNER_STATUSES = {
    "job.succeeded": "success",
    "job.failed": "failed",
    "job.cancelled": "cancelled",
}


class StoryEvent(Struct, omit_defaults=True):
    event: EventName
    callback: str | None = None
    body: dict[str, Any] | None = None
    actor: str | None = None
    summary: str | None = None
    exit_code: int | None = None


class TaskIds(Struct):
    task_id: str
    parent_task_id: str | None = None
    job_id: str | None = None
    run_id: str | None = None


class Caller(Struct, kw_only=True):
    profile: str | None = None
    caller_run_id: str
    token: str
    callbacks: dict[str, str]
    control_url: str | None = None


class Script(Struct, kw_only=True):
    version: Literal[1]
    scenario: str | None = None
    task: TaskIds
    service_token: str | None = None
    caller: Caller
    story: list[StoryEvent]
