"""Turn a trace into its case's result: the findings, the timeline, and what was not checked."""

from collections.abc import Iterator

from receivers.conformance.receiver import judging
from receivers.conformance.receiver.control import Secrets
from receivers.conformance.receiver.trace import FIELDS, Delivery, Exchange, Trace
from receivers.conformance.results import Finding, NotChecked, Result
from receivers.contract.profile import Profile
from receivers.contract.receiver_rules import ASSUMED

# What we cannot check if the read call does not return a field.
_WITHOUT = {
    "turn": "Whether the turn closes, and stays closed",
    "closed_by": "Whether a late callback changes which callback closed the run",
    "result": "Whether a late callback overwrites the result",
    "diagnostics": "Whether the diagnostics are kept, and never garbled or overwritten",
    "closings": "Whether the closing work is done only once, above all in a race",
    "events": "Whether a late callback is recorded",
}


def result_of(trace: Trace, secrets: Secrets) -> Result:
    profile, result = trace.profile, Result(not_checked=list(trace.not_checked))
    found = iter(judging.judge(trace, list(secrets.tokens)))
    told_of_races = set()
    for run in trace.runs:
        if result.timeline and run.exchanges and not run.exchanges[0].is_race:
            result.timeline.append("On a new run:")
        for exchange in run.exchanges:
            findings = next(found)
            if exchange.is_race:  # Later rounds would only say the same again.
                findings = [f for f in findings if (f.clause, f.check) not in told_of_races]
                told_of_races |= {(each.clause, each.check) for each in findings}
            result.findings += findings
            result.timeline.append(line(exchange))
            for delivery in exchange.deliveries if findings else ():
                result.timeline += in_full(delivery)
            result.checked |= put_to_the_test(profile, exchange)
            result.not_checked += unseen(profile, exchange)
    for refusal in trace.refused_guesses.values():
        _add_refused_guess(result, profile, refusal)

    result.applies = bool(trace.exchanges() or result.skipped)
    masked = (each._replace(happened=secrets.masked(each.happened)) for each in result.findings)
    result.findings = list(dict.fromkeys(masked))
    result.timeline = list(map(secrets.masked, result.timeline))
    return result


def _add_refused_guess(result: Result, profile: Profile, refusal: Delivery) -> None:
    callback = refusal.step.callback
    key = f"[profiles.{profile.name}.callbacks.{callback}]"
    how = f"In --config, give a `body` that the receiver accepts, under {key}."
    happened = f"The business callback {callback} was refused with {refusal.status}. {how}"
    result.findings.append(Finding("status-code", ASSUMED["business-body"], happened))
    result.timeline += [f"{callback}, on a new run: {refusal.got}.", *in_full(refusal)]
    result.not_checked.append(NotChecked(f"{profile.title}'s {callback} callback", how))
    result.skipped = result.skipped or happened


def line(exchange: Exchange) -> str:
    run = f"and the run is {judging.status_words(exchange.now)}."
    if exchange.is_race:
        replies = [f"{each.step.callback} got {each.got}" for each in exchange.deliveries]
        return f"At once: {', '.join(replies)}, {run}"
    return f"{exchange.step}: {exchange.delivery.got}, {run}"


def in_full(delivery: Delivery) -> list[str]:
    return [
        f"    POST {delivery.request.url}",
        f"    sent: {delivery.request.data.decode()}",
        f"    {delivery.got}: {judging.unescaped(delivery.reply).strip() or '(no body)'}",
    ]


def put_to_the_test(profile: Profile, exchange: Exchange) -> set[str]:
    """The ids of the rules that this exchange could have shown to be broken."""
    always = {"first-attempt", "no-token-in-reply"}
    if exchange.is_race:
        return always | {"one-winner"}
    step, now = exchange.step, exchange.now
    visible = {name for name, value in now.fields.items() if value is not None}
    is_business, is_late = step.role != "notice", step.before != "open" and not step.is_refusal
    has_diagnostics = step.closes and not is_business and "diagnostics" in visible
    conditions = {
        "closed-runs-too": step.is_refusal and step.before != "open",
        "refusal-changes-nothing": step.is_refusal,
        "diagnostics-kept": has_diagnostics,
        "text-kept": has_diagnostics,
        "closing-record": step.closes and visible & {"closed_by", "closings"},
        "business-body": is_business and profile.callbacks[step.callback].body is None,
        "business-turn": step.closes and is_business and profile.has_turn and "turn" in visible,
        "late-business": is_late and is_business,
        "late-recorded": is_late and "events" in visible and profile.goes_by("mb"),
        "other-runs": exchange.others_before,
        "accepted-200": not step.is_refusal,
        "read-after-reply": step.closes,
    }
    tested = always | {rule for rule, holds in conditions.items() if holds}
    # A closed run's refusal is judged under closed-runs-too, and not under the step's own rule.
    return tested if "closed-runs-too" in tested else tested | {step.clause.id}


def unseen(profile: Profile, exchange: Exchange) -> Iterator[NotChecked]:
    """The checks that the read call does not allow, judged by a run that has just been closed."""
    now = exchange.now
    if not (exchange.step.moves_run and now.is_closed):
        return
    closer = None if exchange.is_race else exchange.step.role
    # A receiver may leave out a field that is null, so ask only for those that have a value here.
    expected = {
        "turn": profile.has_turn,
        "result": closer == "result",
        "diagnostics": closer == "notice" and exchange.delivery.request.body.get("terminal_actor"),
    }
    for name, what in _WITHOUT.items():
        if expected.get(name, True) and now.fields.get(name) is None:
            how = f"Have the read call return `{name}`, as {FIELDS[name].shape}."
            if name == "result" and name in now.fields:
                how = "`result` reads null. In --config, give a body that the receiver stores."
            yield NotChecked(what, how)
