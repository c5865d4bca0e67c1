"""What was seen when one story was played."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from receivers.conformance.sender.scenario import SenderScenario
from receivers.conformance.sender.watch import Watch
from receivers.contract import jsontext
from receivers.contract.rules import ACCEPTED_EFFECTS, INITIAL_STATUS, PLATFORM_TERMINAL, Status
from receivers.contract.story import Script
from receivers.control.api import Diagnosis, Event

MAX_NOTICES = 50  # Only this many are examined one by one.


def must_retry(event: Event) -> bool:
    return event.http_status is None or event.http_status >= 500


def may_retry(event: Event) -> bool:
    return must_retry(event) or event.http_status in (408, 429)


def is_acknowledged(event: Event) -> bool:
    """Whether the sender was told that its callback was accepted."""
    return event.effect in ACCEPTED_EFFECTS and event.http_status is not None


@dataclass
class Seen:
    """All that is said of the run comes from one reading of its journal, so it cannot disagree."""

    scenario: SenderScenario
    script: Script
    watch: Watch
    siblings: list[Watch]
    attempts_before: int  # The gateway's count, taken just before the journal was read.
    events: list[Event]
    bodies: dict[int, bytes] = field(default_factory=dict)  # Of the notices, by seq.
    exit_code: int | None = None  # None if the adapter had to be ended.
    output: str = ""
    read_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @cached_property
    def notices(self) -> list[Event]:
        """The attempts at platform_terminal that the journal lists."""
        return [event for event in self.events if event.callback == PLATFORM_TERMINAL]

    @property
    def attempts(self) -> int:
        return max(len(self.notices), self.attempts_before)

    @cached_property
    def accepted(self) -> list[Event]:
        return [event for event in self.notices if event.effect in ACCEPTED_EFFECTS]

    @property
    def retry_times(self) -> list[float]:
        """The seconds from the first attempt to each later one."""
        times = [event.received_at for event in self.notices]
        return [(each - times[0]).total_seconds() for each in times[1:]]

    @property
    def unretried(self) -> Event | None:
        """The last attempt, if it called for another one."""
        if self.notices and not any(map(is_acknowledged, self.notices)):
            return self.notices[-1] if may_retry(self.notices[-1]) else None
        return None

    @property
    def unposted(self) -> list[str]:
        """The business callbacks of the story that have not been accepted."""
        told = Counter(step.callback for step in self.script.story if step.callback)
        taken = Counter(event.callback for event in self.events if event.effect in ACCEPTED_EFFECTS)
        return list(told - taken)

    @property
    def status(self) -> Status:
        return self.events[-1].status_after if self.events else INITIAL_STATUS

    @property
    def closed_by(self) -> str | None:
        return next((event.callback for event in self.events if event.effect == "closed"), None)

    @property
    def diagnosis(self) -> Diagnosis:
        if self.closed_by:
            return "closed"
        if any(event.effect not in ACCEPTED_EFFECTS for event in self.events):
            return "all_rejected"
        return "updates_only" if self.events else "nothing_arrived"

    def payload(self, event: Event) -> dict[str, Any] | None:
        try:
            document = jsontext.parse(self.bodies.get(event.seq, b""))
        except jsontext.MalformedJson:
            return None
        return document if isinstance(document, dict) else None
