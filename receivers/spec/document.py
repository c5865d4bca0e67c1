"""What the spec says. The page and the Markdown are two templates over this."""

from collections.abc import Mapping
from typing import Any

import jinja2

from receivers.protocol import contract
from receivers.protocol.profile import Profile
from receivers.spec.examples import Examples
from receivers.spec.questions import QUESTIONS

_INTRO = (
    "Mai and MB hand tasks to Tobatsu. For each task the caller opens a run and gives Tobatsu its "
    "callback URLs and a token. The agent reports through business callbacks, and Tobatsu's "
    "control plane sends platform_terminal, so that a failed task is closed even if the agent "
    "never says so."
)
_MARKS = {
    "agreed": "Mai, MB and Tobatsu settled it on 2026-05-29.",
    "assumed": "This project chose it. We have never seen the real services' code.",
}


def content(profiles: Mapping[str, Profile], examples: Examples) -> dict[str, Any]:
    rules = contract.SENDER_RULES.values()
    return {
        "intro": _INTRO,
        "marks": _MARKS,
        "profiles": list(profiles.values()),
        "examples": examples,
        "red_lines": contract.RED_LINES.values(),
        "sender_rules": [rule for rule in rules if rule.id not in contract.RED_LINES],
        "rejections": contract.REJECTIONS,
        "warnings": contract.WARNINGS.values(),
        "own_errors": contract.OWN_ERRORS,
        "questions": QUESTIONS,
    }


def markdown(content: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("receivers.spec", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("spec.md.jinja").render(content)
