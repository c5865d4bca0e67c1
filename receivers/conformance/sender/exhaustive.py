"""Every story up to a bound: two business callbacks, one transition, and the job's end.

What is expected comes from the tables here, and from no sender's code.
"""

import json
from collections.abc import Iterator
from itertools import product
from typing import Any

import msgspec

from receivers.conformance.sender.scenario import SenderScenario

MAX_CALLBACKS = 2
ROLES = ("update", "result", "failed")
ACTORS = ("agent", "user", "platform")
JOBS = {"succeeded": 0, "failed": 1, "cancelled": None}  # With its exit code.

# (transition, job's end): the notice's state, terminal_event_type and runner_status, or no notice.
NOTICES = {
    (None, "succeeded"): ("failed", "job.succeeded", "success"),
    (None, "failed"): ("failed", "job.failed", "failed"),
    (None, "cancelled"): ("cancelled", "job.cancelled", "cancelled"),
    ("fail", "succeeded"): ("failed", "transition.fail", "success"),
    ("fail", "failed"): ("failed", "transition.fail", "failed"),
    ("fail", "cancelled"): ("failed", "transition.fail", "cancelled"),
    ("cancel", "succeeded"): ("cancelled", "transition.cancel", "success"),
    ("cancel", "failed"): ("cancelled", "transition.cancel", "failed"),
    ("cancel", "cancelled"): ("cancelled", "transition.cancel", "cancelled"),
    ("complete", "succeeded"): None,
    ("complete", "failed"): None,
    ("complete", "cancelled"): None,
}
# The run's status after a callback with this role. The first one that closes the run stands.
CLOSES_AS = {"result": "done", "failed": "failed"}

Transition = tuple[str, str] | None  # Its verb and its actor.


def scenarios() -> Iterator[tuple[str, SenderScenario]]:
    """Each scenario with its name. The shortest stories come first."""
    callbacks = [each for n in range(MAX_CALLBACKS + 1) for each in product(ROLES, repeat=n)]
    transitions: list[Transition] = [None, *product(("fail", "cancel", "complete"), ACTORS)]
    stories = product(callbacks, transitions, JOBS)
    for roles, transition, job in sorted(stories, key=lambda each: len(each[0]) + bool(each[1])):
        parts = list(roles)
        story: list[dict[str, Any]] = [{"event": "agent.callback", "role": role} for role in roles]
        if transition:
            verb, actor = transition
            summary = None if verb == "complete" else f"the {actor} chose to {verb} the task"
            parts.append(f"{actor}-{verb}")
            story.append({"event": f"transition.{verb}", "actor": actor, "summary": summary})
        parts.append(f"job-{job}")
        story.append({"event": f"job.{job}", "exit_code": JOBS[job]})
        expect = _expected(roles, transition, job)
        scenario = {"title": ", then ".join(parts), "story": story, "expect": expect}
        yield "gen-" + "+".join(parts), msgspec.convert(scenario, SenderScenario)


def _expected(roles: tuple[str, ...], transition: Transition, job: str) -> dict[str, Any]:
    verb, actor = transition or (None, "platform")
    notice = NOTICES[verb, job]
    otherwise = "failed" if notice else "partial" if roles else "running"
    status = next((CLOSES_AS[role] for role in roles if role in CLOSES_AS), otherwise)
    if not notice:
        return {"notice": "none", "status": status}
    # A missing notice is blamed on each rule whose breach would explain it.
    may_suppress = bool(roles) or actor == "agent"
    due_by = ["send-on-task-state"] * (job == "succeeded" or not may_suppress)
    return {
        "notice": "accepted",
        "due_by": due_by + ["never-suppress"] * may_suppress,
        "status": status,
        "state": notice[0],
        "terminal_actor": actor,
        "terminal_event_type": notice[1],
        "runner_status": notice[2],
    }


def as_file(scenario: SenderScenario) -> str:
    """The text of a generated scenario's file."""
    steps = [f"    {{ {', '.join(_pairs(step))} }}," for step in scenario.story]
    head = [f"title = {json.dumps(scenario.title)}", "story = [", *steps, "]"]
    return "\n".join([*head, "", "[expect]", *_pairs(scenario.expect), ""])


def _pairs(table: msgspec.Struct) -> list[str]:
    given = [(field, getattr(table, field.name)) for field in msgspec.structs.fields(table)]
    return [f"{f.name} = {json.dumps(value)}" for f, value in given if value != f.default]
