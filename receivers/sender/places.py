"""isolation: how one worker shares its attempts among destinations. This module does no I/O.

An open attempt takes one *place*, or several if its body is large.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping

from receivers.sender.connections import MOST_OPEN
from receivers.sender.queue import Claim

PER_DESTINATION = 100
SHARED = 250
# A destination that accepts callbacks this quickly gets its next ones claimed ahead, so that its
# attempts go on while the database works. A slower one might not use them within their lease.
QUICK_SECONDS = 0.5
_MOST_AHEAD = 600


def room(its_own: int, in_all: int) -> int:
    """How many more places a destination may fill, given how many are full.

    It gets at most half of the shared places that the others leave. One with nothing open gets
    a place even when those are gone, so over a hundred receivers must hang before another waits.
    """
    share = min(PER_DESTINATION, (SHARED - (in_all - its_own)) // 2)
    return max(share - its_own, int(its_own == 0 and in_all < MOST_OPEN))


class Places:
    def __init__(self) -> None:
        self.due: dict[str, None] = {}  # Destinations with due callbacks, in the order of turns.
        self._full: Counter[str] = Counter()
        self._full_in_all = 0
        self._waiting: dict[str, deque[Claim]] = {}  # Claimed, and not started yet.
        self._quick: Counter[str] = Counter()  # The quick deliveries since the last claim.

    def wanted(self) -> dict[str, int]:
        """For how many places to claim callbacks now, by destination."""
        wanted, in_all = {}, self._full_in_all
        for destination in self.due:
            free = room(self._full[destination], in_all)
            ahead = min(4 * self._quick[destination], _MOST_AHEAD // len(self.due))
            waiting = sum(claim.places for claim in self._waiting.get(destination, ()))
            in_all += free
            if free + ahead > waiting:
                wanted[destination] = free + ahead - waiting
        self._quick.clear()
        return wanted

    def add(self, claims: Iterable[Claim], wanted: Mapping[str, int]) -> bool:
        """Returns whether a destination left places that another may be able to use."""
        taken: Counter[str] = Counter()
        for claim in claims:
            taken[claim.callback.destination] += claim.places
            self._waiting.setdefault(claim.callback.destination, deque()).append(claim)
        for destination, places in wanted.items():
            del self.due[destination]
            if taken[destination] >= places:  # It may have more, so it goes to the back.
                self.due[destination] = None
        return bool(self.due) and any(destination not in self.due for destination in wanted)

    def fill(self, destination: str | None = None) -> Iterator[Claim]:
        """The waiting claims that now have a place, for this destination or for all."""
        for each in list(self._waiting) if destination is None else [destination]:
            waiting = self._waiting.get(each)
            while waiting and room(self._full[each], self._full_in_all):
                claim = waiting.popleft()
                self._full[each] += claim.places
                self._full_in_all += claim.places
                yield claim
            if not waiting:
                self._waiting.pop(each, None)

    def free(self, claim: Claim, *, was_quick: bool) -> bool:
        """Returns whether it is time to claim more: half of what was claimed ahead is gone."""
        destination = claim.callback.destination
        self._full[destination] -= claim.places
        self._full_in_all -= claim.places
        self._quick[destination] += was_quick
        return len(self._waiting.get(destination, ())) <= self._quick[destination]

    def give_up(self) -> list[Claim]:
        """Forget the claims that have not started, and return them."""
        waiting, self._waiting = self._waiting, {}
        return [claim for claims in waiting.values() for claim in claims]
