"""Find out whether a sender tries again after a refused connection.

Nobody can see an attempt at a closed port. So the story is also played with 503s in place of the
outage, which shows how long this sender usually pauses between attempts. Jitter and a busy machine
both blur those pauses, so a verdict needs a wide margin or several plays that agree.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from statistics import median_high

from msgspec import structs

from receivers.conformance.results import NotChecked, Result
from receivers.conformance.sender.evidence import Seen
from receivers.conformance.sender.scenario import NETWORK_FAULTS, Expect, SenderScenario
from receivers.conformance.sender.timing import Timing

WHAT = "A refused connection"
# An attempt cannot be the first retry if it comes this many times later than any first retry that
# was measured. The first number is for one measurement, the second for two, and so on.
_TOO_LATE = (20, 4, 2.5, 1.8)
# A short outage counts against the sender if its retries usually last this many times as long.
_MIN_MARGIN = 1.5
# The case fails when those margins add up to this, over at least two outages.
_MARGIN_TO_FAIL = 6
_MAX_SHORT_OUTAGES = 6


class _Decided(Exception):
    """One of the plays has settled the case by itself, as when the adapter crashed."""

    def __init__(self, result: Result) -> None:
        self.result = result


@dataclass
class OutageCase:
    play_story: Callable[[SenderScenario, Timing], Seen]
    result_of: Callable[[Seen], Result]
    scenario: SenderScenario
    timing: Timing
    _measured: list[list[float]] = field(default_factory=list)  # The pauses of each play.

    def play(self) -> Result:
        self.timing = replace(self.timing, quiet_period=0)
        try:
            trial = self._play(self.scenario, self.timing)
            if not trial.retry_times:
                return self._try_shorter_outages()
            result = self.result_of(trial)
            if not self._met_the_refusal(trial):
                enough = math.ceil(1.5 * max([*self._first_pauses, self.timing.outage]))
                how = f"The sender may wait longer than the outage lasts. Pass --outage {enough}."
                result.not_checked.append(NotChecked(WHAT, how))
            return result
        except _Decided as decided:
            return decided.result

    @property
    def _first_pauses(self) -> list[float]:
        return [pauses[0] for pauses in self._measured]

    def _met_the_refusal(self, trial: Seen) -> bool:
        """The sender came back after the outage. Did it also try during it?"""
        if not trial.watch.pauses:
            return False
        came_back = trial.watch.pauses[0]
        for count, factor in enumerate(_TOO_LATE, 1):
            if len(self._measured) < count:
                self._measure(failures=1)
            longest = max(self._first_pauses)
            if longest >= trial.watch.trouble_seconds or came_back < _TOO_LATE[-1] * longest:
                break
            if came_back >= factor * longest:
                return True
        return False

    def _try_shorter_outages(self) -> Result:
        """The sender never came back, but perhaps it used up its attempts during the outage."""
        failures, returns = 3, 0
        margins: list[float] = []
        for _ in range(_MAX_SHORT_OUTAGES):
            pauses = self._measure(failures)
            if len(pauses) < 2:
                break
            # This outage should cover the first retry and no other.
            outage = round(1.25 * median_high(self._first_pauses) + 0.02, 3)
            timing = replace(self.timing, outage=outage, retry_within=2 * sum(pauses) + 2)
            trial = self._play(self.scenario, timing)
            if trial.retry_times:
                # Jitter can carry a first retry past so short an outage, so once is not enough.
                returns += not margins and self._met_the_refusal(trial)
                if returns == 2:
                    return self.result_of(trial)
                continue
            # A busy machine only makes a pause longer, so the shortest of each is the truest.
            usual = [min(each) for each in zip_longest(*self._measured, fillvalue=math.inf)]
            margin = (sum(usual) - 0.05) / trial.watch.trouble_seconds
            was_punctual = trial.watch.trouble_seconds < 1.25 * outage + 0.02
            if margin >= _MIN_MARGIN and was_punctual:
                margins.append(margin)
            elif len(pauses) == failures == 3:
                failures = 8  # The sender has more attempts, and they will widen the margin.
            if len(margins) > 1 and sum(margins) >= _MARGIN_TO_FAIL:
                result = self.result_of(trial)
                told = ", ".join(f"{pause:.2f}" for pause in usual)
                result.timeline.append(f"Given only 503s, you tried again after {told} s.")
                return result
        how = "The sender's retries are too few or too quick to time. Give it a longer backoff."
        return Result(not_checked=[NotChecked(WHAT, how)])

    def _measure(self, failures: int) -> list[float]:
        """The sender's pauses between attempts, when it is answered 503 this many times."""
        scenario = structs.replace(
            self.scenario,
            network=None,
            faults=[structs.replace(NETWORK_FAULTS["refused"], times=failures)],
            expect=Expect("abandoned", "running"),
        )
        seen = self._play(scenario, self.timing)
        if not seen.retry_times:
            raise _Decided(self.result_of(seen))
        if not seen.watch.pauses:
            how = "The sender makes several attempts at once, so its retries cannot be timed."
            raise _Decided(Result(not_checked=[NotChecked(WHAT, how)]))
        self._measured.append(seen.watch.pauses)
        return seen.watch.pauses

    def _play(self, scenario: SenderScenario, timing: Timing) -> Seen:
        seen = self.play_story(scenario, timing)
        result = self.result_of(seen)
        if result.error or result.skipped or not any(event.fault for event in seen.notices):
            raise _Decided(result)
        return seen
