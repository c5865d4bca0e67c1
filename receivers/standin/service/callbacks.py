"""Apply callbacks to their runs: lock, decide, and store, in one transaction."""

import time
from collections.abc import Mapping, Sequence

from receivers.contract.profile import Profile
from receivers.standin.errors import StoreUnavailable
from receivers.standin.records import Attempt, Decision
from receivers.standin.service import faults, reception
from receivers.standin.service.waiting import ThreadSlot, Waits
from receivers.standin.store import Store
from receivers.standin.store.engines import ANSWER_SECONDS
from receivers.standin.store.journal import Journal

LONGEST_PAUSE_SECONDS = 0.05  # between two tries for a run that is locked


class Callbacks:
    def __init__(
        self,
        profiles: Mapping[str, Profile],
        reason_kinds: Sequence[str],
        store: Store,
        waits: Waits,
    ) -> None:
        self._profiles = profiles
        self._reason_kinds = reason_kinds
        self._waits = waits
        self._lock_seconds = min(store.lock_seconds, ANSWER_SECONDS)
        self._writer = store.writer(self._apply)

    def receive(self, attempt: Attempt, slot: ThreadSlot) -> Decision:
        """Return once the outcome is on disk. If a fault delays the reply, `slot` is taken."""
        started = time.monotonic()
        waited = 0.0
        while not (decision := self._writer.submit((attempt, slot), ANSWER_SECONDS - waited)):
            time.sleep(min(0.001 + waited / 4, LONGEST_PAUSE_SECONDS))
            if (waited := time.monotonic() - started) >= self._lock_seconds:
                raise StoreUnavailable("has this run locked for another connection")
        if decision.event and decision.event.effect == "closed":
            self._waits.wake([attempt.target.run_id])
        return decision._replace(body=None)  # A delayed reply must not keep a large body in memory.

    def _apply(
        self, journal: Journal, batch: Sequence[tuple[Attempt, ThreadSlot]]
    ) -> list[Decision | None]:
        """Callbacks that arrive together share one transaction, and so one write to disk.

        A callback gets None if another connection has locked its run, and must try again.
        """
        runs, busy = journal.lock({attempt.target.run_id for attempt, _ in batch})
        decisions: list[Decision | None] = []
        for attempt, slot in batch:
            if attempt.target.run_id in busy:
                decisions.append(None)
                continue
            run = runs.get(attempt.target.run_id)
            if run and run.faults:
                fault = faults.next_for(run, attempt.target.callback)
                attempt.can_delay = bool(fault and fault.delay and slot.take())
            request = attempt.request
            if run and request.token_digest and not request.has_token(run.token_hash):
                attempt.token_owner = journal.token_owner(request.token_digest)
            profile = self._profiles.get(attempt.target.profile)
            decision = reception.decide(profile, run, attempt, self._reason_kinds)
            if run and decision.event:
                journal.add(run, decision.event, decision.body)
            decisions.append(decision)
        journal.save()
        return decisions
