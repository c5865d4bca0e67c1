"""Whether an outbox needs a person's attention, as sentences and as metrics."""

import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

from receivers.support.metrics import Gauge
from receivers.support.text import counted, printable

if TYPE_CHECKING:
    from receivers.sender.heartbeat import Worker

OVERDUE_SECONDS = 15 * 60
SILENT_SECONDS = 10  # A worker that has not reported for this long no longer counts.


class OutboxHealth(NamedTuple):
    pending: int
    dead: int
    overdue: int
    oldest: float | None  # The age of the oldest pending callback, in seconds.
    workers: Sequence["Worker"]  # The latest first.
    unrecorded_trouble: str | None = None

    @property
    def alive(self) -> list["Worker"]:
        """A report from the future, as after a change of the clock, proves nothing either."""
        return [worker for worker in self.workers if abs(worker.silent_for) < SILENT_SECONDS]

    @property
    def working(self) -> int:
        return sum(worker.is_working for worker in self.alive)

    @property
    def summary(self) -> list[str]:
        counts = f"{self.pending:,} pending, {self.overdue:,} overdue, {self.dead:,} dead."
        if self.oldest is not None:
            counts += f" The oldest pending callback has waited {_duration(self.oldest)}."
        troubled = [worker for worker in self.alive if not worker.is_working]
        return [counts, *map(_trouble, troubled if self.working else [])]

    @property
    def problems(self) -> list[str]:
        problems = [] if self.working else self._why_nothing_goes_out()
        if self.overdue:
            problems.append(
                f"Overdue: {counted(self.overdue, 'callback')}. `receivers outbox list` shows why."
            )
        if self.dead:
            problems.append(
                f"Dead: {counted(self.dead, 'callback')}. `receivers outbox list` shows why. "
                "Mend the cause, and then run `receivers outbox resend --dead`."
            )
        return problems

    def _why_nothing_goes_out(self) -> list[str]:
        if self.alive:
            return list(map(_trouble, self.alive))
        if self.unrecorded_trouble:
            return [f"No callback can go out. {printable(self.unrecorded_trouble)}"]
        if not self.workers:
            return ["No worker is running. Start `receivers outbox work`."]
        last = self.workers[0]
        trouble = "" if last.is_working else f" Its trouble was: {last.last_trouble}."
        silence = f"No worker has reported for {_duration(abs(last.silent_for))}."
        advice = "Start `receivers outbox work`, or read its log if it is running."
        return [printable(f"{silence} The last was on {last.name}.{trouble} {advice}")]


def gauges(health: OutboxHealth | None) -> Iterator[Gauge]:
    """`health` is None if the database could not be read."""
    yield Gauge("healthy", "1 if `status` exited 0.", health is not None and not health.problems)
    yield Gauge("checked_timestamp_seconds", "When `status` ran.", time.time())
    if health:
        yield Gauge("pending", "Callbacks that are waiting or being retried.", health.pending)
        yield Gauge("overdue", "Pending callbacks that have waited too long.", health.overdue)
        yield Gauge("dead", "Callbacks that need an operator.", health.dead)
        yield Gauge("oldest_age_seconds", "The oldest pending callback's age.", health.oldest or 0)
        yield Gauge("unattended", "1 if no worker is able to deliver.", not health.working)


def _trouble(worker: "Worker") -> str:
    return printable(f"The worker on {worker.name} is running, but fails: {worker.last_trouble}")


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))
