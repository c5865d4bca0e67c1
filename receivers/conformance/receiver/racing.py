"""Send callbacks to one run at once, and read the run while they are on their way.

Without a lock, a run shows the first callback's status and then the second's. That is the only
sign of a race if the read call returns just `status`, so the rounds vary their timing to show it.
"""

import time
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from receivers.conformance.receiver import coverage, judging, one_winner
from receivers.conformance.receiver.control import Snapshot
from receivers.conformance.receiver.one_winner import Sent
from receivers.conformance.receiver.rules import ONE_WINNER
from receivers.conformance.receiver.steps import Step
from receivers.conformance.receiver.target import BUSY, Delivery
from receivers.conformance.receiver.trial import Trial

# The time from the first callback to the last, as a share of the time that a reply takes.
_SPREADS = (0, 0.7, 0.5, 0.8, 0.6)
# Guesses at when a read call looks at the run, as a share of the time that the call takes. A driver
# spends most of its time starting up.
_LOOKS_AT = (0.95, 0.9, 0.8, 1.0, 0.85, 0.7, 0.5)
_THREADS_READY = 0.005
_BETWEEN_READS = 0.003


class Race:
    def __init__(self, racers: Sequence[Step]) -> None:
        self._racers = racers
        self._reply_seconds = 0.0

    def play_round(self, trial: Trial, number: int) -> bool:
        """False if there is no point in another round."""
        steps = [step for step in self._racers if trial.can_send(step)]
        if len(steps) < 2:
            return False
        before = trial.now
        sent, seen = self._send(trial, steps, number)

        def missing(now: Snapshot) -> set[Hashable]:
            return {(each.clause, each.check) for each in one_winner.not_yet(sent, before, now)}

        replied = max(delivery.ended for _, delivery in sent)
        now, came_late = trial.target.settling.read(trial.read, missing, replied)
        findings = list(one_winner.findings(sent, before, [*seen, now]))
        if came_late:
            findings.append(judging.came_late(one_winner.WHAT))

        notes, standing = trial.notes, judging.standing(now)
        notes.result.checked.add(ONE_WINNER.id)
        replies = ", ".join(f"{step.callback} got {delivery.got}" for step, delivery in sent)
        notes.say(f"Round {number + 1}, at once: {replies}, and the run is {standing}.")
        if notes.add(findings):
            for _, delivery in sent:
                notes.show(delivery)
        if now.standing in ("done", "failed"):
            winner = trial.profile.roles.get(now.fields.get("closed_by", ""))
            notes.result.not_checked += coverage.unseen(trial.profile, winner, now)
        return all(finding.clause is not ONE_WINNER for finding in findings)

    def _send(self, trial: Trial, steps: list[Step], number: int) -> tuple[Sent, list[Snapshot]]:
        """The replies, and what the run showed before the last of them came."""
        entries = [(step, trial.request(step, marked=True)) for step in steps]
        first = number % len(entries)
        entries = entries[first:] + entries[:first]
        waits = delays(len(entries), number, self._reply_seconds, trial.read_seconds)
        start, seen = time.monotonic() + _THREADS_READY, []

        def send(index: int) -> tuple[Step, Delivery]:
            step, request = entries[index]
            time.sleep(max(start + waits[index] - time.monotonic(), 0))
            # A database may fail the loser's transaction. Tobatsu then sends it again.
            return step, trial.target.deliver(trial.profile, request, again=(500, *BUSY))

        with ThreadPoolExecutor(len(entries)) as pool:
            futures = [pool.submit(send, index) for index in range(len(entries))]
            while wait(futures, timeout=_BETWEEN_READS).not_done:
                seen.append(trial.read())
        sent = [future.result() for future in futures]
        if len(set(waits)) == 1:
            self._reply_seconds = max(each.ended - each.started for _, each in sent)
        return sent, seen


def delays(count: int, number: int, reply_seconds: float, read_seconds: float) -> list[float]:
    """When to send each callback of round `number`, in seconds after the first read begins.

    A slow read would look at the run only after every reply. So the callbacks are held back,
    until the read is likely to look between the first reply and the last.
    """
    spread = _SPREADS[number % len(_SPREADS)] * reply_seconds
    looks = _LOOKS_AT[number % len(_LOOKS_AT)] * read_seconds
    held_back = max(looks - reply_seconds - spread / 2, 0)
    return [held_back + spread * index / (count - 1) for index in range(count)]
