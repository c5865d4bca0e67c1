"""A profile describes one receiver: its callbacks, and a table of rules run by `transitions`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from transitions import Machine

from receivers.contract.rules import (
    INITIAL_STATUS,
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
Standing = Literal["open", "done", "failed"]
OUR_STATUS_NAMES: dict[str, Standing] = {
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


class Rule(NamedTuple):
    id: str
    sources: tuple[Status, ...]
    callback: str
    to: Status | None
    mark: Mark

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
        }.get(self.effect, "is accepted and changes nothing")
        return f"When a run is {' or '.join(self.sources)}, {callback} {does}."


class Move(NamedTuple):
    rule: Rule
    status: Status


@dataclass(kw_only=True)
class Profile:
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
    accepted_body: Any = None  # None means our own reply, which names the effect and the rule.
    status_names: Mapping[str, Standing] = field(default_factory=OUR_STATUS_NAMES.copy)

    def __post_init__(self) -> None:
        self.statuses = list(dict.fromkeys(each for rule in self.rules for each in rule.sources))
        self.roles = {name: callback.role for name, callback in self.callbacks.items()}
        self.moves = self._fire_everything()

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

    def clauses(self) -> dict[str, Clause]:
        """The state rules and the red lines, marked as they hold for this receiver."""
        clauses = {rule.id: Clause(rule.id, rule.mark, rule.sentence) for rule in self.rules}
        for rejection in REJECTIONS.values():
            if line := rejection.red_line:
                sentence = f"{RED_LINES[line].sentence} Anything else gets {rejection.status}."
                clauses[line] = Clause(line, self.red_lines, sentence)
        return clauses

    def _fire_everything(self) -> dict[tuple[Status, str], Move]:
        """Fire each callback from each status once, so that a request costs one look-up.

        This is correct because a rule depends only on the status and the callback.
        """
        # Automatic transitions would include to_running(), which reopens a closed run.
        machine = Machine(states=self.statuses, initial=INITIAL_STATUS, auto_transitions=False)
        fired: list[Rule] = []
        for rule in self.rules:
            for callback in self.callbacks if rule.callback == ANY else [rule.callback]:
                note_rule = partial(fired.append, rule)
                machine.add_transition(callback, list(rule.sources), rule.to, after=note_rule)

        moves = {}
        for status in self.statuses:
            for callback in self.callbacks:
                if len(machine.get_transitions(callback, source=status)) != 1:
                    raise ValueError(f"{self.name} needs one rule for {callback} when {status}")
                machine.set_state(status)
                machine.dispatch(callback)
                if status in TERMINAL_STATUSES and machine.state != status:
                    raise ValueError(f"{fired[-1].id} leaves the terminal status {status}")
                moves[status, callback] = Move(fired[-1], machine.state)
        return moves
