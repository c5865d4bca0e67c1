"""The document that an adapter reads. It says what happens to a task, and never what to send."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from receivers.contract.lifecycle import JOB_ENDS, EventName

SKIP_EXIT_CODE = 77

CrashPoint = Literal["before-send", "during-send", "between-attempts"]

# What a platform may lack. `--plays` names the ones that it has.
FEATURES = {
    "queued": "a task that ends before any job starts",
    "job-retry": "a job that is retried",
    "worker-lost": "a worker that is lost",
    "subtask": "a sub-task that fails",
    "sibling": "two tasks at once",
    "restart": "a crash of the sender",
}
_FEATURE_OF = {
    "job.retried": "job-retry",
    "job.lost": "worker-lost",
    "child.failed": "subtask",
    "sibling.started": "sibling",
    "sender.crash": "restart",
}

# One line of text that a database or an HTTP header can hold.
Line = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f\ud800-\udfff]+\Z")]
Url = Annotated[str, Meta(pattern=r"^https?://[!-~]+\Z")]


class TaskIds(Struct):
    task_id: Line
    parent_task_id: str | None = None
    job_id: str | None = None
    run_id: str | None = None


class Caller(Struct, kw_only=True):
    profile: str | None = None
    caller_run_id: Line
    token: Line
    callbacks: dict[str, Url]
    control_url: str | None = None


class StoryEvent(Struct, omit_defaults=True):
    event: EventName
    callback: str | None = None
    body: dict[str, Any] | None = None
    actor: str | None = None
    summary: str | None = None
    exit_code: int | None = None
    task: TaskIds | None = None
    caller: Caller | None = None
    when: CrashPoint | None = None

    def __post_init__(self) -> None:
        check_event(self.event, self.callback, self.actor, self.when)
        if self.event == "sibling.started" and not (self.task and self.caller):
            raise ValueError("`sibling.started` needs a `task` and a `caller`")


class Script(Struct, kw_only=True):
    version: Literal[1, 2]
    scenario: str | None = None
    task: TaskIds
    service_token: str | None = None
    caller: Caller
    story: list[StoryEvent]

    def __post_init__(self) -> None:
        events = [step.event for step in self.story]
        check_order(events)
        if self.version == 1 and (needed := features(events)):
            raise ValueError(f"A story with {FEATURES[needed[0]]} needs `version` 2")
        if any(step.task and step.task.task_id == self.task.task_id for step in self.story):
            raise ValueError("A sibling needs a `task_id` of its own")


def features(events: Sequence[EventName]) -> list[str]:
    """The lifecycle features that a story needs. An ordinary story needs none."""
    needed = {_FEATURE_OF.get(event) for event in events}
    if not any(event in JOB_ENDS for event in events):
        needed.add("queued")
    return [feature for feature in FEATURES if feature in needed]


def check_event(event: EventName, callback: object, actor: str | None, when: str | None) -> None:
    """Raise ValueError if an event lacks a field that it needs, or has another event's field."""
    if (event == "agent.callback") != (callback is not None):
        raise ValueError("`agent.callback` needs a `callback`, and no other event takes one")
    if event.startswith("transition.") and not actor:
        raise ValueError("A transition needs an `actor`")
    if (event == "sender.crash") != (when is not None):
        raise ValueError("`sender.crash` needs a `when`, and no other event takes one")


def check_order(events: Sequence[EventName]) -> None:
    """Raise ValueError if these events cannot happen in this order."""
    life = events[:-1] if events and events[-1] == "sender.crash" else events
    if "sender.crash" in life:
        raise ValueError("`sender.crash` must be the last event of `story`")
    is_queued = bool(life) and all(event.startswith("transition.") for event in life)
    job_ends = [index for index, event in enumerate(life) if event in JOB_ENDS]
    if not is_queued and job_ends != [len(life) - 1]:
        raise ValueError(
            f"`story` must end with exactly one of {', '.join(JOB_ENDS)}. "
            "Only a task that ends in the queue has no job, and its story has only transitions"
        )
