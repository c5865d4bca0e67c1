"""The suite catches each flawed sender under the right rule, and lets harmless differences pass."""

import sys
from datetime import timedelta

import pytest

from receivers.conformance.adapter_process import Adapter
from receivers.conformance.sender import check as sender_check
from receivers.conformance.sender import scenario as sender_scenarios
from tests.helpers import PROFILES, ROOT

SCENARIOS = sender_scenarios.load(sender_scenarios.SHIPPED, PROFILES)

# flaw | scenario | verdict | rules | words in the report
TABLE = """
job-triggered       | 63e5                    | failed | send-on-task-state never-suppress | nothing arrived
job-triggered       | exit-0-no-transition    | failed | send-on-task-state | nothing arrived
job-triggered       | done-then-job-fails     | failed | silent-on-success  | all the same
ignores-cancel      | user-cancel             | failed | send-on-task-state | was cancelled
wrong-url           | runner-crash            | failed | send-on-task-state | 404 unknown_callback
cut-json            | runner-crash            | failed | send-on-task-state | malformed_json
suppresses-agent    | agent-and-job-fail      | failed | never-suppress     | nothing arrived
suppresses-business | updates-then-failure    | failed | never-suppress     | updates_only
suppresses-business | business-failed-then-failure | failed | never-suppress | nothing arrived
always              | success                 | failed | silent-on-success  | all the same
job-cancel-wins     | done-stands             | failed | silent-on-success  | all the same
failure-wins        | done-stands             | failed | silent-on-success  | all the same
job-cancel-wins     | failed-then-job-cancelled | failed | state            | ended failed
quiet-on-agent-cancel | agent-cancel          | failed | never-suppress     | nothing arrived
no-actor            | 63e5                    | failed | diagnostics | terminal_actor is null
runner-from-task    | 63e5                    | failed | diagnostics | the story says "success"
canned-summary      | 63e5                    | failed | diagnostics | internal_error
canned-summary      | summary-long            | failed | diagnostics | terminal_summary
blank-summary       | runner-crash            | failed | diagnostics | any non-empty
ascii-summary       | summary-unicode         | failed | diagnostics | 任务失败
last-transition     | first-transition-stands | failed | state diagnostics | ended cancelled
agent-failed        | 63e5                    | failed | reason-kind | still open
falls-back          | 63e5                    | failed | reason-kind retry-manners | agent_failed
canceled            | job-cancelled           | failed | state       | "failed" or "cancelled"
always-failed       | user-cancel             | failed | state       | ended cancelled
job-id              | 63e5                    | failed | task-id     | you sent the job id
parent-id           | 63e5                    | failed | task-id     | the parent task id
lower-case-id       | 63e5                    | failed | task-id     | letter case
null-id             | 63e5                    | failed | task-id     | task_id is null
own-ids-unannounced | 63e5                    | failed | task-id     | minted-by-the-sender
service-token       | 63e5                    | failed | token       | the service token
no-agent            | 63e5                    | failed | user-agent  | no User-Agent
no-retry            | retry-503-twice         | failed | retry       | Attempt 1 got 503
one-retry           | retry-503-twice         | failed | retry       | Attempt 2 got 503
only-503            | retry-outage            | failed | retry       | Attempt 1 got 500
no-retry-on-drop    | retry-drop-before       | failed | retry       | lost its connection
no-retry-on-drop    | retry-drop-after        | failed | retry       | lost its connection
no-agent-callbacks  | success                 | failed | story       | should be done
no-agent-callbacks  | updates-then-failure    | failed | story       | delivery_update
library-agent       | 63e5                    | warned | user-agent  | library's default
plain-text          | 63e5                    | warned | content_type_not_json | text/plain
wrong-caller        | 63e5                    | warned | route_mismatch | caller_run_id
no-429              | retry-429               | warned | retry-manners | Attempt 1 got 429
ignores-retry-after | retry-429               | warned | retry-manners | Retry-After was 1 s
changing-body       | retry-503-twice         | warned | retry-manners | body changed
retries-4xx         | permanent-4xx           | warned | retry-manners | again after 403
follows-redirect    | redirect                | warned | retry-manners | followed the redirect
endless             | retry-outage            | warned | retry-manners | after 25 attempts
patient             | retry-outage            | warned | retry-manners | still trying
own-ids             | 63e5                    | passed | |
mends-emoji         | summary-unicode         | passed | |
keeps-tail          | summary-long            | passed | |
"""
ROWS = [[cell.strip() for cell in row.split("|")] for row in TABLE.strip().splitlines()]


def check(client, flaw, name):
    command = [sys.executable, "-S", str(ROOT / "tests/conformance/sender/flawed_sender.py"), flaw]
    timeout = 3 if flaw == "patient" else 30
    return sender_check.play(
        client, Adapter(command, timeout), name, SCENARIOS[name], PROFILES["mai"]
    )


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0]}-{row[1]}")
def test_a_flaw_is_caught_under_its_rule(client, row):
    flaw, name, verdict, rules, words = row
    result = check(client, flaw, name)
    assert result.verdict(strict=False) == verdict, result
    assert result.verdict(strict=True) == ("passed" if verdict == "passed" else "failed")
    assert {finding.clause.id for finding in result.findings} == set(rules.split())
    assert words in " ".join(finding.happened for finding in result.findings)


@pytest.mark.parametrize("name", SCENARIOS)
def test_without_a_flaw_the_same_sender_passes(client, name):
    result = check(client, "none", name)
    assert result.verdict(strict=True) == "passed", result


def test_an_accepted_notice_and_a_closed_run_are_separate_checks(client):
    def checks(flaw, name):
        return {finding.check for finding in check(client, flaw, name).findings}

    assert checks("suppresses-business", "business-failed-then-failure") == {"notice-accepted"}
    assert checks("suppresses-business", "updates-then-failure") == {
        "notice-accepted",
        "run-closed",
    }


@pytest.mark.parametrize("flaw", ["none", "service-token"])
def test_tokens_are_kept_out_of_the_adapters_output(client, flaw):
    assert check(client, flaw, "63e5").output == "sending with <token>"


@pytest.mark.parametrize(("gap", "warned"), [(0.002, True), (0.2, False)])
def test_retries_with_no_backoff_are_warned_of(client, monkeypatch, gap, warned):
    """The journal's clock is set here, since a busy machine would slow any sender down."""
    real_events = client.events

    def evenly_spaced(run_id):
        events = real_events(run_id)
        for event in events[1:]:
            event.received_at = events[0].received_at + timedelta(seconds=gap * (event.seq - 1))
        return events

    monkeypatch.setattr(client, "events", evenly_spaced)
    findings = check(client, "no-backoff", "retry-503-twice").findings
    assert ["no backoff" in finding.happened for finding in findings] == [True] * warned
