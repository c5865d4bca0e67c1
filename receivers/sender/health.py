"""Whether an outbox needs a person's attention, as sentences and as metrics."""

import time
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from receivers.support.errors import SetupError
from receivers.support.text import counted, quote

OVERDUE_SECONDS = 15 * 60
UNATTENDED_SECONDS = 10  # A running worker takes a due notice within a second.


class Health(NamedTuple):
    """The counts of notices, and three ages in seconds. An age is None if nothing has one."""

    pending: int
    dead: int
    overdue: int
    held: int  # A worker is attempting these now.
    oldest: float | None  # Of the pending notices.
    longest_due: float | None  # How long a notice has been ready for a worker.
    last_attempt: float | None

    @property
    def is_unattended(self) -> bool:
        """A notice may also be left waiting by a worker that is busy with a backlog."""
        tried_lately = self.last_attempt is not None and self.last_attempt < UNATTENDED_SECONDS
        return (self.longest_due or 0) > UNATTENDED_SECONDS and not (self.held or tried_lately)

    @property
    def summary(self) -> str:
        counts = f"{self.pending:,} pending, {self.overdue:,} overdue, {self.dead:,} dead."
        if self.oldest is None:
            return counts
        return f"{counts} The oldest pending notice has waited {_duration(self.oldest)}."

    @property
    def problems(self) -> list[str]:
        problems = []
        if self.is_unattended:
            problems.append(
                f"No worker is taking what is due: a notice has been ready for "
                f"{_duration(self.longest_due or 0)}. Start `receivers outbox work`."
            )
        if self.overdue:
            problems.append(
                f"Overdue: {counted(self.overdue, 'notice')}. `receivers outbox list` shows why."
            )
        if self.dead:
            problems.append(
                f"Dead: {counted(self.dead, 'notice')}. `receivers outbox list` shows why. "
                "Mend the cause, and then run `receivers outbox resend --dead`."
            )
        return problems


def write_metrics(health: Health | None, file: Path) -> None:
    """Replace the file in one step. `health` is None if the database could not be read."""
    from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, value: float) -> None:
        Gauge(f"receivers_outbox_{name}", meaning, registry=registry).set(value)

    gauge("healthy", "1 if `status` exited 0.", health is not None and not health.problems)
    gauge("checked_timestamp_seconds", "When `status` ran.", time.time())
    if health:
        gauge("pending", "Notices that are waiting or being retried.", health.pending)
        gauge("overdue", "Pending notices that have waited too long.", health.overdue)
        gauge("dead", "Notices that need an operator.", health.dead)
        gauge("oldest_age_seconds", "The age of the oldest pending notice.", health.oldest or 0)
        gauge("unattended", "1 if no worker is taking what is due.", health.is_unattended)
    if file.exists() and not file.is_file():  # The rename would replace a device or a pipe.
        raise SetupError(f"{quote(str(file))} cannot take the metrics: it is not a regular file.")
    try:
        write_to_textfile(str(file.resolve()), registry)
    except OSError as error:
        raise SetupError(f"{quote(str(file))} cannot be written: {error.strerror}.") from None


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))
