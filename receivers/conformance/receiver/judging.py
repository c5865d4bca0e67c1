"""The rules, as pure functions of a recorded trace.

A finding's clause says which rule was broken. Its harm says what that did to a run, and comes
only from what was read back.
"""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from receivers.conformance.receiver import texts
from receivers.conformance.receiver.requests import marks
from receivers.conformance.receiver.steps import ResolvedStep
from receivers.conformance.receiver.trace import (
    FIELDS,
    GONE,
    Delivery,
    Exchange,
    OpenedRun,
    Snapshot,
    Trace,
)
from receivers.conformance.results import Finding, Harm
from receivers.contract import receiver_rules
from receivers.contract.profile import Profile
from receivers.contract.receiver_rules import ASSUMED
from receivers.contract.rules import DIAGNOSTIC_FIELDS, REQUIRED_FIELDS, Clause
from receivers.support.text import quote

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_HEXADECIMAL = re.compile(r"[0-9a-f-]+", re.IGNORECASE)
_DISTINCT_TOKEN = 16  # A shorter token could be in a reply by chance.
_RACE = "these callbacks"
_CHUNKED_HINT = (
    "The usual cause is code that reads only Content-Length bytes, since a chunked body has no "
    "such header. Under WSGI, Django reads a chunked body as empty."
)


def judge(trace: Trace, tokens: Collection[str] = ()) -> list[list[Finding]]:
    """The findings of each exchange, in order. `tokens` are the real ones of every run."""
    # If a plain callback fails too, then an unusual one did not fail for being unusual.
    always_failing = {
        each.step.callback
        for each in trace.exchanges()
        if did_not_move(each) and each.step.clause == each.step.state_clause
    }
    found = [
        of_exchange(trace.profile, run.run, exchange, tokens, always_failing)
        for run in trace.runs
        for exchange in run.exchanges
    ]
    return _without_echoes(trace, found)


def of_exchange(
    profile: Profile,
    run: OpenedRun,
    exchange: Exchange,
    tokens: Collection[str],
    always_failing: Collection[str] = (),
) -> list[Finding]:
    """`always_failing` names the callbacks that fail even when they are plain."""
    if exchange.is_race:
        return [*of_race(profile, exchange), *_leaks(exchange, tokens)]
    step = _fitted(exchange, run)
    if did_not_move(exchange) and step.callback in always_failing:
        step = step._replace(clause=step.state_clause)
    fitted = replace(exchange, deliveries=[exchange.delivery._replace(step=step)])
    return [*_of_step(profile, fitted), *_leaks(exchange, tokens)]


def _without_echoes(trace: Trace, found: list[list[Finding]]) -> list[list[Finding]]:
    """Drop the warnings that only repeat another finding of the case.

    A receiver that compares the first 8 characters of an id also accepts another letter case,
    whenever those 8 happen to be digits. To report that would make the result depend on the id.
    """
    broken = {finding.clause.id for findings in found for finding in findings}

    def is_echo(finding: Finding, step: ResolvedStep) -> bool:
        if finding.clause.id == "letter-case":
            return ("task-id" if step.written.token == "own" else "token") in broken
        return finding.clause.id == "closed-runs-too" and step.clause.id in broken

    return [
        [each for each in findings if each.harm or not is_echo(each, exchange.step)]
        for exchange, findings in zip(trace.exchanges(), found, strict=True)
    ]


def _fitted(exchange: Exchange, run: OpenedRun) -> ResolvedStep:
    """The step, with a looser expectation where this receiver's ids or URLs allow one."""
    step, written = exchange.step, exchange.step.written
    if written.http_status is not None or not step.is_refusal:
        return step
    if written.token == "other-case" and _HEXADECIMAL.fullmatch(run.token_for(step.callback)):
        return step._replace(clause=ASSUMED["letter-case"])
    sent_id = exchange.delivery.request.body.get("task_id")
    # An id of the wrong shape may be refused for its shape, before it is compared.
    is_odd = written.task_id not in ("own", "other-run") and not (
        _UUID.fullmatch(str(run.task_id)) and _UUID.fullmatch(str(sent_id))
    )
    # Where runs share a URL, either the token or the task id finds the run, and the other is
    # then compared. So if the two disagree, any of 401, 404 and 409 is right.
    disagree = written.token == "other-run" or (step.role == "notice" and sent_id != run.task_id)
    if is_odd or written.task_id == "other-case" or (exchange.shares_url and disagree):
        return step._replace(http_status="4xx")
    return step


def did_not_move(exchange: Exchange) -> bool:
    """True for a correct callback to an open run that was refused, or had the wrong effect."""
    step = exchange.step
    is_taken = exchange.delivery.is_accepted or _came_second(exchange)
    has_worked = is_taken and exchange.now.common_status == step.after
    return step.moves_run and not exchange.is_race and not has_worked


def _came_second(exchange: Exchange) -> bool:
    """An attempt closed the run, its reply was lost, and so the last attempt was a late one."""
    step = exchange.step
    return bool(exchange.delivery.earlier and step.closes and exchange.now.is_closed)


def awaited(exchange: Exchange, now: Snapshot) -> set[str]:
    """What a correct callback must change, and `now` does not show yet."""
    step, before = exchange.step, exchange.before
    if step.is_refusal or now is GONE:
        return set()
    # A late business callback may get any reply, and must still be recorded.
    is_late_business = step.before != "open" and step.role != "notice"
    if not (exchange.delivery.is_accepted or is_late_business):
        return set()
    if step.before != "open":
        return {"events"} if _is_unrecorded(exchange, now) else set()
    if step.after == "open":
        return {"update"} if now.status == "running" and now == before else set()
    stored = "diagnostics" if step.role == "notice" else "result"
    # If one of these came later, the next callback would get the blame for the change.
    empty = {
        name
        for name in ("closed_by", "closings", "closed_at", stored)
        if name in now.fields and not now.fields[name]
    }
    empty |= {"turn"} if now.fields.get("turn") == "open" else set()
    return empty | ({"status"} if now.common_status == "open" else set())


# One callback


def _of_step(profile: Profile, exchange: Exchange) -> Iterator[Finding]:
    step = exchange.step
    is_late = step.before != "open" or _came_second(exchange)
    if not _is_for_the_other_run(exchange):
        yield from _of_reply(profile, exchange.delivery, is_late=is_late)
    if step.moves_run or step.after != step.before:
        yield from _of_move(profile, exchange)
    else:
        yield from _of_no_change(profile, exchange)
    if "events" in awaited(exchange, exchange.now):
        yield _unrecorded(profile, exchange, str(step))
    if awaited(exchange, exchange.reads[0]) - awaited(exchange, exchange.now):
        yield _came_late(step.callback)
    yield from _of_other_runs(exchange)


def _is_for_the_other_run(exchange: Exchange) -> bool:
    """At a shared URL, a business body with another run's token is a callback for that run."""
    step = exchange.step
    return exchange.shares_url and step.role != "notice" and step.written.token == "other-run"


def _of_reply(profile: Profile, delivery: Delivery, *, is_late: bool) -> Iterator[Finding]:
    step, status = delivery.step, delivery.status
    if step.expects(status):
        if delivery.earlier and not delivery.may_retry:
            happened = f"{step} got {delivery.earlier[0]}, and had to be sent again."
            yield Finding("status-code", ASSUMED["first-attempt"], happened)
        return
    clause, happened = step.clause, f"{step} got {delivery.got}; it should get {step.http_status}."
    if step.is_refusal:
        if is_late:
            clause = ASSUMED["closed-runs-too"]
        elif step.http_status == "4xx" and not step.written.http_status and (status or 500) >= 500:
            clause = ASSUMED["first-attempt"]  # A UUID column fails like this on other text.
    elif delivery.is_accepted:
        clause = ASSUMED["accepted-200"]
    elif step.role != "notice" and is_late:
        clause = ASSUMED["late-business"]
    elif step.role != "notice":
        happened = f"The receiver refused a business callback: {happened}"
    yield Finding("status-code", clause, happened)


def _of_move(profile: Profile, exchange: Exchange) -> Iterator[Finding]:
    """A correct callback to an open run."""
    step, delivery, now = exchange.step, exchange.delivery, exchange.now
    lost: Harm | None = "lost" if delivery.is_accepted or _is_ordinary(delivery) else None
    if now.common_status != step.after:
        finding = _wrong_status(f"After {step}", step.clause, now, step.after)
        is_guess = step.role != "notice" and profile.callbacks[step.callback].body is None
        # In a busy day or after a restart, a 2xx that had no effect has a likelier cause.
        is_disturbed = delivery.may_retry or step.written.restart
        if is_guess and step.clause == step.state_clause and not is_disturbed:
            hint = "Its body was our guess. If yours differs, give it in --config."
            finding = finding._replace(happened=f"{finding.happened} {hint}")
        elif step.written.send == "chunked" and step.clause != step.state_clause:
            finding = finding._replace(happened=f"{finding.happened} {_CHUNKED_HINT}")
        if now.common_status == "open" or now is GONE:
            yield finding._replace(harm=lost if step.moves_run else None)
        else:
            yield finding._replace(
                clause=step.state_clause, harm="wrong" if now.is_closed else None
            )
    elif step.after != "open":
        if delivery.is_refused and step.moves_run and not delivery.earlier:
            happened = f"{step} got {delivery.got}, but it closed the run."
            yield Finding("run-status", ASSUMED["refusal-changes-nothing"], happened, "wrong")
        yield from _of_closing(profile, delivery, now)
    elif not delivery.is_accepted:
        yield Finding("update", step.clause, f"The run did not take {step}.", lost)
    elif awaited(exchange, now) and now.number("events") is not None:
        happened = f"{step} was accepted, but the run is still running, and events did not rise."
        yield Finding("update", step.clause, happened, lost)
    else:
        # An update may store what it likes, but it must not do a part of the closing.
        for name, change in changes(exchange.before, now).items():
            if name in ("closed_by", "closings"):
                yield Finding(name, step.state_clause, f"{step} changed {change}.")


def _is_ordinary(delivery: Delivery) -> bool:
    """Is it a callback that every deployment meets? To refuse such a one is to lose it."""
    written, body = delivery.step.written, delivery.request.body
    if written.raw is not None or not (written.content_type or "application/json").startswith(
        "application/json"
    ):
        return False
    if written.same_task:
        return False
    if delivery.step.role != "notice":  # Its fields may allow only some values.
        return not (written.body or written.omit or written.null or written.pad or written.text)
    summary = str(body.get("terminal_summary")).encode(errors="replace")
    return (
        {*written.omit, *written.null} <= {*DIAGNOSTIC_FIELDS}
        and {*written.body, *written.pad} <= {*REQUIRED_FIELDS, *DIAGNOSTIC_FIELDS}
        and all(isinstance(value, str) for value in written.body.values())
        and len(summary) <= receiver_rules.ORDINARY_SUMMARY
    )


def _of_closing(profile: Profile, delivery: Delivery, now: Snapshot) -> Iterator[Finding]:
    step = delivery.step
    if profile.has_turn and now.fields.get("turn") == "open":
        clause = step.state_clause if step.role == "notice" else ASSUMED["business-turn"]
        yield Finding("turn", clause, f"After {step} the run is closed, but its turn is open.")
    for name, is_right in (
        ("closed_by", now.fields.get("closed_by", step.callback) == step.callback),
        ("closings", now.number("closings") != 0),
    ):
        if not is_right:
            happened = f"After {step} the run is closed, but {name} is {shown(now.fields[name])}."
            yield Finding(name, ASSUMED["closing-record"], happened)
    yield from _closed_twice(str(step), ASSUMED["closing-record"], now)
    if step.role == "notice" and "diagnostics" in now.fields:
        yield from _of_diagnostics(delivery.request.body, now.fields["diagnostics"] or {})
    elif step.written.text:
        sent = list(texts.strings(delivery.request.body))
        for text, copy in texts.garbled_copies(sent, now.fields.get("result")):
            yield _garbled("The result", text, copy)


def _of_diagnostics(body: dict[str, Any], kept: dict[str, Any]) -> Iterator[Finding]:
    summary, copy = body.get("terminal_summary"), kept.get("terminal_summary")
    if isinstance(summary, str) and summary:
        if isinstance(copy, str) and not texts.is_faithful(summary, copy):
            yield _garbled("terminal_summary", summary, copy)
        else:
            for pair in texts.garbled_copies([summary], kept):
                yield _garbled("terminal_summary", *pair)
    for name in (*DIAGNOSTIC_FIELDS, *sorted(kept.keys() & {"state", "terminal_reason_kind"})):
        sent = body.get(name)
        is_kept = kept.get(name) == sent or (name == "terminal_summary" and copy)
        if isinstance(sent, str) and sent and not is_kept:
            happened = f"{name} was sent as {quote(sent)}, and reads {shown(kept.get(name))}."
            yield Finding("diagnostics", ASSUMED["diagnostics-kept"], happened)


def _garbled(what: str, sent: str, kept: str) -> Finding:
    same = texts.common_start(sent, kept)
    start = max(same - 30, 0)
    parts = [quote(text[start : same + 30]) for text in (sent, kept)]
    happened = f"{what} was stored garbled. Where {parts[0]} was sent, it reads {parts[1]}."
    return Finding("text", ASSUMED["text-kept"], happened, "wrong")


def _of_no_change(profile: Profile, exchange: Exchange) -> Iterator[Finding]:
    """A late callback, or one that must be refused."""
    step, delivery, before, now = exchange.step, exchange.delivery, exchange.before, exchange.now
    changed = changes(before, now)
    harm: Harm | None = "wrong"
    if step.is_refusal and step.written.token != "own" and step.clause.id != "letter-case":
        clause, harm = step.clause, "stranger"
        # To be recorded may be all that an update does to an open run.
        is_taken = step.role == "update" and step.before == "open" and delivery.is_accepted
        if is_taken and not changed and now.number("events") != before.number("events"):
            changed["events"] = _difference("events", before.number("events"), now.number("events"))
    elif step.written.restart and delivery.is_accepted:
        clause, harm = ASSUMED["kept-after-crash"], "lost"
    elif step.before != "open":
        clause = step.state_clause
    elif delivery.is_accepted:
        # It had the run's own token, so the receiver only lacks a guard against a sender's mistake.
        clause, harm = step.clause, None
        # No status code is agreed for an empty or absent task id, but MB must not close the run.
        names_no_task = "task_id" in (*step.written.omit, *step.written.null, *step.written.body)
        if step.role == "notice" and names_no_task and profile.red_lines == "agreed":
            clause = profile.clauses()["task-id"]
    else:
        clause = ASSUMED["refusal-changes-nothing"]
    if now.common_status != before.common_status:
        yield _wrong_status(f"After {step}", clause, now, step.after)._replace(harm=harm)
    else:
        for name, change in changed.items():
            yield Finding(name, clause, f"{step} changed {change}.", harm)


def _of_other_runs(exchange: Exchange) -> Iterator[Finding]:
    step = exchange.step
    changed = list(map(changes, exchange.others_before, exchange.others_now))
    # If only the run that the callback names has changed, then that name was used to find it.
    was_found = step.written.names_other_run and not any(changed[1:])
    harm: Harm | None = "wrong"
    if was_found and step.written.token == "other-run" and exchange.delivery.is_accepted:
        if _is_for_the_other_run(exchange):
            return
        harm = None  # The run that changed is the one whose token was sent.
    for change in [next(iter(each.values())) for each in changed if each][:1]:
        clause = step.clause if was_found else ASSUMED["other-runs"]
        yield Finding("other-run", clause, f"On another run, {step} changed {change}.", harm)


def _is_unrecorded(exchange: Exchange, now: Snapshot, late: int = 1) -> bool:
    """An exact repeat may be recorded only once."""
    old, new = exchange.before.number("events") or 0, now.number("events")
    return not exchange.is_repeat and new is not None and new < old + late


def _unrecorded(profile: Profile, exchange: Exchange, what: str) -> Finding:
    old, new = exchange.before.number("events") or 0, exchange.now.number("events")
    happened = f"After {what}, events went from {old} to {new}. A late callback must raise it."
    clause = receiver_rules.clauses(profile).get("late-recorded") or _late_clause(
        profile, exchange.step
    )
    return Finding("events", clause, happened)


def _late_clause(profile: Profile, step: ResolvedStep) -> Clause:
    return profile.clauses()[profile.moves["failed", step.callback].rule.id]


def _leaks(exchange: Exchange, tokens: Collection[str]) -> Iterator[Finding]:
    for delivery in exchange.deliveries:
        reply = unescaped(delivery.reply) if delivery.status else ""
        if reply and any(token in reply and len(token) >= _DISTINCT_TOKEN for token in tokens):
            happened = f"The reply to {delivery.step} shows a token."
            yield Finding("reply", ASSUMED["no-token-in-reply"], happened, "leak")


# Callbacks that were sent at once


def of_race(profile: Profile, race: Exchange) -> Iterator[Finding]:
    before, now, one_winner = race.before, race.now, ASSUMED["one-winner"]
    closers = [each for each in race.deliveries if each.step.after != "open"]
    possible = sorted({each.step.after for each in closers}) or ["open"]
    if before.is_closed:
        for name, change in changes(before, now).items():
            happened = f"These late callbacks changed {change}."
            yield Finding(name, race.step.state_clause, happened, "wrong")
    elif now.common_status not in possible:
        was_closed = any(each.is_closed for each in (*race.reads_during, *race.reads))
        finding = _wrong_status(f"After {_RACE}", one_winner, now, " or ".join(possible))
        yield finding._replace(harm="wrong" if was_closed else "lost")
    elif closers:
        yield from _several_winners(race, closers)
        if not race.reads[0].is_closed:
            yield _came_late(_RACE)
    if are_losers_unrecorded(race):
        yield _unrecorded(profile, race, _RACE)
    for delivery in race.deliveries:
        # A callback that was not accepted cannot be the one that closed the run.
        clause = _late_clause(profile, delivery.step) if now.is_closed else one_winner
        judged = delivery._replace(step=delivery.step._replace(clause=clause))
        yield from _of_reply(profile, judged, is_late=now.is_closed)


def are_losers_unrecorded(race: Exchange) -> bool:
    closers = [each for each in race.deliveries if each.step.after != "open" and each.is_accepted]
    distinct = {(each.step.callback, each.request.data) for each in closers}
    return race.now.is_closed and _is_unrecorded(race, race.now, late=len(distinct) - 1)


def _several_winners(race: Exchange, closers: list[Delivery]) -> Iterator[Finding]:
    now, reads, one_winner = race.now, [*race.reads_during, *race.reads], ASSUMED["one-winner"]
    yield from _closed_twice(_RACE, one_winner, now)
    first = next(each for each in reads if each.is_closed)
    if first.common_status != now.common_status:
        happened = f"The run was {first.common_status}, and then became {status_words(now)}."
        yield Finding("run-status", one_winner, happened, "wrong")

    # The status, closed_by, result and diagnostics must all come from the same callback.
    stored = stored_marks(now) & marks([each.request.body for each in closers])
    names = {each.step.callback for each in closers}
    closed_by = {each.fields.get("closed_by") for each in reads} & names
    if not any(
        each.step.after == now.common_status
        and closed_by <= {each.step.callback}
        and stored <= marks(each.request.body)
        and (each.earlier or not each.is_refused)
        for each in closers
    ):
        fields = {name: now.fields.get(name) for name in ("closed_by", "result", "diagnostics")}
        happened = f"No single callback explains a {now.common_status} run with {shown(fields)}."
        yield Finding("winner", one_winner, happened, "wrong")


def stored_marks(now: Snapshot) -> set[str]:
    return marks([now.fields.get("result"), now.fields.get("diagnostics")])


# Findings and words that both kinds share


def _closed_twice(what: str, clause: Clause, now: Snapshot) -> Iterator[Finding]:
    if (closings := now.number("closings") or 0) > 1:
        happened = f"After {what}, closings is {closings}. The closing work must be done once."
        yield Finding("closings", clause, happened, "wrong")


def _came_late(what: str) -> Finding:
    happened = f"The effect of {what} showed only some time after the reply."
    return Finding("read-again", ASSUMED["read-after-reply"], happened)


def _wrong_status(when: str, clause: Clause, now: Snapshot, expected: str) -> Finding:
    happened = f"{when} the run is {status_words(now)}; it should be {expected}."
    if now.common_status is None and now is not GONE:
        happened += " If that is your name for it, map it under `statuses` in --config."
    return Finding("run-status", clause, happened)


def status_words(snapshot: Snapshot) -> str:
    return "gone" if snapshot is GONE else snapshot.common_status or quote(snapshot.status)


def changes(before: Snapshot, now: Snapshot) -> dict[str, str]:
    """Each field that differs, with words for the difference. `events` may always rise."""
    found = {}
    # An open run may go from "queued" to "running" by itself, but only an update makes it partial.
    if before.common_status != now.common_status or now.status == "partial" != before.status:
        found["status"] = f"the status from {quote(before.status)} to {quote(now.status)}"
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


def unescaped(reply: str) -> str:
    """Some JSON libraries escape `/`, `+` or `=`. A token that is written so would not be found."""
    try:
        return shown(json.loads(reply))
    except (ValueError, RecursionError):
        return reply
