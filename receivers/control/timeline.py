"""A run's journal as lines of text, for terminals, reports and failed assertions."""

from collections.abc import Sequence

from receivers.control.api import Event
from receivers.support.text import printable

MAX_LINES = 40


def lines(events: Sequence[Event], limit: int | None = MAX_LINES) -> list[str]:
    """One line for each attempt. Past `limit`, the middle is left out."""
    if not events:
        return ["(no callback arrived)"]
    start = events[0].received_at
    shown = [
        printable(
            f"#{event.seq} {(event.received_at - start).total_seconds():+.2f}s "
            f"{event.callback}: {event}"
        )
        for event in events
    ]
    if limit and len(shown) > limit:
        half = limit // 2
        shown[half:-half] = [f"… {len(shown) - 2 * half:,} more …"]
    return shown
