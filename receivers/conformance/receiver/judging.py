"""Compare one callback's reply, and the run before and after it, with what its step expects."""

import json
import re
from collections.abc import Iterator
from typing import Any

from receivers.conformance.receiver.control import FIELDS, OpenedRun, Snapshot
from receivers.conformance.receiver.requests import Request
from receivers.conformance.receiver.rules import ASSUMED
from receivers.conformance.receiver.steps import Step
from receivers.conformance.receiver.target import Delivery
from receivers.conformance.results import Finding
from receivers.contract.profile import Profile
from receivers.contract.rules import DIAGNOSTIC_FIELDS, Clause
from receivers.support.text import quote

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_HEXADECIMAL = re.compile(r"[0-9a-f-]+", re.IGNORECASE)
# A receiver may shorten a long summary, or drop a character that its database cannot hold.
_KEPT_AS_SENT = re.compile(r"[^\x00\ud800-\udfff]{0,200}")


def fitted(step: Step, request: Request, run: OpenedRun, shares_url: bool) -> Step:
    """The step, with a looser expectation where this receiver's ids or URLs allow one."""
    written = step.written
    if written.http_status is not None or not step.is_refusal:
        return step
    if written.token == "other-case" and _HEXADECIMAL.fullmatch(run.token):
        step = step._replace(clause=ASSUMED["letter-case"])
    both_uuids = all(_UUID.fullmatch(str(id)) for id in (run.task_id, request.body.get("task_id")))
    # An id of the wrong shape may be refused for its shape, before it is compared.
    is_odd = written.task_id not in ("own", "other-run") and not both_uuids
    # Where all runs share a URL, another run's token selects that run, and the task id is wrong.
    if is_odd or written.task_id == "other-case" or shares_url:
        return step._replace(http_status="4xx")
    return step


def of_reply(step: Step, delivery: Delivery) -> Iterator[Finding]:
    status, got = delivery.status, f"{step} got {delivery.got}"
    if step.http_status == status or (step.http_status == "4xx" and 400 <= (status or 0) < 500):
        if delivery.earlier:
            happened = f"{step} got {delivery.earlier[0]}, and had to be sent again."
            yield Finding("status-code", ASSUMED["first-attempt"], happened)
        return
    clause = step.clause
    if not step.is_refusal and delivery.is_accepted:
        clause = ASSUMED["accepted-200"]
    elif step.is_refusal and step.before != "open":
        clause = ASSUMED["closed-runs-too"]
    elif step.http_status == "4xx" and not step.written.http_status and (status or 500) >= 500:
        clause = ASSUMED["first-attempt"]  # A UUID column fails like this on other text.
    elif not step.is_refusal and step.role != "notice" and 400 <= (status or 0) < 500:
        got = f"The receiver refused a business callback: {got}"
    yield Finding("status-code", clause, f"{got}; it should get {step.http_status}.")


def not_yet(
    step: Step, profile: Profile, request: Request, before: Snapshot, now: Snapshot
) -> Iterator[Finding]:
    """A finding for each change that the callback must make, and that cannot be seen yet."""
    if step.before != "open":
        yield from unrecorded(str(step), step.clause, before, now, 1)
    elif now.standing != step.after:
        yield wrong_status(f"After {step}", step.clause, now, step.after)
    elif step.after != "open":
        yield from not_closed_in_full(step, profile, request, now)


def not_closed_in_full(
    step: Step, profile: Profile, request: Request, now: Snapshot
) -> Iterator[Finding]:
    if profile.has_turn and now.fields.get("turn") == "open":
        clause = step.closing_clause if step.role == "notice" else ASSUMED["business-turn"]
        yield Finding("turn", clause, f"After {step} the run is closed, but its turn is open.")
    for name, is_right in (
        ("closed_by", now.fields.get("closed_by", step.callback) == step.callback),
        ("closings", now.number("closings") != 0),
    ):
        if not is_right:
            happened = f"After {step} the run is closed, but {name} is {shown(now.fields[name])}."
            yield Finding(name, ASSUMED["closing-record"], happened)
    if step.role == "notice" and "diagnostics" in now.fields:
        kept = now.fields["diagnostics"] or {}
        for name in (*DIAGNOSTIC_FIELDS, *sorted(kept.keys() & {"state", "terminal_reason_kind"})):
            sent = request.body.get(name)
            if isinstance(sent, str) and _KEPT_AS_SENT.fullmatch(sent) and kept.get(name) != sent:
                happened = f"{name} was sent as {quote(sent)}, and reads {shown(kept.get(name))}."
                yield Finding("diagnostics", ASSUMED["diagnostics-kept"], happened)


def came_late(what: str) -> Finding:
    happened = f"The effect of {what} showed only some time after the reply."
    return Finding("read-again", ASSUMED["read-after-reply"], happened)


def unrecorded(
    what: str, clause: Clause, before: Snapshot, now: Snapshot, late: int
) -> Iterator[Finding]:
    old, new = before.number("events") or 0, now.number("events")
    if new is not None and new < old + late:
        happened = f"After {what}, events went from {old} to {new}. A late callback must raise it."
        yield Finding("events", clause, happened)


def overdone(step: Step, delivery: Delivery, before: Snapshot, now: Snapshot) -> Iterator[Finding]:
    """A finding for each change that the callback made, and must not make."""
    if step.closes:
        yield from closed_twice(str(step), step.closing_clause, now)
        return
    # A status that moves shows that the callback was applied, whatever the reply said.
    applied = step.clause if step.before == "open" else step.state_clause
    if now.standing != step.after:
        if not step.moves_run:  # For an update, not_yet() reports this.
            yield wrong_status(f"After {step}", applied, now, step.after)
        return
    clause = applied if delivery.is_accepted else ASSUMED["refusal-changes-nothing"]
    for name, change in changes(before, now).items():
        # An update may store what it likes, but it must not do a part of the closing.
        if not step.moves_run or name in ("closed_by", "closings"):
            yield Finding(name, clause, f"{step} changed {change}.")


def closed_twice(what: str, clause: Clause, now: Snapshot) -> Iterator[Finding]:
    if (closings := now.number("closings") or 0) > 1:
        happened = f"After {what}, closings is {closings}. The closing work must be done once."
        yield Finding("closings", clause, happened)


def wrong_status(when: str, clause: Clause, now: Snapshot, expected: str) -> Finding:
    happened = f"{when} the run is {standing(now)}; it should be {expected}."
    if now.standing is None:
        happened += " If that is your name for it, map it under `statuses` in --config."
    return Finding("run-status", clause, happened)


def standing(snapshot: Snapshot) -> str:
    return snapshot.standing or quote(snapshot.status)


def changes(before: Snapshot, now: Snapshot) -> dict[str, str]:
    """Each field that differs, with words for the difference. `events` may always rise."""
    found = {}
    if before.standing != now.standing:
        found["status"] = f"the status from {standing(before)} to {standing(now)}"
    for name in FIELDS:
        old, new = before.fields.get(name), now.fields.get(name)
        if name != "events" and _canonical(old) != _canonical(new):
            found[name] = _difference(name, old, new)
    return found


def _difference(name: str, old: Any, new: Any) -> str:
    """For two objects, the first field that differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if _canonical(old.get(key)) != _canonical(new.get(key)):
                name, old, new = f"{name}.{key}", old.get(key), new.get(key)
                break
    return f"{name} from {shown(old)} to {shown(new)}"


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)  # Unlike Python's ==, this finds NaN equal to NaN.


def shown(value: Any) -> str:
    """The whole value. The report hides tokens in it first, and only then shortens it."""
    return json.dumps(value, ensure_ascii=False)
