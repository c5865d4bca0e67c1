"""Send callbacks to one run at once, and check that exactly one of them closes it."""

import json
import re
import time
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from receivers.conformance.receiver import judging
from receivers.conformance.receiver.control import Snapshot
from receivers.conformance.receiver.requests import COPY
from receivers.conformance.receiver.rules import ASSUMED, ONE_WINNER
from receivers.conformance.receiver.steps import Step
from receivers.conformance.receiver.target import BUSY, Delivery
from receivers.conformance.receiver.trial import Trial
from receivers.conformance.results import Finding

# In some rounds the callbacks start a little apart, by this share of the time that a reply takes.
# Without a lock, the run then shows one status and later another, which needs no extra field.
_SPREADS = (0, 0.7, 0.5, 0.7, 0.3)
_WHAT = "these callbacks"


class Race:
    def __init__(self, racers: Sequence[Step]) -> None:
        self._racers = racers
        self._reply_seconds = 0.0

    def play_round(self, trial: Trial, number: int) -> bool:
        """False if there is no point in another round."""
        steps = [step for step in self._racers if trial.can_send(step)]
        if len(steps) < 2:
            return False
        entries = [(step, trial.request(step, marked=True)) for step in steps]
        entries = entries[number % len(steps) :] + entries[: number % len(steps)]
        spread = _SPREADS[number % len(_SPREADS)]
        gap = spread * self._reply_seconds / (len(steps) - 1)
        start, before, seen = time.monotonic() + 0.005, trial.now, []

        def send(index: int) -> Delivery:
            time.sleep(max(start + index * gap - time.monotonic(), 0))
            # A database may fail the loser's transaction. Tobatsu then sends it again.
            return trial.target.deliver(trial.profile, entries[index][1], again=(500, *BUSY))

        with ThreadPoolExecutor(len(steps)) as pool:
            futures = [pool.submit(send, index) for index in range(len(steps))]
            while wait(futures, timeout=0.003).not_done:
                seen.append(trial.read())
        sent = [(step, future.result()) for (step, _), future in zip(entries, futures, strict=True)]
        if not spread:
            self._reply_seconds = max(each.ended - each.started for _, each in sent)

        def missing(now: Snapshot) -> set[Hashable]:
            return {(each.clause, each.check) for each in _not_yet(sent, before, now)}

        replied = max(delivery.ended for _, delivery in sent)
        now, came_late = trial.target.read_settled(trial.read, missing, replied)
        findings = [*_not_yet(sent, before, now), *_several_winners(sent, [*seen, now])]
        if before.standing != "open":
            for name, change in judging.changes(before, now).items():
                happened = f"These late callbacks changed {change}."
                findings.append(Finding(name, steps[0].state_clause, happened))
        for step, delivery in sent:
            findings += judging.of_reply(step._replace(clause=ONE_WINNER), delivery)
        if came_late:
            happened = f"The effect of {_WHAT} showed only some time after their replies."
            findings.append(Finding("read-again", ASSUMED["read-after-reply"], happened))
        _note(trial, number, sent, now, findings)
        return all(finding.clause is not ONE_WINNER for finding in findings)


Sent = Sequence[tuple[Step, Delivery]]


def _note(trial: Trial, number: int, sent: Sent, now: Snapshot, findings: list[Finding]) -> None:
    notes = trial.notes
    notes.result.checked.add(ONE_WINNER.id)
    replies = ", ".join(f"{step.callback} got {delivery.got}" for step, delivery in sent)
    notes.say(f"Round {number + 1}, at once: {replies}, and the run is {judging.standing(now)}.")
    if new := [each for each in dict.fromkeys(findings) if each not in notes.result.findings]:
        notes.add(new)
        for _, delivery in sent:
            notes.show(delivery)
    if now.standing in ("done", "failed"):
        winner = trial.profile.roles.get(now.fields.get("closed_by", ""))
        notes.result.not_checked += judging.unseen(trial.profile, winner, now)


def _not_yet(sent: Sent, before: Snapshot, now: Snapshot) -> Iterator[Finding]:
    possible = sorted({step.after for step, _ in sent} - {"open"}) or ["open"]
    if now.standing not in possible:
        yield judging.wrong_status(f"After {_WHAT}", ONE_WINNER, now, " or ".join(possible))
    elif closers := sum(step.after != "open" and each.is_accepted for step, each in sent):
        yield from judging.unrecorded(_WHAT, ONE_WINNER, before, now, late=closers - 1)


def _several_winners(sent: Sent, seen: Sequence[Snapshot]) -> Iterator[Finding]:
    now = seen[-1]
    yield from judging.closed_twice(_WHAT, ONE_WINNER, now)
    first = next((each for each in seen if each.standing in ("done", "failed")), now)
    if first.standing != now.standing:
        happened = f"The run was {first.standing}, and then became {judging.standing(now)}."
        yield Finding("run-status", ONE_WINNER, happened)

    # Each thing that the run shows rules out some of the callbacks. One must be left.
    closers = [(step, delivery) for step, delivery in sent if step.after != "open"]
    stored = _copies(json.dumps([now.fields.get("result"), now.fields.get("diagnostics")]))
    stored &= {copy for _, each in closers for copy in _copies(each.request.data.decode())}
    closed_by = {each.fields.get("closed_by") for each in seen} & {s.callback for s, _ in closers}
    if now.standing in {step.after for step, _ in closers} and not any(
        step.after == now.standing
        and closed_by <= {step.callback}
        and stored <= _copies(delivery.request.data.decode())
        for step, delivery in closers
    ):
        fields = {name: now.fields.get(name) for name in ("closed_by", "result", "diagnostics")}
        happened = f"No single callback explains a {now.standing} run with {judging.shown(fields)}."
        yield Finding("winner", ONE_WINNER, happened)


def _copies(text: str) -> set[str]:
    return set(re.findall(rf"{COPY}\d+", text))
