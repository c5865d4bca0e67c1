"""The sender rules, each as a pure function of a recorded trace."""

import re
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import Any
from urllib.parse import urlsplit

from receivers.conformance.results import Finding, Harm
from receivers.conformance.sender import deadlines
from receivers.conformance.sender.deadlines import Timing, calls_for_retry
from receivers.conformance.sender.trace import Request, Trace
from receivers.conformance.sender.trouble import BODY_LIMIT, QUERY
from receivers.contract.rules import (
    DIAGNOSTIC_FIELDS,
    PLATFORM_TERMINAL,
    PLATFORM_TERMINAL_TYPE,
    RED_LINES,
    TERMINAL_STATUSES,
    WARNINGS,
    Clause,
)
from receivers.contract.sender_rules import REPLY_TIMEOUT, SENDER_RULES
from receivers.support import tokens
from receivers.support.text import counted, quote

# The receiver's other warnings are covered by sender rules.
WARNING_CODES = ("content_type_not_json", "trailing_slash")
_STORY = "The adapter posts each agent.callback of the story, and no other."
RULES = {
    **SENDER_RULES,
    "story": Clause("story", "assumed", _STORY),
    **{code: WARNINGS[code] for code in WARNING_CODES},
}

LATE_TIMER = 2  # The seconds by which a sender's timeout may fire late.
CLOCK_SLACK = 0.05
MIN_MEAN_BACKOFF = 0.015
MAX_COPIES = 4  # Repeating an accepted notice is safe, but it has to stop.
LONG_SUMMARY, KEPT_OF_LONG = 200, 20

_RED_LINE_OF = {"task_id": "task-id", "state": "state", "terminal_reason_kind": "reason-kind"}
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
    failed = [each for each in notices if each.trouble and not each.is_acknowledged]
    summary = (trace.model.ended_by.summary or "").encode(errors="replace")
    contents = ["diagnostics", "diagnostic-words", "payload", *RED_LINES, *WARNING_CODES]
    conditions = [
        (is_due, [clause.id for clause in _broken_by_silence(trace)]),
        (not is_due, ["silent-on-success"]),
        (any(step.event == "agent.callback" for step in scenario.story), ["story"]),
        (is_due and notices, ["token", "user-agent", "no-secrets"]),
        (accepted, contents),
        (failed, ["retry-manners"]),
        (any(map(calls_for_retry, failed)), ["survive-restart" if scenario.crash else "retry"]),
        (failed and scenario.network == "no-reply" and not scenario.crash, ["timeout"]),
        (notices and scenario.network == "query", ["callback-url"]),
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
        if stray.is_at_own_url and stray.status == 422:
            rule = "payload"
            happened += " Its body lacks the `match` fields that the config file gives the notice."
        yield Finding("notice-accepted", RULES[rule], happened, "lost")
        return
    if trace.scenario.has_a_crowd:
        happened += (
            f" Other notices were waiting for a receiver that was {trace.scenario.other_tasks}."
        )
    elif trace.scenario.fails_an_attempt and timing.settle:
        happened += " If this case passes alone, another case's trouble held your sender up."
    happened += f" {deadlines.how_long_it_waited(trace, timing)}"
    for clause in _broken_by_silence(trace):
        yield Finding("notice-accepted", clause, happened, "lost")


def _broken_by_silence(trace: Trace) -> list[Clause]:
    """The rules that are broken if no attempt at the notice is ever seen."""
    if trace.scenario.crash == "before-send":
        return [RULES["survive-restart"]]
    if trace.scenario.has_a_crowd:
        return [RULES["isolation"]]
    if trace.scenario.network == "refused-at-first":
        return [_assumed("retry")]
    return [_about_the_ending(rule, trace) for rule in trace.expect.due_by or ()]


def _gone_astray(trace: Trace) -> Request | None:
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
            fields = [error.field or "" for error in refusal.errors]
            for clause in _refused_for(request, [refusal.rule, *fields], trace):
                yield Finding("not-refused", clause, happened, harm)


def _refused_for(request: Request, names: list[str], trace: Trace) -> list[Clause]:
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
    if not (notices and deadlines.awaits_notice(trace) and calls_for_retry(notices[-1])):
        return
    last, clause = notices[-1], _assumed("retry")
    happened = f"After {counted(len(notices), 'attempt')}, the last of which got "
    happened += f"{last.status or 'no reply'}, the notice did not come again."
    if trace.scenario.network == "refused":
        happened += f" The port refused connections for {timing.outage:g} s in between."
    if trace.scenario.crash:
        clause = RULES["survive-restart"]
    elif trace.scenario.network == "no-reply" and _waited_too_long(last, trace):
        clause = RULES["timeout"]
    harm: Harm | None = None if any(each.applied for each in notices) else "lost"
    waited = deadlines.how_long_it_waited(trace, timing)
    yield Finding("retried", clause, f"{happened} {waited}", harm)


def run_status(trace: Trace) -> Iterator[Finding]:
    """Something other than the notice may close the run, and then perhaps wrongly."""
    is_done, own = trace.expect.notice == "none", trace.expect.status
    if own:
        # A sender that outlasts the faults closes the run. Its manners are judged elsewhere.
        is_cut_off = trace.expect.notice in ("refused", "abandoned")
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


def _waited_too_long(request: Request, trace: Trace) -> bool:
    """A sender has stopped waiting when it hangs up, or when it tries again."""
    later = [each.arrived for each in trace.notices if each.arrived > request.arrived]
    return min([request.ended or 0, *later]) - request.arrived > REPLY_TIMEOUT + LATE_TIMER


def retry_manners(trace: Trace) -> Iterator[Finding]:
    breaches, pauses = [], []
    for request, following in pairwise(trace.notices):
        pause = following.arrived - (request.ended or following.arrived)
        # A request that came before the reply is a copy, and not a retry.
        if request.is_acknowledged or request.blocked == "body-limit" or pause <= 0:
            continue
        if request.body != following.body:
            breaches.append("The body changed between attempts.")
        # A sender that never saw the reply cannot follow it.
        if request.status is None or request.hung_up or trace.scenario.crash:
            continue
        pauses.append(pause)
        if request.status >= 400 and not calls_for_retry(request):
            breaches.append(f"You tried again after {request.status}, which a repeat cannot fix.")
        elif pause + CLOCK_SLACK < request.retry_after:
            breaches.append(f"Retry-After was {request.retry_after:g} s, and you came back sooner.")
    if len(pauses) > 1 and fmean(pauses) < MIN_MEAN_BACKOFF:
        breaches.append("There was no backoff: the retries came at once.")
    if any(_follows_redirect(request, trace) for request in trace.requests):
        breaches.append("You followed the redirect.")
    if sum(each.is_acknowledged and not each.hung_up for each in trace.notices) > MAX_COPIES:
        breaches.append(f"The notice was accepted, and you sent it over {MAX_COPIES} times.")
    return (Finding("manners", RULES["retry-manners"], breach) for breach in breaches)


def _follows_redirect(request: Request, trace: Trace) -> bool:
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
        if trace.scenario.network == "query" and request.applied and QUERY not in request.target:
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
        head = f"{request.target} {' '.join(request.headers.values())}"
        if token := _token_in(head.replace(trace.caller.token, ""), trace):
            happened = f"The headers or the URL of {where} carry {token}, which is not this run's."
            is_bearer = _token_in(request.headers.get("authorization", ""), trace) == token
            clause = RULES["token" if is_bearer and request.refusal else "no-secrets"]
            yield Finding("token-stays-home", clause, happened, "leak")
        elif trace.caller.token in request.target:
            happened = f"The URL of {where} contains the run's token, and access logs keep URLs."
            yield Finding("token-stays-home", RULES["callback-url"], happened, "leak")
        elif trace.caller.token in head and not request.is_at_own_url:
            happened = f"The run's token went to another URL: {trace.describe(request)}."
            rule = "retry-manners" if _follows_redirect(request, trace) else "callback-url"
            yield Finding("token-stays-home", RULES[rule], happened, "leak")


def _token_in(text: str, trace: Trace) -> str | None:
    if any(token in text for token in trace.service_tokens):
        return "the service token"
    return "a callback token" if tokens.redact(text) != text else None


# What did an accepted notice say?


def state(notice: dict[str, Any], trace: Trace) -> Iterator[Finding]:
    if trace.expect.state not in (None, notice.get("state")):
        clause = _about_the_ending("state", trace)
        clause = RULES["state"] if trace.scenario.expect.state else clause
        yield _field(notice, "state", clause, f"the task ended {trace.expect.state}", trace)


def diagnostics(notice: dict[str, Any], trace: Trace) -> Iterator[Finding]:
    ended_by, runner_status = trace.model.ended_by, trace.model.runner_status
    # The only words that the protocol gives, and the story's own word for each.
    words = {
        "terminal_actor": ("agent", ended_by.actor or "platform"),
        "terminal_event_type": ("transition.fail", ended_by.event),
        "runner_status": ("success", runner_status),
    }
    by_agent = (ended_by.actor, ended_by.event) == ("agent", "transition.fail")
    due = {name: word for name, (word, true) in words.items() if by_agent and word == true}
    due |= {name: own for name in words if (own := getattr(trace.expect, name))}

    for name in DIAGNOSTIC_FIELDS:
        sent, (word, true) = notice.get(name), words.get(name, (None, None))
        if name in due and sent != due[name]:
            yield _field(notice, name, RULES["diagnostics"], f"send {quote(due[name])}", trace)
        elif not _is_text(sent):
            yield _field(notice, name, RULES["diagnostics"], "any non-empty text will do", trace)
        elif name not in due and sent == word != true and true and ended_by.event != "job.lost":
            why = f"the story says {quote(true)}, so use that or a word of your own"
            yield _field(notice, name, RULES["diagnostic-words"], why, trace)

    sent, summary = notice.get("terminal_summary"), ended_by.summary
    if by_agent and summary and _is_text(sent) and not _tells(str(sent), summary):
        why = f"the agent's summary is {quote(summary)}"
        finding = _field(notice, "terminal_summary", RULES["diagnostics"], why, trace)
        start = re.split(r"[^ -~]", summary, maxsplit=1)[0]
        is_garbled = start.strip() and not summary.isascii() and start in str(sent)
        yield finding._replace(harm="wrong" if is_garbled else None)


def _tells(sent: str, summary: str) -> bool:
    """Whether `sent` carries the summary. A long one may be cut at either end."""
    sent, summary = " ".join(sent.split()), " ".join(summary.split())
    parts = [summary]
    if len(summary) > LONG_SUMMARY:
        parts = [summary[:KEPT_OF_LONG], summary[-KEPT_OF_LONG:]]
    # Many languages cannot hold an unpaired surrogate, so it may be dropped, replaced or escaped.
    pieces = (re.split(" ?[\ud800-\udfff] ?", part) for part in parts)
    return any(re.search(".{0,12}".join(map(re.escape, each)), sent) for each in pieces)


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
    sent = _quoted(notice[name], trace) if name in notice else "missing"
    return Finding(clause.id, clause, f"{name} is {sent}; {why}.")


def _quoted(value: object, trace: Trace) -> str:
    # A token is hidden first, or cutting the text could leave a part of it.
    return quote(trace.shown(value) if isinstance(value, str) else value)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
