"""What a profile says about one receiver: its callbacks, its state rules and its replies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl

from receivers.contract.rules import (
    RED_LINES,
    REJECTIONS,
    TERMINAL_STATUSES,
    Clause,
    Effect,
    Mark,
    Role,
    Status,
    callback_for,
)

ANY = "any"
UNCHANGED = None
RUN = "{run}"  # In a callback's path, this stands for the run's id.
BODILESS_STATUSES = (204, 205)

# All that a check needs to know of a status, whatever a real service calls it.
CommonStatus = Literal["open", "done", "failed"]
OUR_STATUS_NAMES: dict[str, CommonStatus] = {
    "open": "open",
    "running": "open",
    "partial": "open",
    "done": "done",
    "failed": "failed",
}


class Callback(NamedTuple):
    role: Role
    own_url: Mark = "agreed"  # Is it agreed that this callback has a URL of its own?
    # A config file can set the rest.
    path: str | None = None
    body: Mapping[str, Any] | None = None
    requires: Sequence[str] = ()
    match: Mapping[str, Any] = {}  # The body's fields that select this callback on a shared path.

    def matches(self, payload: Mapping[str, Any]) -> bool:
        return all(same_value(payload.get(name), value) for name, value in self.match.items())


def same_value(one: object, other: object) -> bool:
    """Equality as JSON has it. In Python, True is equal to 1."""
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def split_path(path: str) -> tuple[str, dict[str, str]]:
    """A callback's path without a trailing slash, and the parameters of its query."""
    place, _, query = path.partition("?")
    return place.rstrip("/"), dict(parse_qsl(query, keep_blank_values=True))


class Rule(NamedTuple):
    id: str
    sources: tuple[Status, ...]
    callback: str
    to: Status | None
    mark: Mark
    remark: str = ""  # More that was agreed, as a sentence.

    @property
    def effect(self) -> Effect:
        if self.to is UNCHANGED:
            return "event_only"
        return "closed" if self.to in TERMINAL_STATUSES else "updated"

    @property
    def sentence(self) -> str:
        callback = "any callback" if self.callback == ANY else self.callback
        does = {
            "updated": f"makes it {self.to} and leaves it open",
            "closed": f"closes it as {self.to}",
        }.get(self.effect, "changes nothing")
        return (
            f"When a run is {' or '.join(self.sources)}, {callback} {does}. {self.remark}".strip()
        )


class Move(NamedTuple):
    rule: Rule
    status: Status


@dataclass(kw_only=True)
class Description:
    name: str
    title: str
    callbacks: Mapping[str, Callback]
    rules: Sequence[Rule]
    has_turn: bool
    red_lines: Mark  # Is it agreed that this receiver enforces them?
    # A config file can set the rest.
    like: str | None = None  # The built-in profile whose rules this one has.
    reason_kinds: Sequence[str] = ()
    accepted_status: int = 200
    # The body for each effect. Our own reply, which names the effect and the rule, is the default.
    replies: Mapping[str, Any] = field(default_factory=dict)
    status_names: Mapping[str, CommonStatus] = field(default_factory=OUR_STATUS_NAMES.copy)
    # What each callback does in each status. `Profile` works this out from the rules.
    moves: Mapping[tuple[Status, str], Move] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.statuses = list(dict.fromkeys(each for rule in self.rules for each in rule.sources))
        self.roles = {name: callback.role for name, callback in self.callbacks.items()}

    @property
    def answers_with_body(self) -> bool:
        return self.accepted_status not in BODILESS_STATUSES

    def goes_by(self, name: str) -> bool:
        """Does a scenario that was written for the profile `name` apply to this one?"""
        return name in (self.name, self.like)

    def callback_for(self, role: Role) -> str | None:
        return callback_for(role, self.roles)

    def path(self, callback: str, run_id: str = RUN) -> str:
        template = self.callbacks[callback].path or f"/{self.name}/runs/{RUN}/{callback}"
        return template.replace(RUN, run_id)

    def shares_path(self, one: str, other: str) -> bool:
        return split_path(self.path(one))[0] == split_path(self.path(other))[0]

    def clauses(self) -> dict[str, Clause]:
        """The state rules and the red lines, marked as they hold for this receiver."""
        clauses = {rule.id: Clause(rule.id, rule.mark, rule.sentence) for rule in self.rules}
        for rejection in REJECTIONS.values():
            if line := rejection.red_line:
                sentence = f"{RED_LINES[line].sentence} Anything else gets {rejection.status}."
                clauses[line] = Clause(line, self.red_lines, sentence)
        return clauses
