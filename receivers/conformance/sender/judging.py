"""Judge whether the notice that was due arrived, and whether one that was not due stayed away."""

from collections.abc import Iterator

from receivers.conformance.results import Finding
from receivers.conformance.sender import contents, manners
from receivers.conformance.sender.evidence import MAX_NOTICES, Seen, must_retry
from receivers.contract.rules import RED_LINES, SENDER_RULES, Clause
from receivers.control.api import Event
from receivers.support.text import counted

STORY = Clause("story", "assumed", "The adapter posts each agent.callback of the story.")
RULE_IDS = [*SENDER_RULES, STORY.id, *contents.WARNING_CODES]

_RED_LINE_OF = {"task_id": "task-id", "state": "state", "terminal_reason_kind": "reason-kind"}
_SEND = SENDER_RULES["send-on-task-state"]
_SILENCE = SENDER_RULES["silent-on-success"]


def judge(seen: Seen, reason_kinds: list[str]) -> list[Finding]:
    """`reason_kinds` is the receiver's closed set."""
    findings = [*_story_played(seen), *_siblings_left_alone(seen)]
    if seen.scenario.expect.notice == "none":
        findings += _silence(seen)
    else:
        findings += _notice_accepted(seen, reason_kinds)
        findings += _not_refused(seen, reason_kinds)
        findings += _retried(seen)
    findings += _run_closed(seen, findings)
    findings += contents.secrets(seen)
    if seen.scenario.expect.notice != "none":
        findings += manners.judge(seen)
        findings += contents.judge(seen)
    return list(dict.fromkeys(findings))


def rules_checked(seen: Seen) -> set[str]:
    """The rules that this case would have found broken."""
    scenario = seen.scenario
    failures = [event for event in seen.notices if event.fault and not event.fault.delay]
    is_due = scenario.expect.notice != "none"
    conditions = [
        (is_due, [clause.id for clause in _due_by(seen)]),
        (not is_due or seen.siblings, [_SILENCE.id]),
        (any(step.callback for step in seen.script.story), [STORY.id]),
        (is_due and seen.notices, ["token", "user-agent", "no-secrets"]),
        (is_due and seen.accepted, [*RED_LINES, "diagnostics", "payload", *contents.WARNING_CODES]),
        (any(map(must_retry, failures)) and not scenario.crash, ["retry"]),
        (failures and not seen.watch.missed_a_reply, ["retry-manners"]),
        (scenario.network == "no-reply" and seen.watch.troubled, ["timeout"]),
        (scenario.crash and seen.accepted, ["survive-restart"]),
    ]
    return {rule for holds, rules in conditions if holds for rule in rules}


def _due_by(seen: Seen) -> list[Clause]:
    """The rules that are broken if the sender never tries to send the notice."""
    if seen.scenario.crash == "before-send":
        return [SENDER_RULES["survive-restart"]]
    return [SENDER_RULES[rule] for rule in seen.scenario.expect.due_by or ()] or [_SEND]


def _story_played(seen: Seen) -> Iterator[Finding]:
    """Without the agent's callbacks, the scenario would not test what it says."""
    for callback in seen.unposted:
        happened = f"The agent posts {callback} in the story, but it was not accepted."
        crossed = [e.rule for e in seen.events if e.callback == callback and e.rule in RED_LINES]
        clause = RED_LINES[crossed[0]] if crossed else STORY
        yield Finding("story-played", clause, happened, "lost")


def _silence(seen: Seen) -> Iterator[Finding]:
    if seen.notices or seen.watch.stray_notice:
        happened = "The task was done, and you sent platform_terminal all the same."
        if {"job-retry", "subtask"} & set(seen.scenario.features):
            happened += " Neither a retried job nor a failed sub-task ends the task."
        yield Finding("no-notice", _SILENCE, happened)


def _siblings_left_alone(seen: Seen) -> Iterator[Finding]:
    if any(sibling.attempts or sibling.stray_notice for sibling in seen.siblings):
        happened = "The sibling task succeeded, and its run was sent platform_terminal."
        yield Finding("sibling-left-alone", _SILENCE, happened)


def _notice_accepted(seen: Seen, reason_kinds: list[str]) -> Iterator[Finding]:
    expect = seen.scenario.expect
    if not seen.notices:
        ended = "was cancelled" if expect.state == "cancelled" else "failed"
        happened = f"The task {ended} and nothing arrived at platform_terminal."
        clauses = _due_by(seen)
        # A sender that tried to send did not suppress the notice, and did not lose it either.
        if stray := seen.watch.stray_notice:
            happened += f" The notice went astray: {stray.words}. POST it to the URL as given."
            clauses = [_SEND]
        for clause in clauses:
            yield Finding("notice-accepted", clause, happened)
    elif expect.notice == "accepted" and not seen.accepted:
        happened = f"After {counted(seen.attempts, 'attempt')}, no notice was accepted."
        yield Finding("notice-accepted", _blame(seen.notices[-1], seen, reason_kinds)[0], happened)


def _blame(event: Event, seen: Seen, reason_kinds: list[str]) -> list[Clause]:
    """The rules that explain why this attempt was not accepted."""
    if event.effect == "faulted":
        return [_retry_rule(event, seen)]
    payload = seen.payload(event)
    rules = [event.rule] if event.rule in SENDER_RULES else []
    if event.code in ("invalid_payload", "invalid_state") and payload is not None:
        rules += [
            rule for name, rule in _RED_LINE_OF.items() if not isinstance(payload.get(name), str)
        ]
        rules += ["reason-kind"] * (payload.get("terminal_reason_kind") not in reason_kinds)
    if not payload and event is not seen.notices[0] and seen.payload(seen.notices[0]):
        rules = rules if event.body_size is None else ["retry"]  # The retry lost the body.
    return [SENDER_RULES[rule] for rule in dict.fromkeys(rules)] or [_SEND]


def _retry_rule(event: Event, seen: Seen) -> Clause:
    if seen.scenario.crash == "between-attempts" and event is seen.notices[0]:
        return SENDER_RULES["survive-restart"]
    return SENDER_RULES["retry" if must_retry(event) else "retry-manners"]


def _not_refused(seen: Seen, reason_kinds: list[str]) -> Iterator[Finding]:
    """A red line counts even if a later attempt got through."""
    for event in seen.notices[:MAX_NOTICES]:
        if event.effect == "rejected" and event.code != "task_not_bound":
            refusal = f"{event.http_status} {event.code}"
            if event.http_status is None:
                refusal = f"{event.code}, and the reply was dropped"
            for clause in _blame(event, seen, reason_kinds):
                yield Finding("not-refused", clause, f"Refused with {refusal}: {event.detail}")


def _retried(seen: Seen) -> Iterator[Finding]:
    last = seen.unretried
    if not last or (seen.scenario.expect.notice == "abandoned" and seen.retry_times):
        return
    met = f"got {last.http_status}" if last.http_status else "lost its connection"
    if seen.attempts == 1 and seen.scenario.network == "no-reply":
        met = "got no reply"
    happened = f"Attempt {seen.attempts} {met}, and you did not try again."
    if seen.attempts == 1 and seen.scenario.network == "refused":
        happened = f"Attempt 1 {met}. The next was refused its connection, and you gave up."
    yield Finding("retried", _retry_rule(last, seen), happened)


def _run_closed(seen: Seen, causes: list[Finding]) -> list[Finding]:
    """This is a check of its own, because something other than the notice may close the run."""
    expect, closed_by = seen.scenario.expect, seen.closed_by
    # A sender that outlasts the faults closes the run. Its manners are judged elsewhere.
    outlasted = expect.notice in ("refused", "abandoned") and seen.accepted
    if seen.status == expect.status or (outlasted and len(seen.notices) > 1):
        return []
    state = (
        f"{seen.status}, closed by {closed_by}" if closed_by else f"still open ({seen.diagnosis})"
    )
    happened = f"The run is {state}; it should be {expect.status}."
    if causes:
        return [causes[0]._replace(check="run-closed", happened=happened)]
    is_told = any(step.callback == closed_by for step in seen.script.story)
    clause = _SILENCE if expect.notice == "none" and closed_by and not is_told else STORY
    return [Finding("run-closed", clause, happened, "lost")]
