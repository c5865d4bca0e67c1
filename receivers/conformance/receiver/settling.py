"""Read a run again until it shows a change that the receiver commits after its reply."""

import time
from collections.abc import Callable, Hashable

from receivers.conformance.receiver.control import Snapshot

_BETWEEN_READS = 0.02


class Settling:
    def __init__(self, limit: float) -> None:
        self.lag = 0.0  # The longest time that a change has taken to show after its reply.
        self._limit = limit
        self._never_came: set[Hashable] = set()

    def read(
        self,
        read: Callable[[], Snapshot],
        missing: Callable[[Snapshot], set[Hashable]],
        replied: float,
    ) -> tuple[Snapshot, bool]:
        """Read until nothing is `missing`, or time is up. True if any of it came late."""
        snapshot, asked = read(), replied
        at_first = awaited = missing(snapshot)
        while awaited and asked < replied + self._patience(awaited):
            time.sleep(_BETWEEN_READS)
            asked, snapshot = time.monotonic(), read()
            if (still := missing(snapshot)) < awaited:
                self.lag = max(self.lag, time.monotonic() - replied)
            awaited = still
        self._never_came |= awaited

        # A receiver that commits late may also make a wrong change late, so wait for that too.
        rest = replied + min(1.5 * self.lag, self._limit) - time.monotonic()
        if rest > 0:
            time.sleep(rest)
            snapshot = read()
        return snapshot, bool(at_first - missing(snapshot))

    def _patience(self, awaited: set[Hashable]) -> float:
        # One mistake, such as a turn that never closes, should cost the full wait only once.
        return self._limit if awaited - self._never_came else min(2 * self.lag, self._limit)
