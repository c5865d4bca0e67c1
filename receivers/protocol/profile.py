"""A profile is a table of rules, run by a `transitions` state machine."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources.abc import Traversable
from typing import NamedTuple

from transitions import Machine

from receivers.protocol.contract import (
    INITIAL_STATUS,
    RED_LINES,
    REJECTIONS,
    TERMINAL_STATUSES,
    CallbackKind,
    Clause,
    Effect,
    Mark,
    Status,
)

ANY = "any"
UNCHANGED = None


class Rule(NamedTuple):
    id: str
    sources: tuple[Status, ...]
    callback: str
    to: Status | None
    effect: Effect
    mark: Mark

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


class Profile:
    """One receiver. `red_lines` says how sure we are that it enforces them."""

    def __init__(
        self,
        *,
        name: str,
        title: str,
        callbacks: Mapping[str, CallbackKind],
        rules: Sequence[Rule],
        has_turn: bool,
        red_lines: Mark,
        scenarios: Traversable,
    ) -> None:
        self.name = name
        self.title = title
        self.callbacks = callbacks
        self.rules = rules
        self.has_turn = has_turn
        self.red_lines = red_lines
        self.scenarios = scenarios
        self.statuses = list(dict.fromkeys(status for rule in rules for status in rule.sources))
        self.moves = self._fire_everything()

    def clauses(self) -> dict[str, Clause]:
        """The state rules and the red lines, marked as they hold for this receiver."""
        clauses = {rule.id: Clause(rule.id, rule.mark, rule.sentence) for rule in self.rules}
        for refusal in REJECTIONS.values():
            if line := refusal.red_line:
                sentence = f"{RED_LINES[line].sentence} Anything else gets {refusal.status}."
                clauses[line] = Clause(line, self.red_lines, sentence)
        return clauses

    def _fire_everything(self) -> dict[tuple[Status, str], Move]:
        """Fire each callback from each status once, so that a request costs one look-up.

        That is sound because a rule depends on nothing but the status and the callback.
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
