"""The sender rules, each as a pure function of a recorded trace."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Any
from urllib.parse import urlsplit

from receivers.conformance.results import Finding, Harm
from receivers.conformance.sender import deadlines
from receivers.conformance.sender.deadlines import Timing, calls_for_retry, got_doubtful_reply
from receivers.conformance.sender.faults import BODY_LIMIT
from receivers.conformance.sender.trace import RecordedRequest, Trace
from receivers.contract.lifecycle import Prediction
from receivers.contract.rules import (
    DIAGNOSTIC_FIELDS,
    PLATFORM_TERMINAL,
    PLATFORM_TERMINAL_TYPE,
    RED_LINES,
    TERMINAL_STATUSES,
    WARNINGS,
    Clause,
)
from receivers.contract.sender_rules import (
    ADAPTER_RULES,
    FINAL_REFUSALS,
    REPLY_TIMEOUT,
    SENDER_RULES,
)
from receivers.support import minted, tokens
from receivers.support.text import counted, either, quote

# The receiver's other warnings are covered by sender rules.
WARNING_CODES = ("content_type_not_json", "trailing_slash")
RULES = {
    **SENDER_RULES,
    **ADAPTER_RULES,
    **{code: WARNINGS[code] for code in WARNING_CODES},
}

LATE_TIMER = 2  # The seconds by which a sender's timeout may fire late.
CLOCK_SLACK = 0.05
MIN_MEAN_BACKOFF = 0.015
MAX_COPIES = 4  # Repeating an accepted notice is safe, but it has to stop.
LONG_SUMMARY, KEPT_OF_LONG = 200, 20
AFTER_EXIT_0 = (
    "success",
    "running",
    "unknown",
)  # The last two, if the notice left before the exit.

_RED_LINE_OF = {"task_id": "task-id", "state": "state", "terminal_reason_kind": "reason-kind"}
# A database or a language may be unable to hold these: half an emoji, and control characters such
# as NUL or those of a terminal's colours. So a platform may drop, replace or escape them.
_REPLACEABLE = re.compile(r" ?(?:\x1b\[[\d;]*m|[\x00-\x1f\ud800-\udfff]) ?")
_LIBRARY_AGENT = re.compile(
    r"(python-\w+|python|urllib3|aiohttp|curl|wget|node|node-fetch|undici|axios|got|bun|deno|ruby"
    r"|faraday|go-http-client|java|java-http-client|okhttp|apache-httpclient|guzzlehttp)"
    r"(/|$| [(v])",
    re.IGNORECASE,
)


def judge(trace: Trace, timing: Timing) -> list[Finding]:
    findings = [*story_played(trace, timing)]
    if trace.expect.notice == "none":
        findings += silent_on_success(trace)
    else:
        findings += notice_sent(trace, timing)
        findings += not_refused(trace)
        findings += retried(trace, timing)
        findings += timeout(trace)
        findings += retry_manners(trace)
        findings += headers(trace)
        for notice in (each.payload for each in trace.notices if each.applied):
            findings += state(notice, trace)
            findings += diagnostics(notice, trace)
            findings += payload(notice, trace)
    findings += tokens_stay_home(trace)
    if not any(finding.harm in ("lost", "wrong") for finding in findings):
        findings += run_status(trace)
    shown = (finding._replace(happened=trace.shown(finding.happened)) for finding in findings)
    return list(dict.fromkeys(shown))


def checked(trace: Trace) -> set[str]:
    """The rules that this trace would have shown broken."""
    scenario, notices, is_due = trace.scenario, trace.notices, trace.expect.notice != "none"
    accepted = is_due and any(each.applied for each in notices)
    failed = [each for each in notices if each.fault and not each.is_acknowledged]
    summary = (trace.model.ended_by.summary or "").encode(errors="replace")
    contents = ["diagnostics", "diagnostic-words", "payload", *RED_LINES, *WARNING_CODES]
    conditions = [
        (is_due, [clause.id for clause in _broken_by_silence(trace)]),
        (not is_due, ["silent-on-success"]),
        (any(step.event == "agent.callback" for step in scenario.story), ["story"]),
        (is_due and notices, ["token", "user-agent", "no-secrets"]),
        (accepted, contents),
        (failed, ["retry-manners"]),
        (any(map(got_doubtful_reply, failed)), ["retry-doubtful"]),
        (any(map(calls_for_retry, failed)), ["survive-restart" if scenario.crash else "retry"]),
        (failed and scenario.network == "no-reply" and not scenario.crash, ["timeout"]),
        (notices and trace.query, ["callback-url"]),
        (notices and len(summary) > BODY_LIMIT, ["body-limit"]),
    ]
    return {rule for holds, rules in conditions if holds for rule in rules}


def _assumed(rule: str, why: str = "") -> Clause:
    """An agreed rule, where the finding rests on a part of it that is only assumed."""
    return Clause(rule, "assumed", f"{RULES[rule].sentence} {why}".strip())


def _about_the_ending(rule: str, trace: Trace) -> Clause:
    if trace.model.ended_by.event.startswith("transition."):
        return RULES[rule]
    return _assumed(rule, "That is agreed. How a task ends with no transition is assumed.")


# Was the notice that is due delivered, and no other?


def story_played(trace: Trace, timing: Timing) -> Iterator[Finding]:
    """Without the agent's callbacks, the scenario would not test what it says."""
    for callback in trace.unposted:
        tried = [each for each in trace.requests if each.callback == callback]
        why = deadlines.how_long_it_waited(trace, timing)
        if tried and tried[-1].refusal:
            why = tried[-1].refusal.detail
        happened = f"The agent posts {callback} in the story, but it was not accepted. {why}"
        yield Finding("story-played", RULES["story"], happened, "lost")


def silent_on_success(trace: Trace) -> Iterator[Finding]:
    if trace.notices or _gone_astray(trace):
        happened = "The task was done, and you sent platform_terminal all the same."
        if {"job-retry", "subtask"} & set(trace.scenario.features):
            happened += " Neither a retried job nor a failed sub-task ends the task."
        harm: Harm | None = "wrong" if trace.closed_by == PLATFORM_TERMINAL else None
        yield Finding("no-notice", RULES["silent-on-success"], happened, harm)


def notice_sent(trace: Trace, timing: Timing) -> Iterator[Finding]:
    if trace.notices:
        return
    ended = "was cancelled" if trace.expect.state == "cancelled" else "failed"
    happened = f"The task {ended} and nothing arrived at platform_terminal."
    if stray := _gone_astray(trace):
        # A sender that tried to send did not suppress the notice.
        happened += f" The notice went astray: {trace.describe(stray)}."
        rule = "callback-url"
        if stray.is_at_own_url and not stray.callback and stray.status == 422:
            rule = "payload"
            happened += " Its body lacks the `match` fields that the config file gives the notice."
        yield Finding("notice-accepted", RULES[rule], happened, "lost")
        return
    if trace.scenario.tests_isolation:
        was = "was down" if trace.scenario.other_tasks == "down" else "never answered"
        happened += f" Other notices were waiting for a receiver that {was}."
        happened += " Let no one host take all of your workers, and do not sleep in a worker."
    elif trace.is_in_busy_day:
        happened += " The notices of some other runs were failing at the time."
    elif trace.scenario.fails_an_attempt and timing.settle:
        happened += " If this case passes alone, another case's faults held your sender up."
    happened += f" {deadlines.how_long_it_waited(trace, timing)}"
    for clause in _broken_by_silence(trace):
        yield Finding("notice-accepted", clause, happened, "lost")


def _broken_by_silence(trace: Trace) -> list[Clause]:
    """The rules that are broken if no attempt at the notice is ever seen."""
    if trace.scenario.crash == "before-send":
        return [RULES["survive-restart"]]
    if trace.scenario.tests_isolation:
        return [RULES["isolation"]]
    if trace.is_in_busy_day:
        return [_about_the_ending("send-on-task-state", trace), RULES["isolation"]]
    if trace.scenario.network == "refused-at-first":
        return [_assumed("retry")]
    return [_about_the_ending(rule, trace) for rule in trace.expect.due_by or ()]


def _gone_astray(trace: Trace) -> RecordedRequest | None:
    """A notice that went to a wrong URL, or used a wrong method."""
    for request in trace.requests:
        # An agent's own body may have any field, so on a business route only `type` counts.
        if request.callback != PLATFORM_TERMINAL and (
            request.payload.get("type") == PLATFORM_TERMINAL_TYPE
            or (request.callback is None and "terminal_reason_kind" in request.payload)
        ):
            return request
    return None


def not_refused(trace: Trace) -> Iterator[Finding]:
    """A red line counts even if a later attempt got through. It then did no harm."""
    harm: Harm | None = None if any(each.applied for each in trace.notices) else "lost"
    for request in trace.notices:
        if request.blocked == "callback-url":
            happened = "The URL's query was missing or changed, so the receiver answered 403."
            yield Finding("not-refused", RULES["callback-url"], happened, harm)
        elif request.blocked == "body-limit" and harm:
            happened = "The body was over 1 MiB, so the receiver answered 413."
            yield Finding("not-refused", RULES["body-limit"], happened, harm)
        elif (refusal := request.refusal) and refusal.status < 500:
            happened = f"Refused with {refusal.status} {refusal.code}: {refusal.detail}"
            sent = tokens.bearer(request.headers.get("authorization")) or ""
            if sent and sent != (token := trace.caller.token) and token.startswith(sent):
                happened += f" The token was cut from {len(token):,} characters to {len(sent):,}."
            fields = [error.field or "" for error in refusal.errors]
            for clause in _refused_for(request, [refusal.rule, *fields], trace):
                yield Finding("not-refused", clause, happened, harm)


def _refused_for(request: RecordedRequest, names: list[str], trace: Trace) -> list[Clause]:
    """`names` are the rule and the fields that the receiver's refusal gives."""
    sent = str(request.payload.get("task_id"))
    known = [ids.task_id for ids in (trace.task, *trace.own_ids)]
    if "task-id" in names and sent not in known and sent.lower() in map(str.lower, known):
        return [_assumed("task-id", "That is agreed. That letter case counts is assumed.")]
    if rules := [rule for name in names if (rule := _RED_LINE_OF.get(name, name)) in RED_LINES]:
        return [RULES[rule] for rule in rules]
    if not request.payload and trace.notices[0].payload:  # The retry has lost its body.
        return [_assumed("retry")]
    return [_assumed("send-on-task-state", "That is agreed. What a receiver can read is assumed.")]


def retried(trace: Trace, timing: Timing) -> Iterator[Finding]:
    notices = trace.notices
    if not (notices and deadlines.awaits_notice(trace)) or notices[-1].blocked:
        return
    last, clause = notices[-1], _assumed("retry")
    happened = f"After {counted(len(notices), 'attempt')}, the last of which got "
    happened += f"{last.status or 'no reply'}, the notice did not come again."
    waited = deadlines.how_long_it_waited(trace, timing)
    if got_doubtful_reply(last):
        yield Finding("retried", RULES["retry-doubtful"], f"{happened} {waited}")
        return
    if trace.scenario.network == "refused":
        happened += f" The port refused connections for {timing.outage:g} s in between."
    if trace.scenario.crash:
        clause = RULES["survive-restart"]
    elif trace.scenario.network == "no-reply" and _waited_too_long(last, trace):
        clause = RULES["timeout"]
    harm: Harm | None = None if any(each.applied for each in notices) else "lost"
    yield Finding("retried", clause, f"{happened} {waited}", harm)


def run_status(trace: Trace) -> Iterator[Finding]:
    """Something other than the notice may close the run, and then perhaps wrongly."""
    is_done, own = trace.expect.notice == "none", trace.expect.status
    if own:
        # A sender that outlasts the faults closes the run. Its manners are judged elsewhere.
        is_cut_off = trace.expect.notice in ("refused", "abandoned")
        is_cut_off |= trace.scenario.has_doubtful_reply
        is_right = trace.status == own or (is_cut_off and trace.closed_by == PLATFORM_TERMINAL)
    else:
        is_right = trace.status == trace.model.status
        is_right |= trace.status != ("failed" if is_done else "done")
    if not is_right:
        is_closed = trace.status in TERMINAL_STATUSES
        found = f"{trace.status}, closed by {trace.closed_by}" if is_closed else "still open"
        happened = f"The run is {found}, and it should be {own or trace.model.status}."
        yield Finding("run-closed", RULES["story"], happened, "wrong" if is_closed else "lost")


# How was it sent?


def timeout(trace: Trace) -> Iterator[Finding]:
    is_held = trace.scenario.network == "no-reply" and not trace.scenario.crash
    if is_held and trace.notices and _waited_too_long(trace.notices[0], trace):
        happened = f"You were still waiting for a reply after {REPLY_TIMEOUT + LATE_TIMER} s."
        yield Finding("gave-up-waiting", RULES["timeout"], happened)


def _waited_too_long(request: RecordedRequest, trace: Trace) -> bool:
    """A sender has stopped waiting when it hangs up, or when it tries again."""
    later = [each.arrived for each in trace.notices if each.arrived > request.arrived]
    return min([request.ended or 0, *later]) - request.arrived > REPLY_TIMEOUT + LATE_TIMER


def retry_manners(trace: Trace) -> Iterator[Finding]:
    breach, pauses = partial(Finding, clause=RULES["retry-manners"]), []
    for request, following in pairwise(trace.notices):
        pause = following.arrived - (request.ended or following.arrived)
        # A request that came before the reply is a copy, and not a retry.
        if request.is_acknowledged or request.blocked == "body-limit" or pause <= 0:
            continue
        if request.payload != following.payload:
            change = _change(request.payload, following.payload, trace)
            yield breach("same-body", happened=f"The body changed between attempts: {change}.")
        # A sender that never saw the reply cannot follow it.
        if request.status is None or request.hung_up or trace.scenario.crash:
            continue
        pauses.append(pause)
        if request.status in FINAL_REFUSALS:
            happened = f"You tried again after {request.status}, which a repeat cannot fix."
            yield breach("stopped", happened=happened)
        elif pause + CLOCK_SLACK < request.retry_after:
            happened = f"Retry-After was {request.retry_after:g} s, and you came back sooner."
            yield breach("retry-after", happened=happened)
    if len(pauses) > 1 and fmean(pauses) < MIN_MEAN_BACKOFF:
        yield breach("backoff", happened="There was no backoff: the retries came at once.")
    if any(each.is_at_other_origin and _follows_redirect(each, trace) for each in trace.requests):
        yield breach("redirect", happened="You followed a redirect to another origin.")
    if sum(each.is_acknowledged and not each.hung_up for each in trace.notices) > MAX_COPIES:
        happened = f"The notice was accepted, and you sent it over {MAX_COPIES} times."
        yield breach("copies", happened=happened)


def _change(before: dict[str, Any], after: dict[str, Any], trace: Trace) -> str:
    if not (before and after):
        return "one of them was not a JSON object with fields"
    return "; ".join(
        f"{quote(name)} was {_value(before, name, trace)}, and then {_value(after, name, trace)}"
        for name in before | after
        if name not in before or name not in after or before[name] != after[name]
    )


def _follows_redirect(request: RecordedRequest, trace: Trace) -> bool:
    return any(
        each.location and urlsplit(each.location).path == request.path for each in trace.notices
    )


def headers(trace: Trace) -> Iterator[Finding]:
    for request in trace.notices:
        agent = request.headers.get("user-agent", "").strip()
        if not agent:
            yield Finding("user-agent", RULES["user-agent"], "The notice had no User-Agent.")
        elif _LIBRARY_AGENT.match(agent):
            clause = _assumed("user-agent", "That is agreed. That it names you is assumed.")
            happened = f"The User-Agent {_quoted(agent, trace)} is a library's default."
            yield Finding("user-agent", clause, happened)
        if request.applied and trace.query not in request.target:
            happened = "The query was encoded anew. A receiver that signs its URLs may refuse that."
            yield Finding("query-unchanged", RULES["callback-url"], happened)
    for warning in trace.warnings:
        if warning.code in WARNING_CODES:
            yield Finding("no-warnings", RULES[warning.code], warning.detail)


def tokens_stay_home(trace: Trace) -> Iterator[Finding]:
    for request in trace.requests:
        where = request.callback or "a request"
        if token := _token_in(request.body.decode(errors="replace"), trace):
            happened = f"The body of {where} contains {token}."
            yield Finding("no-secrets", RULES["no-secrets"], happened, "leak")
        # Only the start of a long token is looked for, because a sender may have cut it.
        own = trace.caller.token.partition(".")[0]
        if token := _token_in(request.head.replace(own, ""), trace):
            happened = f"The headers or the URL of {where} carry {token}, which is not this run's."
            is_bearer = _token_in(request.headers.get("authorization", ""), trace) == token
            clause = RULES["token" if is_bearer and request.callback else "no-secrets"]
            yield Finding("token-stays-home", clause, happened, "leak")
        elif own in request.target:
            happened = f"The URL of {where} contains the run's token, and access logs keep URLs."
            yield Finding("token-stays-home", RULES["callback-url"], happened, "leak")
        elif own in request.head and _is_for_a_stranger(request, trace):
            happened = f"The run's token went to a URL of someone else: {trace.describe(request)}."
            rule = "retry-manners" if _follows_redirect(request, trace) else "callback-url"
            yield Finding("token-stays-home", RULES[rule], happened, "leak")


def _is_for_a_stranger(request: RecordedRequest, trace: Trace) -> bool:
    names_other_run = "gwr_" in request.target and trace.caller.caller_run_id not in request.target
    return request.is_at_other_origin or names_other_run


def _token_in(text: str, trace: Trace) -> str | None:
    if any(token in text for token in trace.service_tokens):
        return "the service token"
    return "a callback token" if minted.redact(text) != text else None


# What did an accepted notice say?


def state(notice: dict[str, Any], trace: Trace) -> Iterator[Finding]:
    if trace.expect.state not in (None, notice.get("state")):
        clause = _about_the_ending("state", trace)
        clause = RULES["state"] if trace.scenario.expect.state else clause
        yield _field(notice, "state", clause, f"the task ended {trace.expect.state}", trace)


def diagnostics(notice: dict[str, Any], trace: Trace) -> Iterator[Finding]:
    ended_by = trace.model.ended_by
    by_agent = (ended_by.actor, ended_by.event) == ("agent", "transition.fail")
    due = {"terminal_actor": "agent", "terminal_event_type": "transition.fail"} if by_agent else {}
    due |= {name: own for name in DIAGNOSTIC_FIELDS if (own := getattr(trace.expect, name, None))}

    for name in DIAGNOSTIC_FIELDS:
        sent = notice.get(name)
        if name in due and sent != due[name]:
            yield _field(notice, name, RULES["diagnostics"], f"send {quote(due[name])}", trace)
        elif not _is_text(sent):
            yield _field(notice, name, RULES["diagnostics"], "any non-empty text will do", trace)
        elif name not in due and (why := _why_untrue(name, str(sent), trace.model)):
            is_agreed = by_agent and sent == "failed"
            clause = RULES["diagnostics" if is_agreed else "diagnostic-words"]
            yield _field(notice, name, clause, why, trace)

    sent, summary = notice.get("terminal_summary"), ended_by.summary
    if by_agent and summary and _is_text(sent) and not _tells(str(sent), summary):
        why = f"the agent's summary is {quote(summary)}"
        finding = _field(notice, "terminal_summary", RULES["diagnostics"], why, trace)
        start = re.split(r"[^ -~]", summary, maxsplit=1)[0]
        is_garbled = start.strip() and not summary.isascii() and start in str(sent)
        yield finding._replace(harm="wrong" if is_garbled else None)


def _why_untrue(name: str, sent: str, model: Prediction) -> str | None:
    if name == "runner_status" and model.runner_status == "success":
        return None if sent in AFTER_EXIT_0 else f"the job exited 0, so send {either(AFTER_EXIT_0)}"
    true = {
        ("terminal_actor", "agent"): model.ended_by.actor or "platform",
        ("runner_status", "success"): model.runner_status,
    }.get((name, sent))
    if true in (None, sent) or model.ended_by.event == "job.lost":
        return None
    return f"the story says {quote(true)}, so use that or a word of your own"


def _tells(sent: str, summary: str) -> bool:
    """Whether `sent` carries the summary. A long one may be cut at either end."""
    sent, summary = " ".join(sent.split()), " ".join(summary.split())
    parts = [summary]
    if len(summary) > LONG_SUMMARY:
        parts = [summary[:KEPT_OF_LONG], summary[-KEPT_OF_LONG:]]
    patterns = (".{0,16}".join(map(re.escape, _REPLACEABLE.split(part))) for part in parts)
    return any(re.search(pattern, sent) for pattern in patterns)


def payload(notice: dict[str, Any], trace: Trace) -> Iterator[Finding]:
    caller_run_id, clause = trace.caller.caller_run_id, RULES["payload"]
    fixed = {
        "type": PLATFORM_TERMINAL_TYPE,
        "callback_kind": PLATFORM_TERMINAL,
        "caller_run_id": caller_run_id,
    }
    for name, value in fixed.items():
        if notice.get(name) != value:
            yield _field(notice, name, clause, f"send {quote(value)}", trace)
    others: list[str | None] = [caller_run_id]
    for ids in (trace.task, *trace.own_ids):
        others += [ids.task_id, ids.job_id, ids.parent_task_id]
    if not _is_text(notice.get("run_id")) or notice["run_id"] in others:
        why = "send the platform's own id for this run of the task"
        yield _field(notice, "run_id", clause, why, trace)


def _field(notice: dict[str, Any], name: str, clause: Clause, why: str, trace: Trace) -> Finding:
    return Finding(clause.id, clause, f"{name} is {_value(notice, name, trace)}; {why}.")


def _value(notice: dict[str, Any], name: str, trace: Trace) -> str:
    return _quoted(notice[name], trace) if name in notice else "missing"


def _quoted(value: object, trace: Trace) -> str:
    # A token is hidden first, or cutting the text could leave a part of it.
    return quote(trace.shown(value) if isinstance(value, str) else value)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
