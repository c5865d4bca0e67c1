"""A profile is a receiver's description, ready to decide callbacks."""

from collections.abc import Sequence
from functools import partial

from receivers.contract import decision
from receivers.contract.description import ANY, UNCHANGED, Callback, Description, Move, Rule
from receivers.contract.request import CallbackRequest, Headers
from receivers.contract.rules import INITIAL_STATUS, MAX_BODY, TERMINAL_STATUSES, Status
from receivers.support.text import either

# All that is needed to write a profile.
__all__ = ["ANY", "UNCHANGED", "Callback", "Profile", "Rule"]


class Profile(Description):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.moves = self._fire_everything()

    def decide(
        self,
        run: decision.RunView | None,
        callback: str,
        headers: Headers | None,
        body: bytes,
        *,
        reason_kinds: Sequence[str] = (),
        max_body: int = MAX_BODY,
        path: str | None = None,
    ) -> decision.Outcome:
        """Say what a callback does to a run, and what to answer. This changes nothing.

        `run` is None if there is no such run. `reason_kinds` are added to the closed set. With
        the request's `path`, without its query, an extra slash gets a warning.
        """
        if isinstance(reason_kinds, str):
            raise TypeError("reason_kinds must be a list of names, not one string.")
        if not isinstance(body, bytes | bytearray | memoryview):
            raise TypeError(f"body must be the request's bytes, not {type(body).__name__}.")
        if run and run.status not in self.statuses:
            raise ValueError(
                f"{self.title} has no status {run.status!r}. Give {either(self.statuses)}."
            )
        request = CallbackRequest(headers, body, max_body)
        return decision.decide(
            self, run, callback, request, request.parse, reason_kinds=reason_kinds, path=path
        )

    def _fire_everything(self) -> dict[tuple[Status, str], Move]:
        """Fire each callback from each status once, so that a request costs one look-up.

        This is correct because a rule depends only on the status and the callback.
        """
        from transitions import Machine  # Imported here, so that a sender starts without it.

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
