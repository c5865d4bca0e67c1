"""What happened to each run of the busy day."""

from dataclasses import dataclass, field

from receivers.conformance.receiver.trace import Delivery, Exchange, OpenedRun, Snapshot
from receivers.contract.profile import Profile


@dataclass
class Entry:
    """One run in one round."""

    round: int
    before: Snapshot
    reads: list[Snapshot]
    exchange: Exchange | None = None  # None if the run got no callback. It shares `reads`.
    lender: "DayRun | None" = None  # The run whose token or id the callback carried.
    restart: str | None = None  # The --restart command that ran since `before` was read.

    @property
    def now(self) -> Snapshot:
        return self.reads[-1]

    @property
    def deliveries(self) -> list[Delivery]:
        return self.exchange.deliveries if self.exchange else []


@dataclass(eq=False)
class DayRun:
    number: int
    opened: OpenedRun
    when_new: Snapshot
    entries: list[Entry] = field(default_factory=list)
    # The model no longer knows what this run must be, so it gets no more callbacks.
    is_retired: bool = False
    # The receiver took another run's request, which had this run's token, as one for this run.
    excused_from: int | None = None

    @property
    def now(self) -> Snapshot:
        return self.entries[-1].now if self.entries else self.when_new

    def accepted(self) -> list[Delivery]:
        """Its correct callbacks that got a 2xx."""
        deliveries = (each for entry in self.entries for each in entry.deliveries)
        return [each for each in deliveries if each.is_accepted and not each.step.is_refusal]

    def __str__(self) -> str:
        return f"run {self.number}"


@dataclass
class Day:
    profile: Profile
    runs: list[DayRun] = field(default_factory=list)
    # By `judging.kind_of`: what this receiver did not show even with no crash, such as a `result`.
    never_shown: dict[tuple[str, bool], set[str]] = field(default_factory=dict)
