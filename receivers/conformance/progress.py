"""What the running cases are waiting for, so that a quiet check can say why it is quiet."""

from collections.abc import Iterator
from contextlib import contextmanager

# Cases run in many threads. Each use of this list is one atomic operation, so it needs no lock.
_waits: list[str] = []


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """`what` completes "Waiting for ...", as in "a notice after a 10 s outage"."""
    _waits.append(what)
    try:
        yield
    finally:
        _waits.remove(what)


def waits() -> list[str]:
    """One entry for each wait that is going on now, the oldest first."""
    return _waits.copy()
