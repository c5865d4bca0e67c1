"""Every story up to a bound: two business callbacks, one transition, and the job's end.

What is expected comes from the tables here, and from no sender's code.
"""

import json
import tomllib
from collections.abc import Iterator
from itertools import product
from typing import Any

import msgspec

from receivers.conformance.sender.scenario import SenderScenario

MAX_CALLBACKS = 2
ROLES = ("update", "result", "failed")
ACTORS = ("agent", "user", "platform")
JOBS = {"succeeded": {"exit_code": 0}, "failed": {"exit_code": 1}, "cancelled": {}}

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


def scenarios() -> Iterator[tuple[str, SenderScenario, str]]:
    """Each scenario with its name and the text of its file. The shortest stories come first."""
    callbacks = [each for n in range(MAX_CALLBACKS + 1) for each in product(ROLES, repeat=n)]
    transitions: list[Transition] = [None, *product(("fail", "cancel", "complete"), ACTORS)]
    stories = product(callbacks, transitions, JOBS)
    for roles, transition, job in sorted(stories, key=lambda each: len(each[0]) + bool(each[1])):
        parts = [
            *roles,
            *([f"{transition[1]}-{transition[0]}"] if transition else []),
            f"job-{job}",
        ]
        text = _as_toml(", then ".join(parts), roles, transition, job)
        yield "gen-" + "+".join(parts), msgspec.convert(tomllib.loads(text), SenderScenario), text


def expected(roles: tuple[str, ...], transition: Transition, job: str) -> dict[str, Any]:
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


def _as_toml(title: str, roles: tuple[str, ...], transition: Transition, job: str) -> str:
    story: list[dict[str, Any]] = [{"event": "agent.callback", "role": role} for role in roles]
    if transition:
        verb, actor = transition
        summary = {} if verb == "complete" else {"summary": f"the {actor} chose to {verb} the task"}
        story.append({"event": f"transition.{verb}", "actor": actor, **summary})
    story.append({"event": f"job.{job}", **JOBS[job]})
    return "\n".join(
        [
            *_pairs({"title": title}),
            "story = [",
            *(f"    {{ {', '.join(_pairs(step))} }}," for step in story),
            "]",
            "",
            "[expect]",
            *_pairs(expected(roles, transition, job)),
            "",
        ]
    )


def _pairs(table: dict[str, Any]) -> list[str]:
    return [f"{key} = {json.dumps(value)}" for key, value in table.items()]
