"""Every story up to a bound: two business callbacks, one transition, and the job's end."""

import json
from collections.abc import Iterator
from itertools import product
from typing import Any

import msgspec

from receivers.conformance.sender.scenario import ScenarioEvent, SenderScenario

MAX_CALLBACKS = 2
ROLES = ("update", "result", "failed")
ACTORS = ("agent", "user", "platform")
JOBS = {"succeeded": 0, "failed": 1, "cancelled": None}  # With its exit code.


def scenarios() -> Iterator[tuple[str, SenderScenario]]:
    """Each scenario with its name. The shortest stories come first."""
    callbacks = [each for n in range(MAX_CALLBACKS + 1) for each in product(ROLES, repeat=n)]
    transitions = [None, *product(("fail", "cancel", "complete"), ACTORS)]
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
        scenario = {"title": ", then ".join(parts), "story": story}
        yield "gen-" + "+".join(parts), msgspec.convert(scenario, SenderScenario)


def as_file(scenario: SenderScenario) -> str:
    """The text of a generated scenario's file."""
    steps = [f"    {{ {', '.join(_pairs(step))} }}," for step in scenario.story]
    return "\n".join([f"title = {json.dumps(scenario.title)}", "story = [", *steps, "]", ""])


def _pairs(step: ScenarioEvent) -> list[str]:
    given = [(field, getattr(step, field.name)) for field in msgspec.structs.fields(step)]
    return [f"{f.name} = {json.dumps(value)}" for f, value in given if value != f.default]
