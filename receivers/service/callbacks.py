"""Apply callbacks to their runs: lock, decide, and store, in one transaction."""

from collections.abc import Mapping, Sequence

from receivers.core import faults, reception
from receivers.core.records import Attempt, Decision
from receivers.protocol.api import Event
from receivers.protocol.errors import ErrorReply
from receivers.protocol.profile import Profile
from receivers.service.waiting import Seat, WaitingRoom
from receivers.store import Store
from receivers.store.journal import Journal


class Callbacks:
    def __init__(
        self,
        profiles: Mapping[str, Profile],
        reason_kinds: Sequence[str],
        store: Store,
        room: WaitingRoom,
    ) -> None:
        self._profiles = profiles
        self._reason_kinds = reason_kinds
        self._room = room
        self._writer = store.writer(self._apply)

    def receive(self, attempt: Attempt, seat: Seat) -> tuple[Event | None, ErrorReply | None]:
        """Return once the outcome is on disk. If a fault delays the reply, `seat` is taken."""
        event, _, error = self._writer.submit((attempt, seat))
        if event and event.effect == "closed":
            self._room.wake([attempt.run_id])
        return event, error

    def _apply(self, journal: Journal, batch: Sequence[tuple[Attempt, Seat]]) -> list[Decision]:
        """Callbacks that arrive together share one transaction, and so one write to disk."""
        runs = journal.lock({attempt.run_id for attempt, _ in batch})
        decisions = []
        for attempt, seat in batch:
            run = runs.get(attempt.run_id)
            if run and run.faults:
                fault = faults.next_for(run, attempt.callback)
                attempt.can_delay = bool(fault and fault.delay and seat.take())
            profile = self._profiles.get(attempt.profile)
            decision = reception.decide(profile, run, attempt, self._reason_kinds)
            if run and decision.event:
                journal.add(run, decision.event, decision.body)
            decisions.append(decision)
        journal.save()
        return decisions
