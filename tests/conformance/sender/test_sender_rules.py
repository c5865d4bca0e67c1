"""Each planted mistake is caught under its own rule and harm, and harmless differences pass."""

import msgspec
import pytest

from receivers.conformance.sender import rules
from receivers.conformance.sender.network import Network
from receivers.conformance.sender.port import Reply
from receivers.conformance.sender.tasks import Task
from receivers.control.api import Problem
from tests.conformance.sender.conftest import service
from tests.helpers import eventually

# The third column has the harms. Without one, a case breaks an `agreed` rule, is `warned` or has
# `passed`.
# the platform's mistakes and settings | scenario | harms | rules | words in the report
TABLE = """
job-triggered            | 63e5                     | lost   | send-on-task-state never-suppress | nothing arrived
job-triggered            | exit-0-no-transition     | lost   | send-on-task-state | nothing arrived
ignores-cancel           | user-cancel              | lost   | send-on-task-state | was cancelled
cut-json                 | agent-and-job-fail       | lost   | send-on-task-state | malformed_json
quiet-in-queue           | queued-cancel            | lost   | send-on-task-state | was cancelled
silent-reaper            | worker-lost              | lost   | send-on-task-state | nothing arrived
reaps-only-running       | worker-lost-after-failure | lost   | send-on-task-state | nothing arrived
quiet-after-retry        | job-retry-then-failure   | lost   | send-on-task-state | nothing arrived
one-caller-variable      | sibling                  | lost   | send-on-task-state silent-on-success | For the sibling task
wrong-url backoff=       | agent-and-job-fail       | lost   | callback-url       | /platform-terminal got 404
puts backoff=            | agent-and-job-fail       | lost   | callback-url       | astray: PUT
wrong-route              | agent-and-job-fail       | lost   | callback-url       | astray: failed got 422
token-in-url             | 63e5                     | leak   | callback-url       | access logs
no-query                 | callback-query           | lost   | callback-url       | answered 403
decodes-query            | callback-query           | lost   | callback-url       | answered 403
recodes-query            | callback-query           | warned | callback-url       | encoded anew
suppresses-agent         | agent-and-job-fail       | lost   | never-suppress     | nothing arrived
suppresses-business      | updates-then-failure     | lost   | never-suppress     | nothing arrived
suppresses-business      | business-failed-then-failure | lost   | never-suppress     | nothing arrived
quiet-on-agent-cancel    | agent-cancel             | lost   | never-suppress     | nothing arrived
suppresses-business      | result-then-failure      | lost   | never-suppress     | nothing arrived
always                   | success                  | agreed | silent-on-success  | all the same
always wrong-url backoff= | success                  | agreed | silent-on-success  | all the same
job-triggered            | done-then-job-fails      | agreed | silent-on-success  | all the same
job-cancel-wins          | done-stands              | agreed | silent-on-success  | all the same
failure-wins             | done-stands              | agreed | silent-on-success  | all the same
notifies-each-attempt    | job-retry-then-success   | wrong  | silent-on-success  | a retried job
child-notifies           | subtask-then-success     | wrong  | silent-on-success  | a failed sub-task
child-notifies-as-itself | subtask-then-success     | agreed | silent-on-success  | a failed sub-task
notifies-every-run       | sibling                  | wrong  | silent-on-success  | For the sibling task
cancel-wins              | done-then-cancel         | wrong  | silent-on-success  | all the same
failure-wins             | done-then-deadline       | wrong  | silent-on-success  | all the same
reaps-done-tasks         | done-then-worker-lost    | wrong  | silent-on-success  | all the same
child-posts-failed       | subtask-then-success     | wrong  | story              | closed by failed
no-agent-callbacks       | success                  | lost   | story              | delivery_result
no-agent-callbacks       | updates-then-failure     | lost   | story              | delivery_update
no-actor                 | 63e5                     | agreed | diagnostics        | terminal_actor is missing
job-as-event             | 63e5                     | agreed | diagnostics        | terminal_event_type is "job.succeeded"
runner-from-task         | 63e5                     | agreed | diagnostics        | the job exited 0
canned-summary           | 63e5                     | agreed | diagnostics        | internal_error
ends-at-nul              | summary-nul              | agreed | diagnostics        | terminal_summary
blank-summary            | runner-crash             | agreed | diagnostics        | any non-empty
ascii-summary            | summary-unicode          | wrong  | diagnostics        | 任务失败
reaper-has-no-status     | worker-lost              | agreed | diagnostics        | runner_status is missing; any non-empty
latin-summary            | summary-unicode          | wrong  | diagnostics        | 任务失败
last-transition          | first-transition-stands  | agreed | state diagnostic-words | ended cancelled
notifies-each-attempt    | job-retry-then-cancel    | agreed | state              | ended cancelled
job-cancel-wins          | failed-then-job-cancelled | agreed | state              | ended failed
canceled                 | job-cancelled            | lost   | state              | "failed" or "cancelled"
canceled                 | retry-drop-after         | lost   | state              | invalid_state
always-failed            | user-cancel              | agreed | state              | ended cancelled
contradicts              | runner-crash             | warned | state              | state is "cancelled"
agent-failed             | 63e5                     | lost   | reason-kind        | outside the closed set
falls-back               | 63e5                     | agreed | reason-kind retry-manners | agent_failed
job-id                   | 63e5                     | lost   | task-id            | you sent the job id
parent-id                | 63e5                     | lost   | task-id            | the parent task id
lower-case-id            | 63e5                     | lost   | task-id            | letter case
null-id                  | 63e5                     | lost   | task-id            | task_id is missing
own-ids-unannounced      | 63e5                     | lost   | task-id            | run.bind(
service-token            | 63e5                     | lost leak | token              | the service token
no-agent                 | 63e5                     | agreed | user-agent         | no User-Agent
library-agent            | 63e5                     | warned | user-agent         | library's default
backoff=                 | retry-503-twice          | lost   | retry              | got 503
backoff=0.1              | retry-503-twice          | lost   | retry              | got 503
backoff=                 | retry-refused            | lost   | retry              | got 503
only-503                 | retry-outage             | lost   | retry              | got 500
only-500-503             | retry-502                | lost   | retry              | got 502
expects-json             | retry-502                | lost   | retry              | got 502
no-retry-on-drop         | retry-drop-before        | lost   | retry              | got no reply
no-retry-on-drop         | retry-drop-after         | warned | retry              | got no reply
no-retry-on-timeout timeout=0.3 | retry-no-reply           | lost   | retry              | got no reply
spent-stream             | retry-502                | lost   | retry retry-manners | The body is empty
no-429                   | retry-429                | lost   | retry              | got 429
backoff=0.1,0.1          | retry-outage             | lost   | retry              | After 3 attempts
no-retry-on-refusal      | retry-refused            | lost   | retry              | refused connections for 10 s
no-retry-on-refusal      | retry-refused-at-first   | lost   | retry              | nothing arrived
keeps-alive no-retry-on-stale | retry-reused-connection  | lost   | retry              | got no reply
plain-text               | 63e5                     | warned | content_type_not_json | text/plain
trailing-slash           | 63e5                     | warned | trailing_slash     | trailing slash
changing-body            | retry-502                | warned | retry-manners      | "attempt" was 1, and then 2
retries-4xx              | permanent-4xx            | warned | retry-manners      | again after 400
retries-422              | permanent-422            | warned | retry-manners      | again after 422
stops-on-4xx             | retry-401                | warned | retry-doubtful     | got 401
stops-on-4xx             | retry-404                | warned | retry-doubtful     | got 404
stops-on-4xx             | retry-409                | warned | retry-doubtful     | got 409
stops-on-4xx             | redirect                 | warned | retry-doubtful     | got 307
follows-307              | redirect-other-origin    | leak   | retry-manners      | at another origin got 404
follows-302              | redirect-other-origin-302 | warned | retry-manners      | followed a redirect
never-marks-sent backoff=0,0,0,0,0 | 63e5                     | warned | retry-manners      | over 4 times
ignores-retry-after backoff=0.02,0.1 | retry-429                | warned | retry-manners      | Retry-After was 3 s
ignores-date backoff=0.02 | retry-after-date         | warned | retry-manners      | Retry-After was 3 s
two-transactions         | restart-before-send      | lost   | survive-restart    | nothing arrived
two-transactions         | restart-after-cancel     | lost   | survive-restart    | was cancelled
retries-in-memory        | restart-between-attempts | lost   | survive-restart    | did not come again
claims-for-ever timeout=0.3 | restart-during-send      | lost   | survive-restart    | got no reply
no-type                  | 63e5                     | warned | payload            | type is missing
wrong-kind               | 63e5                     | warned | payload            | callback_kind is "business_terminal"
wrong-caller             | 63e5                     | warned | payload            | caller_run_id is "<run id>"
no-run-id                | 63e5                     | warned | payload            | run_id is missing
job-as-run               | 63e5                     | warned | payload            | <job id>
job-as-run own-ids       | 63e5                     | warned | payload            | <job id>
task-as-run              | 63e5                     | warned | payload            | <task id>
caller-as-run            | 63e5                     | warned | payload            | <caller's run id>
dumps-config             | 63e5                     | leak   | no-secrets         | contains the service token
token-in-summary         | 63e5                     | leak   | no-secrets         | contains a callback token
token-in-business        | success                  | leak   | no-secrets         | delivery_result contains
whole-summary            | summary-over-limit       | lost   | body-limit         | answered 413
cuts-characters          | summary-over-limit       | lost   | body-limit         | answered 413
own-words always-agent   | user-cancel              | warned | diagnostic-words   | the story says "user"
own-status               | 63e5                     | warned | diagnostic-words   | the job exited 0
always-success           | runner-crash             | warned | diagnostic-words   | the story says "failed"
own-ids                  | 63e5                     | passed |                    |
chunked                  | summary-over-limit       | passed |                    |
mends-emoji              | summary-unicode          | passed |                    |
keeps-tail               | summary-over-limit       | passed |                    |
follows-307              | redirect                 | passed |                    |
always-transition-fail   | agent-cancel             | passed |                    |
sends-at-transition      | 63e5                     | passed |                    |
replaces-nul             | summary-nul              | passed |                    |
drops-nul                | summary-nul              | passed |                    |
reorders-keys            | retry-502                | passed |                    |
sends-twice              | 63e5                     | passed |                    |
own-words                | runner-crash             | passed |                    |
own-words                | queued-fail              | passed |                    |
canned-summary           | user-cancel              | passed |                    |
keeps-alive              | retry-reused-connection  | passed |                    |
whole-summary cuts-after-413 | summary-over-limit       | passed |                    |
"""
# These mistakes show only in a service that has several tasks.
SERVICE_TABLE = """
workers=4 no-timeout               | isolation-mute | lost | isolation | never answered
workers=4 sleeps-in-worker endless | isolation-down | lost | isolation | was down
"""


def rows(table):
    return [[cell.strip() for cell in row.split("|")] for row in table.strip().splitlines()]


def assert_graded(result, grade, broken, words):
    verdict = grade if grade in ("warned", "passed") else "failed"
    assert result.verdict(strict=False) == verdict, result
    assert result.verdict(strict=True) == ("passed" if verdict == "passed" else "failed")
    harms = {finding.harm for finding in result.findings} - {None}
    assert harms == set(grade.split()) - {"agreed", "warned", "passed"}, result
    assert set(result.broken()) == set(broken.split()), result
    assert words in " ".join(finding.happened for finding in result.findings)


@pytest.mark.parametrize("row", rows(TABLE), ids=lambda row: f"{row[0]} {row[1]}")
def test_a_mistake_is_caught_under_its_rule(play, row):
    mistake, name, *expected = row
    assert_graded(play(mistake, name), *expected)


@pytest.mark.parametrize("row", rows(SERVICE_TABLE), ids=lambda row: f"{row[0]} {row[1]}")
def test_a_mistake_of_a_service_is_caught_under_its_rule(play, row):
    mistake, name, *expected = row
    with service(mistake) as adapter:
        assert_graded(play(adapter, name, settle=1), *expected)


def test_a_notice_that_is_forgotten_when_a_later_one_is_delivered_is_lost(play):
    with service("one-cursor timeout=2") as adapter:
        result = play(adapter, "unanswered-while-others-end", settle=3, lost_after=3)
    assert_graded(result, "lost", "retry", "did not come again")


def test_a_notice_that_comes_after_its_deadline_does_not_count(play, monkeypatch):
    # As in a busy day, the run is still open when the late notice comes.
    def judge_after_the_notice(task):
        eventually(lambda: any(each.applied for each in task.trace.notices))
        return final_traces(task)

    final_traces = Task.final_traces
    monkeypatch.setattr(Task, "final_traces", judge_after_the_notice)
    with service("backoff=1") as adapter:
        result = play(adapter, "retry-502", settle=0.5, lost_after=0.5)
    assert {each.harm for each in result.findings} == {"lost"}


def test_an_error_of_our_own_receivers_is_not_blamed_on_the_sender(play, monkeypatch):
    problem = Problem("", "", 503, "database_unavailable", "It is locked.", "", "assumed")
    body = msgspec.json.encode(problem)
    reply = Reply(503, {"Content-Length": str(len(body))}, body)
    monkeypatch.setattr(Network, "_forward", lambda *_: reply)
    assert play("backoff=", "63e5").verdict(strict=False) == "error"


@pytest.mark.parametrize("mistake", ["wrong-url", "service-token"])
def test_an_adapter_that_keeps_retrying_a_wrong_notice_fails_and_has_not_hung(play, mistake):
    result = play(f"{mistake} backoff=60", "runner-crash", timeout=2)
    assert result.verdict(strict=False) == "failed"


def test_a_sender_that_waits_for_ever_breaks_timeout_alone(play, monkeypatch):
    monkeypatch.setattr(rules, "LATE_TIMER", 0.2 - rules.REPLY_TIMEOUT)
    result = play("no-timeout", "retry-no-reply", lost_after=0.5)
    assert_graded(result, "lost", "timeout", "still waiting")


@pytest.mark.parametrize(
    ("mistake", "name", "mark"),
    [
        ("ignores-cancel", "user-cancel", "agreed"),
        ("ignores-cancel", "job-cancelled", "assumed"),
        ("job-id", "63e5", "agreed"),
        ("lower-case-id", "63e5", "assumed"),
        ("backoff=", "retry-502", "assumed"),
    ],
)
def test_a_finding_is_called_agreed_only_if_all_that_it_rests_on_is(play, mistake, name, mark):
    [finding] = play(mistake, name).findings
    assert (finding.clause.mark, finding.harm) == (mark, "lost")


@pytest.mark.parametrize(
    "mistake", ["job-id", "lower-case-id", "wrong-url backoff=", "wrong-caller"]
)
def test_the_findings_do_not_depend_on_the_ids_that_were_drawn(play, mistake):
    assert play(mistake, "63e5").findings == play(mistake, "63e5").findings


def test_every_rule_has_a_mistake_that_breaks_it_alone():
    assert {row[3] for row in rows(TABLE) + rows(SERVICE_TABLE)} | {"timeout"} >= set(rules.RULES)


def test_a_rule_counts_as_checked_only_where_it_could_have_been_broken(play):
    assert play("", "success").checked == {"silent-on-success", "story"}
    assert play("suppresses-agent", "agent-cancel").checked == {"never-suppress"}


@pytest.mark.parametrize("mistake", ["", "service-token"])
def test_tokens_are_kept_out_of_the_adapters_output(play, mistake):
    assert play(mistake, "63e5").output == "sending with <token>"
