"""Each planted mistake is caught under its own rule, and harmless differences pass."""

import re

import pytest

from receivers.conformance.sender import gateway, manners
from receivers.conformance.sender.judging import RULE_IDS
from receivers.conformance.sender.scenario import SHIPPED, load
from tests.helpers import PROFILES, ROOT

# the platform's mistakes and settings | scenario | verdict | rules | words in the report
TABLE = """
job-triggered       | 63e5                    | failed | send-on-task-state never-suppress | nothing arrived
job-triggered       | exit-0-no-transition    | failed | send-on-task-state | nothing arrived
ignores-cancel      | user-cancel             | failed | send-on-task-state | was cancelled
wrong-url           | agent-and-job-fail      | failed | send-on-task-state | /platform-terminal got 404
puts                | agent-and-job-fail      | failed | send-on-task-state | astray: PUT
wrong-route         | agent-and-job-fail      | failed | send-on-task-state | /failed got 200
cut-json            | agent-and-job-fail      | failed | send-on-task-state | malformed_json
quiet-in-queue      | queued-cancel           | failed | send-on-task-state | was cancelled
silent-reaper       | worker-lost             | failed | send-on-task-state | nothing arrived
reaps-only-running  | worker-lost-after-failure | failed | send-on-task-state | nothing arrived
quiet-after-retry   | job-retry-then-failure  | failed | send-on-task-state | nothing arrived
one-caller-variable | sibling                 | failed | send-on-task-state silent-on-success | The sibling task succeeded
suppresses-agent    | agent-and-job-fail      | failed | never-suppress     | nothing arrived
suppresses-business | updates-then-failure    | failed | never-suppress     | updates_only
suppresses-business | business-failed-then-failure | failed | never-suppress | nothing arrived
quiet-on-agent-cancel | agent-cancel          | failed | never-suppress     | nothing arrived
always              | success                 | failed | silent-on-success  | all the same
always wrong-url    | success                 | failed | silent-on-success  | all the same
job-triggered       | done-then-job-fails     | failed | silent-on-success  | all the same
job-cancel-wins     | done-stands             | failed | silent-on-success  | all the same
failure-wins        | done-stands             | failed | silent-on-success  | all the same
notifies-each-attempt | job-retry-then-success | failed | silent-on-success | a retried job
child-notifies      | subtask-then-success    | failed | silent-on-success  | closed by platform_terminal
child-notifies-as-itself | subtask-then-success | failed | silent-on-success | a failed sub-task
child-posts-failed  | subtask-then-success    | failed | silent-on-success  | closed by failed
notifies-every-run  | sibling                 | failed | silent-on-success  | The sibling task succeeded
no-actor            | 63e5                    | failed | diagnostics | terminal_actor is missing
job-as-event        | 63e5                    | failed | diagnostics | terminal_event_type is "job.succeeded"
runner-from-task    | 63e5                    | failed | diagnostics | the story says "success"
canned-summary      | 63e5                    | failed | diagnostics | internal_error
canned-summary      | summary-long            | failed | diagnostics | terminal_summary
blank-summary       | runner-crash            | failed | diagnostics | any non-empty
ascii-summary       | summary-unicode         | failed | diagnostics | 任务失败
reaper-is-actor     | worker-lost             | failed | diagnostics | the story says "platform"
reaper-has-no-status | worker-lost            | failed | diagnostics | runner_status is missing; any non-empty
last-transition     | first-transition-stands | failed | state diagnostics | ended cancelled
notifies-each-attempt | job-retry-then-cancel | failed | state diagnostics | ended cancelled
job-cancel-wins     | failed-then-job-cancelled | failed | state     | ended failed
canceled            | job-cancelled           | failed | state       | "failed" or "cancelled"
canceled            | retry-drop-after        | failed | state       | invalid_state, and the reply was dropped
always-failed       | user-cancel             | failed | state       | ended cancelled
contradicts         | runner-crash            | failed | state       | In accepted notice 2, state is "cancelled"
agent-failed        | 63e5                    | failed | reason-kind | still open
falls-back          | 63e5                    | failed | reason-kind retry-manners | agent_failed
job-id              | 63e5                    | failed | task-id     | you sent the job id
parent-id           | 63e5                    | failed | task-id     | the parent task id
lower-case-id       | 63e5                    | failed | task-id     | letter case
null-id             | 63e5                    | failed | task-id     | task_id is missing
own-ids-unannounced | 63e5                    | failed | task-id     | run.bind(
service-token       | 63e5                    | failed | token       | the service token
no-agent            | 63e5                    | failed | user-agent  | no User-Agent
backoff=            | retry-503-twice         | failed | retry       | Attempt 1 got 503
backoff=0.1         | retry-503-twice         | failed | retry       | Attempt 2 got 503
backoff=            | retry-refused           | failed | retry       | Attempt 1 got 503, and
only-503            | retry-outage            | failed | retry       | Attempt 1 got 500
only-500-503        | retry-502               | failed | retry       | Attempt 1 got 502
only-500-503        | retry-504               | failed | retry       | Attempt 1 got 504
expects-json        | retry-502               | failed | retry       | Attempt 1 got 502
only-standard-5xx   | retry-520               | failed | retry       | Attempt 1 got 520
no-retry-on-drop    | retry-drop-before       | failed | retry       | lost its connection
no-retry-on-drop    | retry-drop-after        | failed | retry       | lost its connection
no-retry-on-timeout timeout=1 | retry-no-reply | failed | retry      | got no reply
spent-stream        | retry-502               | failed | retry retry-manners | The body is empty
no-agent-callbacks  | success                 | failed | story       | should be done
no-agent-callbacks  | updates-then-failure    | failed | story       | delivery_update
library-agent       | 63e5                    | warned | user-agent  | library's default
plain-text          | 63e5                    | warned | content_type_not_json | text/plain
trailing-slash      | 63e5                    | warned | trailing_slash | trailing slash
no-429              | retry-429               | warned | retry-manners | Attempt 1 got 429
changing-body       | retry-502               | warned | retry-manners | body changed
retries-4xx         | permanent-4xx           | warned | retry-manners | again after 403
retries-401         | permanent-401           | warned | retry-manners | again after 401
retries-409         | permanent-409           | warned | retry-manners | again after 409
retries-422         | permanent-422           | warned | retry-manners | again after 422
retries-3xx         | redirect-302            | warned | retry-manners | again after 302
follows-307         | redirect                | warned | retry-manners | followed the redirect
follows-302         | redirect-302            | warned | retry-manners | followed the redirect
int-retry-after     | retry-after-date        | warned | retry-manners | exited 1 after it was given Retry-After as a date
endless backoff=0.02 | retry-outage           | warned | retry-manners | after 26 attempts
never-marks-sent backoff=0,0,0,0,0 | 63e5     | warned | retry-manners | sent it 6 times
two-transactions    | restart-before-send     | warned | survive-restart | nothing arrived
two-transactions    | restart-after-cancel    | warned | survive-restart | was cancelled
retries-in-memory   | restart-between-attempts | warned | survive-restart | did not try again
no-type             | 63e5                    | warned | payload     | type is missing
wrong-kind          | 63e5                    | warned | payload     | callback_kind is "business_terminal"
wrong-caller        | 63e5                    | warned | payload     | caller_run_id is "run_
no-run-id           | 63e5                    | warned | payload     | run_id is missing
job-as-run          | 63e5                    | warned | payload     | belongs to the job
job-as-run own-ids  | 63e5                    | warned | payload     | belongs to the job
task-as-run         | 63e5                    | warned | payload     | belongs to the task
caller-as-run       | 63e5                    | warned | payload     | belongs to the caller's run
dumps-config        | 63e5                    | warned | no-secrets  | contains the service token
token-in-summary    | 63e5                    | warned | no-secrets  | contains a run's callback token
token-in-business   | success                 | warned | no-secrets  | delivery_result contains
own-ids             | 63e5                    | passed | |
chunked             | summary-long            | passed | |
mends-emoji         | summary-unicode         | passed | |
keeps-tail          | summary-long            | passed | |
sends-twice         | 63e5                    | passed | |
"""
ROWS = [[cell.strip() for cell in row.split("|")] for row in TABLE.strip().splitlines()]
SCENARIOS = load(SHIPPED, PROFILES)
# A busy machine can only hide these mistakes, by making the sender late, so each gets more tries.
HASTY = [
    ("ignores-retry-after backoff=0.02,0.1", "retry-429", "Retry-After was 1 s"),
    ("retry-after-429-only backoff=0.02", "retry-after-503", "Retry-After was 1 s"),
    ("ignores-date backoff=0.02", "retry-after-date", "Retry-After was a date"),
    ("backoff=0,0", "retry-503-twice", "no backoff"),
]


def report(result):
    return " ".join(finding.happened for finding in result.findings)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0]} {row[1]}")
def test_a_mistake_is_caught_under_its_rule(play, row):
    mistake, name, verdict, rules, words = row
    result = play(mistake, name)
    assert result.verdict(strict=False) == verdict, result
    assert result.verdict(strict=True) == ("passed" if verdict == "passed" else "failed")
    assert set(result.broken()) == set(rules.split()), result
    assert words in report(result)


@pytest.mark.parametrize(("mistake", "name", "words"), HASTY)
def test_coming_back_too_soon_is_caught(play, mistake, name, words):
    results = (play(mistake, name) for _ in range(20))
    result = next(each for each in results if each.findings)
    assert result.broken() == ["retry-manners"] and words in report(result)


def test_giving_up_on_a_refused_connection_breaks_retry(play):
    # A busy machine may blur the timing. That must give "not checked", and then we try again.
    results = (play("no-retry-on-refusal", "retry-refused") for _ in range(10))
    result = next(each for each in results if not each.not_checked)
    assert result.broken() == ["retry"] and "refused its connection" in report(result)


def test_a_sender_that_waits_for_ever_breaks_timeout_alone(play, monkeypatch):
    for module in (gateway, manners):
        monkeypatch.setattr(module, "HOLD_SECONDS", 0.3)
    result = play("no-timeout", "retry-no-reply")
    assert result.broken() == ["timeout"] and "still waiting after 0.3 s" in report(result)


def test_every_rule_has_a_mistake_that_breaks_it_alone():
    assert {row[3] for row in ROWS} | {"timeout"} >= set(RULE_IDS)


def test_the_docs_name_only_mistakes_that_a_test_catches():
    page = (ROOT / "docs/testing-a-sender.md").read_text()
    caught = {(row[1], rule) for row in ROWS for rule in row[3].split()}
    caught |= {(name, "retry-manners") for _, name, _ in HASTY}
    caught |= {("retry-no-reply", "timeout"), ("retry-refused", "retry")}
    table = page.partition("| mistake | case | rule |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\|.+\| (`.+`) \| `([\w-]+)` \|$", table, re.MULTILINE)
    claimed = {(name, rule) for names, rule in rows for name in re.findall("`(.+?)`", names)}
    assert claimed <= caught and {rule for _, rule in claimed} >= set(RULE_IDS[:-3])


@pytest.mark.parametrize("name", SCENARIOS)
def test_without_a_mistake_the_same_platform_passes(play, name):
    words = {"retry-no-reply": "timeout=1", "retry-outage": "backoff=0.1,0.1"}.get(name, "")
    result = play(words, name, outage=0.3)
    assert result.verdict(strict=True) == "passed", result
    assert result.checked <= set(RULE_IDS)


def test_an_accepted_notice_and_a_closed_run_are_separate_checks(play):
    def checks(name):
        return {finding.check for finding in play("suppresses-business", name).findings}

    assert checks("business-failed-then-failure") == {"notice-accepted"}
    assert checks("updates-then-failure") == {"notice-accepted", "run-closed"}


def test_a_rule_counts_as_checked_only_where_it_could_have_been_broken(play):
    assert play("", "success").checked == {"silent-on-success", "story"}
    assert play("suppresses-agent", "agent-cancel").checked == {"never-suppress"}


@pytest.mark.parametrize("mistake", ["", "service-token"])
def test_tokens_are_kept_out_of_the_adapters_output(play, mistake):
    assert play(mistake, "63e5").output == "sending with <token>"


def test_attempts_that_the_journal_leaves_out_are_counted(play):
    result = play("service-token retries-401 backoff=" + "0," * 109, "63e5")
    assert "After 110 attempts" in report(result)
