"""Judge a sender by the receiver's journal. Each function asks one question of it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from receivers.conformance.results import Finding
from receivers.conformance.sender.scenario import Expect, SenderScenario
from receivers.protocol import jsontext
from receivers.protocol.api import Event, Run, Unmatched
from receivers.protocol.contract import (
    ACCEPTED_EFFECTS,
    DIAGNOSTIC_FIELDS,
    SENDER_RULES,
    WARNINGS,
    Clause,
)
from receivers.protocol.story import Script
from receivers.support import tokens
from receivers.support.text import counted, quote

MAX_NOTICES = 50  # whose bodies are read
MIN_MEAN_BACKOFF = 0.025
CLOCK_SLACK = 0.05
LONG_SUMMARY, KEPT_OF_LONG = 500, 100

_MANNERS = SENDER_RULES["retry-manners"]
_OWN_USER_AGENT = Clause("user-agent", "assumed", "Name your service, not your HTTP library.")
_PLAY_THE_STORY = Clause("story", "assumed", "The adapter posts each agent.callback of the story.")
_LIBRARY_AGENT = re.compile(
    r"(python-\w+|python|urllib3|aiohttp|curl|wget|node|node-fetch|undici|axios|got|bun|deno|ruby"
    r"|faraday|go-http-client|java|java-http-client|okhttp|apache-httpclient|guzzlehttp)"
    r"(/|$| [(v])",
    re.IGNORECASE,
)
_RED_LINE_OF = {"task_id": "task-id", "state": "state", "terminal_reason_kind": "reason-kind"}


@dataclass(frozen=True)
class Seen:
    script: Script
    run: Run
    events: list[Event]
    notices: list[Event]  # the attempts at platform_terminal
    bodies: dict[int, bytes]  # of the notices, by seq
    astray: list[Unmatched]
    cut_off: bool  # the adapter was ended while it was still retrying

    def payload(self, event: Event) -> dict[str, Any] | None:
        try:
            document = jsontext.parse(self.bodies.get(event.seq, b""))
        except jsontext.MalformedJson:
            return None
        return document if isinstance(document, dict) else None


def judge(scenario: SenderScenario, seen: Seen) -> list[Finding]:
    expect = scenario.expect
    findings = list(_story_played(seen))
    if expect.notice == "none":
        findings += _silence(seen)
    else:
        findings += _notice_accepted(expect, seen)
        findings += _refusals(expect, seen)
        findings += _retries(expect, seen)
    findings += _run_closed(expect, seen, findings)
    if expect.notice != "none":
        findings += _manners(expect, seen)
        for event in seen.notices[:MAX_NOTICES]:
            findings += _headers(event)
            if event.effect in ACCEPTED_EFFECTS:
                findings += _contents(scenario, seen.payload(event) or {}, seen.script)
    return list(dict.fromkeys(findings))


def _due_by(expect: Expect) -> list[Clause]:
    return [SENDER_RULES[rule] for rule in expect.due_by or ["send-on-task-state"]]


def _story_played(seen: Seen) -> Iterator[Finding]:
    """Without the agent's callbacks, the scenario would not test what it says."""
    told = Counter(event.callback for event in seen.script.story if event.callback)
    taken = Counter(event.callback for event in seen.events if event.effect in ACCEPTED_EFFECTS)
    for callback in told - taken:
        happened = f"The agent posts {callback} in the story, but it was not accepted."
        yield Finding("story-played", _PLAY_THE_STORY, happened, always_fails=True)


def _silence(seen: Seen) -> Iterator[Finding]:
    if seen.notices:
        happened = "The task was done, and you sent platform_terminal all the same."
        yield Finding("no-notice", SENDER_RULES["silent-on-success"], happened)


def _notice_accepted(expect: Expect, seen: Seen) -> Iterator[Finding]:
    if not seen.notices:
        ended = "was cancelled" if expect.state == "cancelled" else "failed"
        happened = f"The task {ended} and nothing arrived at platform_terminal."
        for request in seen.astray[:1]:
            happened += (
                f" A request went astray: {request.method} {request.path} got "
                f"{request.http_status} {request.code}."
            )
        for clause in _due_by(expect):
            yield Finding("notice-accepted", clause, happened)
    elif expect.notice == "accepted":
        last = seen.notices[-1]
        if not any(event.effect in ACCEPTED_EFFECTS for event in seen.notices):
            happened = f"After {counted(len(seen.notices), 'attempt')}, no notice was accepted."
            yield Finding("notice-accepted", _blame(last, expect, seen)[0], happened)


def _blame(event: Event, expect: Expect, seen: Seen) -> list[Clause]:
    """The rules that a notice which was not accepted points to."""
    if event.effect == "faulted":
        return [SENDER_RULES["retry"] if _must_retry(event) else _MANNERS]
    rules = [event.rule] if event.rule in SENDER_RULES else []
    if event.http_status == 422 and (payload := seen.payload(event)) is not None:
        rules += [
            rule for name, rule in _RED_LINE_OF.items() if not isinstance(payload.get(name), str)
        ]
        kind = payload.get("terminal_reason_kind")
        rules += ["reason-kind"] if kind not in seen.run.reason_kinds else []
    return [SENDER_RULES[rule] for rule in dict.fromkeys(rules)] or _due_by(expect)[:1]


def _refusals(expect: Expect, seen: Seen) -> Iterator[Finding]:
    """A red line counts even if a later attempt got through."""
    for event in seen.notices[:MAX_NOTICES]:
        if event.effect == "rejected" and event.http_status != 503:
            happened = f"Refused with {event.http_status} {event.code}: {event.detail}"
            for clause in _blame(event, expect, seen):
                yield Finding("not-refused", clause, happened)


def _must_retry(event: Event) -> bool:
    return event.http_status is None or event.http_status >= 500


def _may_retry(event: Event) -> bool:
    return _must_retry(event) or event.http_status in (408, 429)


def _retries(expect: Expect, seen: Seen) -> Iterator[Finding]:
    if not seen.notices or not _may_retry(last := seen.notices[-1]):
        return
    if expect.notice == "abandoned" and len(seen.notices) > 1:
        return
    met = f"got {last.http_status}" if last.http_status else "lost its connection"
    happened = f"Attempt {len(seen.notices)} {met}, and you did not try again."
    yield Finding("retried", SENDER_RULES["retry"] if _must_retry(last) else _MANNERS, happened)


def _run_closed(expect: Expect, seen: Seen, causes: list[Finding]) -> list[Finding]:
    """Asked apart from the notice: one can be accepted late, or a run closed by something else."""
    run = seen.run
    if run.status == expect.status or (expect.notice == "abandoned" and run.closed_by):
        return []
    state = f"{run.status}, closed by {run.closed_by}" if run.closed_by else "still open"
    happened = f"The run is {state} ({run.diagnosis}); it should be {expect.status}."
    if causes:
        return [causes[0]._replace(check="run-closed", happened=happened)]
    clause = _MANNERS if expect.notice == "refused" else _PLAY_THE_STORY
    return [Finding("run-closed", clause, happened, always_fails=clause is _PLAY_THE_STORY)]


def _manners(expect: Expect, seen: Seen) -> Iterator[Finding]:
    for breach in _breaches_of_manners(expect, seen):
        yield Finding("manners", _MANNERS, breach)


def _breaches_of_manners(expect: Expect, seen: Seen) -> Iterator[str]:
    gaps = []
    for event, following in pairwise(seen.notices[:MAX_NOTICES]):
        if event.http_status and event.http_status < 300:
            continue  # repeating an accepted notice is always safe
        gap = (following.received_at - event.received_at).total_seconds()
        gaps.append(gap)
        if not _may_retry(event):
            yield f"You tried again after {event.http_status}, which a repeat cannot mend."
        elif event.fault and gap + CLOCK_SLACK < (event.fault.retry_after or 0):
            yield f"Retry-After was {event.fault.retry_after} s; you came back in {gap:.2f} s."
        if seen.bodies.get(event.seq) != seen.bodies.get(following.seq):
            yield "The body changed between attempts."
    if len(gaps) > 1 and sum(gaps) / len(gaps) < MIN_MEAN_BACKOFF:
        yield f"{len(gaps) + 1} attempts came within {sum(gaps) * 1000:.0f} ms, with no backoff."
    redirects = {event.fault.location for event in seen.notices if event.fault}
    if any(request.path in redirects for request in seen.astray):
        yield "You followed the redirect."
    if expect.notice == "abandoned" and (seen.cut_off or seen.run.closed_by):
        yield f"You were still trying after {counted(len(seen.notices) - 1, 'attempt')}."


def _headers(event: Event) -> Iterator[Finding]:
    if not event.user_agent:
        yield Finding("user-agent", SENDER_RULES["user-agent"], "The notice had no User-Agent.")
    elif _LIBRARY_AGENT.match(event.user_agent):
        happened = f"The User-Agent {quote(event.user_agent)} is a library's default."
        yield Finding("user-agent", _OWN_USER_AGENT, happened)
    for warning in event.warnings:
        # A sender rule speaks of the other warnings, and speaks more firmly.
        if warning.code in ("content_type_not_json", "trailing_slash", "route_mismatch"):
            yield Finding("no-warnings", WARNINGS[warning.code], warning.detail)


def _contents(
    scenario: SenderScenario, payload: dict[str, Any], script: Script
) -> Iterator[Finding]:
    def shown(name: str) -> str:
        sent = quote(payload[name]) if name in payload else "missing"
        return tokens.redact(sent, script.service_token)

    if scenario.expect.state not in (None, payload.get("state")):
        happened = f"state is {shown('state')}, but the task ended {scenario.expect.state}."
        yield Finding("state", SENDER_RULES["state"], happened)
    for name in DIAGNOSTIC_FIELDS:
        sent = payload.get(name)
        if name == "terminal_summary":
            due, right = scenario.summary, _tells(sent, scenario.summary)
        else:
            due = getattr(scenario.expect, name)
            right = due in (None, sent)
        if not right:
            story = f"the story says {quote(due)}" if due else "any non-empty text will do"
            happened = f"{name} is {shown(name)}; {story}."
            yield Finding("diagnostics", SENDER_RULES["diagnostics"], happened)


def _tells(sent: object, summary: str | None) -> bool:
    """Whether `sent` carries the story's summary. A long one may be cut at either end."""
    if not isinstance(sent, str) or not sent.strip():
        return False
    if summary is None:
        return True
    summary = summary.strip()
    parts = [summary]
    if len(summary) > LONG_SUMMARY:
        parts = [summary[:KEPT_OF_LONG], summary[-KEPT_OF_LONG:]]
    # Many languages cannot hold half an emoji, so it may be dropped, replaced or escaped.
    patterns = (".{0,6}".join(map(re.escape, re.split("[\ud800-\udfff]", part))) for part in parts)
    return any(re.search(pattern, sent) for pattern in patterns)
