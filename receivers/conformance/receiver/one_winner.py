"""Judge callbacks that were sent at once: exactly one of them closes the run."""

import json
import re
from collections.abc import Iterator, Sequence

from receivers.conformance.receiver import judging
from receivers.conformance.receiver.control import Snapshot
from receivers.conformance.receiver.requests import COPY
from receivers.conformance.receiver.rules import ONE_WINNER
from receivers.conformance.receiver.steps import Step
from receivers.conformance.receiver.target import Delivery
from receivers.conformance.results import Finding

WHAT = "these callbacks"

Sent = Sequence[tuple[Step, Delivery]]


def findings(sent: Sent, before: Snapshot, seen: Sequence[Snapshot]) -> Iterator[Finding]:
    """`seen` holds every read of the run since the first callback was sent."""
    now = seen[-1]
    yield from not_yet(sent, before, now)
    yield from _several_winners(sent, seen)
    if before.standing != "open":
        for name, change in judging.changes(before, now).items():
            yield Finding(name, sent[0][0].state_clause, f"These late callbacks changed {change}.")
    for step, delivery in sent:
        yield from judging.of_reply(step._replace(clause=ONE_WINNER), delivery)


def not_yet(sent: Sent, before: Snapshot, now: Snapshot) -> Iterator[Finding]:
    possible = sorted({step.after for step, _ in sent} - {"open"}) or ["open"]
    if now.standing not in possible:
        yield judging.wrong_status(f"After {WHAT}", ONE_WINNER, now, " or ".join(possible))
    elif closers := sum(step.after != "open" and each.is_accepted for step, each in sent):
        yield from judging.unrecorded(WHAT, ONE_WINNER, before, now, late=closers - 1)


def _several_winners(sent: Sent, seen: Sequence[Snapshot]) -> Iterator[Finding]:
    now = seen[-1]
    yield from judging.closed_twice(WHAT, ONE_WINNER, now)
    first = next((each for each in seen if each.standing in ("done", "failed")), now)
    if first.standing != now.standing:
        happened = f"The run was {first.standing}, and then became {judging.standing(now)}."
        yield Finding("run-status", ONE_WINNER, happened)

    # The status, closed_by, result and diagnostics must all come from the same callback.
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
