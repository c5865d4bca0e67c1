"""What the spec says. The page and the Markdown are two templates over this content."""

from collections.abc import Iterable, Mapping
from typing import Any

import jinja2

from receivers.contract import rules as contract
from receivers.contract.description import Rule
from receivers.contract.lifecycle import ENDS_TASK_AS, TaskEvent, predict
from receivers.contract.profile import Profile
from receivers.contract.rules import Status
from receivers.contract.sender_rules import SENDER_RULES
from receivers.standin.errors import OWN_ERRORS
from receivers.standin.spec import assumptions, comparison, configured, prose, questions
from receivers.standin.spec.exchange import Example
from receivers.standin.spec.playground import Playground


def content(playground: Playground, sender_examples: Mapping[str, Example]) -> dict[str, Any]:
    profiles = list(playground.profiles.values())
    rules = SENDER_RULES.values()

    def stated(ids: Iterable[str]) -> list[configured.Statement]:
        clauses = (assumptions.ASSUMPTIONS[id] for id in ids)
        kinds = playground.reason_kinds
        return [
            each for clause in clauses for each in configured.statements(clause, profiles, kinds)
        ]

    return {
        "prose": prose,
        "is_configured": any(map(configured.changes_examples, profiles)),
        "profiles": profiles,
        "titles": {profile.name: profile.title for profile in profiles},
        "comparison": comparison.rows(profiles, playground.reason_kinds),
        "columns": {profile.name: _columns(profile) for profile in profiles},
        "examples": {profile.name: playground.examples(profile) for profile in profiles},
        "sender_examples": sender_examples,
        "endings": _endings(profiles[0]),
        "red_lines": contract.RED_LINES.values(),
        "sender_rules": [rule for rule in rules if rule.id not in contract.RED_LINES],
        "rejections": _rejections(playground),
        "warnings": contract.WARNINGS.values(),
        "assumptions": stated(assumptions.ASSUMPTIONS),
        "within": {id: stated(ids) for id, ids in assumptions.within_rules(profiles).items()},
        "questions": questions.still_open(profiles),
        "own_errors": OWN_ERRORS,
    }


def markdown(content: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("receivers.standin.spec", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["plain"] = _plain
    return templates.get_template("spec.md.jinja").render(content)


def _plain(text: str) -> str:
    """Text from the config file, escaped so that Markdown shows it as it is."""
    return "".join(f"&#{ord(each)};" if each in "&<>|[]*`\\" else each for each in text)


def _columns(profile: Profile) -> dict[tuple[Rule, ...], list[Status]]:
    """The rule for each callback, with the statuses that share those rules in one column."""
    columns: dict[tuple[Rule, ...], list[Status]] = {}
    for status in profile.statuses:
        rules = tuple(profile.moves[status, callback].rule for callback in profile.callbacks)
        columns.setdefault(rules, []).append(status)
    return columns


def _endings(profile: Profile) -> list[tuple[str, str, str, contract.Mark]]:
    """Each event that can end a task, with the task's state, what is due, and the mark."""
    rows = []
    for event in ENDS_TASK_AS:
        predicted = predict([TaskEvent(event)], profile)
        due = "platform_terminal" if predicted.due_by else "no notice"
        mark: contract.Mark = "agreed" if event.startswith("transition.") else "assumed"
        rows.append((str(event), str(predicted.state), due, mark))
    return rows


def _rejections(playground: Playground) -> dict[str, contract.ErrorCode]:
    """The contract's list, with what depends on this server's flags and config file."""
    added = {"body_too_large": f"The limit is {playground.max_body:,} bytes (`--max-body`)."}
    if any(map(configured.has_url_without_run, playground.profiles.values())):
        added["unknown_run"] = "On a URL with no run id, a request that fits no run gets 401."
    return {
        code: error._replace(when=f"{error.when} {added[code]}") if code in added else error
        for code, error in contract.REJECTIONS.items()
    }
