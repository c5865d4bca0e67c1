"""Judge what a notice carries: its headers, its diagnostics and the rest of its body."""

import re
from collections.abc import Iterator
from typing import Any

from receivers.conformance.results import Finding
from receivers.conformance.sender.evidence import MAX_NOTICES, Seen
from receivers.contract.rules import (
    DIAGNOSTIC_FIELDS,
    PLATFORM_TERMINAL,
    PLATFORM_TERMINAL_TYPE,
    SENDER_RULES,
    WARNINGS,
    Clause,
)
from receivers.control.api import Event
from receivers.support import tokens
from receivers.support.text import quote

LONG_SUMMARY, KEPT_OF_LONG = 500, 100
# The receiver's other warnings are covered by sender rules.
WARNING_CODES = ("content_type_not_json", "trailing_slash")

_OWN_USER_AGENT = Clause("user-agent", "assumed", "Name your service, not your HTTP library.")
_LIBRARY_AGENT = re.compile(
    r"(python-\w+|python|urllib3|aiohttp|curl|wget|node|node-fetch|undici|axios|got|bun|deno|ruby"
    r"|faraday|go-http-client|java|java-http-client|okhttp|apache-httpclient|guzzlehttp)"
    r"(/|$| [(v])",
    re.IGNORECASE,
)


def judge(seen: Seen) -> Iterator[Finding]:
    for event in seen.notices[:MAX_NOTICES]:
        yield from _headers(event)
    payloads = [payload for event in seen.accepted if (payload := seen.payload(event))]
    for number, payload in enumerate(payloads, 1):
        which = f"In accepted notice {number}, " if number > 1 and payload != payloads[0] else ""
        for rule, name, due in _mistakes(payload, payloads[0], seen):
            # A token is hidden first, or cutting the text could leave a part of it.
            value = payload.get(name)
            value = tokens.redact(value, *seen.watch.secrets()) if isinstance(value, str) else value
            sent = quote(value) if name in payload else "missing"
            yield Finding(rule, SENDER_RULES[rule], f"{which}{name} is {sent}; {due}.")


def secrets(seen: Seen) -> Iterator[Finding]:
    for watch in (seen.watch, *seen.siblings):
        for callback, token in watch.leaks.items():
            happened = f"The body of {callback} contains {token}."
            yield Finding("no-secrets", SENDER_RULES["no-secrets"], happened)


def _headers(event: Event) -> Iterator[Finding]:
    if not event.user_agent:
        yield Finding("user-agent", SENDER_RULES["user-agent"], "The notice had no User-Agent.")
    elif _LIBRARY_AGENT.match(event.user_agent):
        happened = f"The User-Agent {quote(event.user_agent)} is a library's default."
        yield Finding("user-agent", _OWN_USER_AGENT, happened)
    for warning in event.warnings:
        if warning.code in WARNING_CODES:
            yield Finding("no-warnings", WARNINGS[warning.code], warning.detail)


def _mistakes(
    payload: dict[str, Any], first: dict[str, Any], seen: Seen
) -> Iterator[tuple[str, str, str]]:
    """For each wrong field of an accepted notice: the rule, the field, and what was due."""
    expect = seen.scenario.expect
    if expect.state not in (None, payload.get("state")):
        yield "state", "state", f"the task ended {expect.state}"

    for name in DIAGNOSTIC_FIELDS:
        sent, is_summary = payload.get(name), name == "terminal_summary"
        due = seen.scenario.summary if is_summary else getattr(expect, name)
        if not _is_text(sent) or (due and not (_tells(sent, due) if is_summary else sent == due)):
            told = f"the story says {quote(due)}" if due else "any non-empty text will do"
            yield "diagnostics", name, told
        elif not due and not is_summary and sent != first.get(name):
            yield "diagnostics", name, "the first notice said something else"

    fixed = {
        "type": PLATFORM_TERMINAL_TYPE,
        "callback_kind": PLATFORM_TERMINAL,
        "caller_run_id": seen.watch.run_id,
    }
    for name, value in fixed.items():
        if payload.get(name) != value:
            yield "payload", name, f"send {quote(value)}"
    if (why := _why_not_a_run_id(payload.get("run_id"), seen)) is not None:
        yield "payload", "run_id", f"{why}send the platform's own id for this run of the task"


def _why_not_a_run_id(sent: object, seen: Seen) -> str | None:
    if not _is_text(sent):
        return ""
    others = {seen.watch.run_id: "the caller's run"}
    for task in (seen.watch.task, *seen.watch.own_ids):
        owners = {
            task.task_id: "the task",
            task.job_id: "the job",
            task.parent_task_id: "its parent",
        }
        others |= {each: owner for each, owner in owners.items() if each}
    others |= {each.task.run_id: "the sibling" for each in seen.siblings if each.task.run_id}
    return f"that id belongs to {others[str(sent)]}, so " if sent in others else None


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _tells(sent: Any, summary: str) -> bool:
    """Whether `sent` carries the story's summary. A long one may be cut at either end."""
    summary = summary.strip()
    parts = [summary]
    if len(summary) > LONG_SUMMARY:
        parts = [summary[:KEPT_OF_LONG], summary[-KEPT_OF_LONG:]]
    # Many languages cannot hold an unpaired surrogate, so it may be dropped, replaced or escaped.
    patterns = (".{0,6}".join(map(re.escape, re.split("[\ud800-\udfff]", part))) for part in parts)
    return any(re.search(pattern, sent) for pattern in patterns)
