"""Find out whether a sender tries again after a refused connection.

Nobody can see an attempt at a closed port. So the story is also played with 503s in place of the
outage, which shows when this sender's attempts come, and the two are compared.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import structs

from receivers.conformance.results import NotChecked, Result
from receivers.conformance.sender.evidence import Seen
from receivers.conformance.sender.scenario import NETWORK_FAULTS, Expect, SenderScenario
from receivers.conformance.sender.timing import Timing

WHAT = "A refused connection"
_ROUNDS = 4
_SILENT_ROUNDS_TO_FAIL = 2  # One could be the work of jitter, or of a machine that stood still.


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

    def play(self) -> Result:
        self.timing = replace(self.timing, quiet_period=0)
        try:
            trial = self._play(self.scenario, self.timing)
            return self._judge_return(trial) if trial.retry_times else self._judge_silence(trial)
        except _Decided as decided:
            return decided.result

    def _judge_return(self, trial: Seen) -> Result:
        """The sender came back after the outage, but perhaps it never tried during it."""
        usual = self._usual_retries(1)
        if usual[0] < trial.watch.outage and trial.retry_times[0] < 3 * usual[0]:
            usual = self._usual_retries(2)
        result = self.result_of(trial)
        if not _met_the_refusal(trial, usual):
            enough = math.ceil(1.5 * max(usual[0], trial.watch.outage))
            how = f"The sender may wait longer than the outage lasts. Pass --outage {enough}."
            result.not_checked.append(NotChecked(WHAT, how))
        return result

    def _judge_silence(self, trial: Seen) -> Result:
        """The sender never came back, but perhaps it used up its attempts during the outage."""
        failures, silent_rounds = 3, 0
        for _ in range(_ROUNDS):
            usual = self._usual_retries(failures)
            if len(usual) < 2:
                break
            # This outage covers the first retry and no other.
            outage = round(min(1.25 * usual[0] + 0.05, (usual[0] + usual[1]) / 2), 3)
            timing = replace(self.timing, outage=outage, retry_within=2 * usual[-1] + 2)
            trial = self._play(self.scenario, timing)
            if trial.retry_times:
                if _met_the_refusal(trial, usual):
                    return self.result_of(trial)
            elif usual[-1] >= 1.5 * trial.watch.trouble_seconds + 0.1:
                silent_rounds += 1
                if silent_rounds == _SILENT_ROUNDS_TO_FAIL:
                    result = self.result_of(trial)
                    times = ", ".join(f"{each:.2f}" for each in usual)
                    result.timeline.append(f"Given only 503s, you tried again at {times} s.")
                    return result
            elif len(usual) == failures:
                failures *= 3  # The sender has more attempts, and a later one will be clearer.
        how = "The sender's retries are too few or too close to time. Give it a longer backoff."
        return Result(not_checked=[NotChecked(WHAT, how)])

    def _usual_retries(self, failures: int) -> list[float]:
        """The seconds after its first attempt at which the sender retries, given 503s."""
        scenario = structs.replace(
            self.scenario,
            network=None,
            faults=[structs.replace(NETWORK_FAULTS["refused"], times=failures)],
            expect=Expect("abandoned", "running"),
        )
        seen = self._play(scenario, self.timing)
        if not seen.retry_times:
            raise _Decided(self.result_of(seen))
        return seen.retry_times

    def _play(self, scenario: SenderScenario, timing: Timing) -> Seen:
        seen = self.play_story(scenario, timing)
        result = self.result_of(seen)
        if result.error or result.skipped or not any(event.fault for event in seen.notices):
            raise _Decided(result)
        return seen


def _met_the_refusal(trial: Seen, usual: list[float]) -> bool:
    """Whether the attempt that arrived came too late to be the sender's first retry."""
    too_late = min(3 * usual[0], (usual[0] + usual[1]) / 2) if usual[1:] else 3 * usual[0]
    return usual[0] < trial.watch.trouble_seconds and trial.retry_times[0] >= too_late
