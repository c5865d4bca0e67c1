"""The logs of Claude Code and Codex. They follow the types that those projects publish."""

import io
import json
import re

import pytest

from receivers.step import eventlog, loglines
from tests.step.agent_logs import GOOD, INCIDENT, judged, log

SUCCESS, CUT, OUTAGE = "success delivered", "transient cut_log", "transient provider_error"


def result(text="Done.", **fields):
    # Recent versions print `type` near the end.
    usual = {"is_error": False, "session_id": "s", "total_cost_usd": 0.1, "subtype": "success"}
    return usual | {"permission_denials": [{"a": 1}, {"b": 2}], "result": text, "type": "result"} | fields  # fmt: skip


def said(text="Next I write it.", **fields):
    message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
    return {"type": "assistant", "message": message, "parent_tool_use_id": None, "session_id": "s"} | fields  # fmt: skip


def turn_failed(message):
    return {"type": "turn.failed", "error": {"message": message}}


INIT = {"type": "system", "subtype": "init", "session_id": "s"}
OVERLOADED = result("API Error: 529 Overloaded", is_error=True)
NOTIFIED = result("", origin={"kind": "task-notification"})
THREAD, TURN = {"type": "thread.started", "thread_id": "t"}, {"type": "turn.started"}
COMPLETED = {"type": "turn.completed", "usage": {"input_tokens": 1}}
RECONNECTING = {"type": "error", "message": "Reconnecting... 1/5 (unexpected status 401)"}

CASES = {
    "claude": ([INIT, said(), result()], SUCCESS),
    "claude, only the result": ([result()], SUCCESS),
    "claude, only an error": ([OVERLOADED], OUTAGE),
    "claude, overloaded": ([INIT, said(), OVERLOADED], OUTAGE),
    "claude, no result": ([INIT, said()], CUT),
    "claude, only a hook ran": ([{"type": "system", "subtype": "hook_started", "session_id": "s"}], CUT),
    "claude, a second prompt is cut": ([INIT, result(), said()], CUT),
    "claude, a notice follows": ([INIT, result(), {"type": "system", "subtype": "status"}], SUCCESS),
    "claude, no credit": ([result("Credit balance is too low", is_error=True, api_error_status=400)], "permanent quota"),
    "claude, only the status tells": ([result("No.", is_error=True, api_error_status=403)], "permanent unauthorized"),
    "claude, a 5xx with loose words": ([result("Blocked by policy", is_error=True, api_error_status=503)], OUTAGE),
    "claude, errors": ([result(None, subtype="error_during_execution", errors=["401 no"])], "permanent unauthorized"),
    "claude, only the message is marked": ([INIT, said(error="server_error"), result("API Error")], OUTAGE),
    "claude, it recovered": ([INIT, said(error="max_output_tokens"), said(), result()], SUCCESS),
    "claude, its words are no error": ([INIT, result("API Error: 401 is handled now.")], SUCCESS),
    "claude, out of turns": ([INIT, result(subtype="error_max_turns")], "permanent unfinished"),
    "claude, out of budget": ([result(subtype="error_max_budget_usd", is_error=True)], "permanent unfinished"),
    "claude, a hook stopped it": ([result(terminal_reason="hook_stopped")], "permanent unfinished"),
    "claude, it refused": ([result(stop_reason="refusal")], "permanent unfinished"),
    "claude, interrupted": ([result(is_error=True, terminal_reason="aborted_tools")], "permanent aborted"),
    "claude, empty reply": ([INIT, result("")], "transient empty_reply"),
    "claude, structured output": ([result("", structured_output={}, stop_reason="tool_use")], SUCCESS),
    "claude, a sub-agent failed": ([INIT, said(error="rate_limit", parent_tool_use_id="t"), result()], SUCCESS),
    "claude, only a sub-agent finished": ([INIT, result(parent_tool_use_id="t")], CUT),
    "claude, a sub-agent goes on": ([INIT, result(), said(parent_tool_use_id="t")], SUCCESS),
    "claude, a tool printed a result": ([INIT, {"type": "user", "tool_use_result": [result()]}], CUT),
    "claude, notified after success": ([INIT, result(), INIT, NOTIFIED], SUCCESS),
    "claude, notified after an error": ([INIT, OVERLOADED, INIT, NOTIFIED], OUTAGE),
    "claude, a background task does not undo an error": ([OVERLOADED, NOTIFIED | {"result": "Noted."}], OUTAGE),
    "claude, it answers after a background task": ([result(""), NOTIFIED | {"result": "Done.", "result_index": 1}], SUCCESS),
    "claude, only notified": ([INIT, NOTIFIED], CUT),
    "claude, a new invocation with only the result": ([OVERLOADED, result()], SUCCESS),
    "claude, a new invocation": ([INIT, OVERLOADED, INIT, result(result_index=0)], SUCCESS),
    "claude, the first prompt failed": ([INIT, OVERLOADED, INIT, result(result_index=1)], "permanent prompt_failed"),
    "codex": ([THREAD, TURN, COMPLETED], SUCCESS),
    "codex, disconnected": ([THREAD, TURN, turn_failed("stream disconnected")], OUTAGE),
    "codex, unauthorized": ([THREAD, TURN, turn_failed("unexpected status 401")], "permanent unauthorized"),
    "codex, no final event": ([THREAD, TURN], CUT),
    "codex, only items": ([{"type": "item.completed", "item": {}}] * 2, CUT),
    "codex, no turn": ([THREAD], CUT),
    "codex, it reconnected": ([THREAD, TURN, RECONNECTING, COMPLETED], SUCCESS),
    "codex, cut while it reconnects": ([THREAD, TURN, RECONNECTING], CUT),
    "codex, an item failed": ([THREAD, TURN, {"type": "item.completed", "item": {"type": "error"}}, COMPLETED], SUCCESS),
    "codex, a second turn is cut": ([THREAD, TURN, COMPLETED, TURN], CUT),
    "codex, a new invocation": ([THREAD, TURN, turn_failed("odd"), THREAD, TURN, COMPLETED], SUCCESS),
    "two agents": ([INIT, result(), THREAD, TURN, COMPLETED], SUCCESS),
    "the first of two agents failed": ([INIT, OVERLOADED, THREAD, TURN, COMPLETED], OUTAGE),
}  # fmt: skip
FORMS = {
    "lines": lambda events: log(*events),
    "timestamps": lambda events: log(*(f"08:00:0{n}Z {json.dumps(each)}" for n, each in enumerate(events))),
    "array": lambda events: json.dumps(events, separators=(",", ":")).encode(),
    "pretty": lambda events: log("Starting {", "{", *(json.dumps(each, indent=2) for each in events)),
    "pretty array, as Windows saves it": lambda events: json.dumps(events, indent=4).replace("\n", "\r\n").encode("utf-8-sig"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_final_event_decides_in_every_form(case):
    events, expected = CASES[case]
    for form, write in FORMS.items():
        assert judged(write(events)) == expected, form
        if expected != SUCCESS:  # run-step must notice this log by itself
            assert eventlog.read_if_log(io.BytesIO(write(events))), form


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("events", [[INIT, result()], [THREAD, COMPLETED]], ids=["claude", "codex"])
def test_a_log_that_is_cut_anywhere_is_no_success(events, form):
    whole = FORMS[form](events)
    assert SUCCESS not in {judged(whole[:end]) for end in range(whole.rindex(b"}"))}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("events", [[result()], [INIT, result()], [THREAD, COMPLETED]])
def test_cut_output_is_known_for_a_log_once_it_shows_the_agent(events, form):
    whole = FORMS[form](events)
    shown = re.search(rb'total_cost_usd":|"init|thread\.started', whole).end()
    for end in range(shown, whole.rindex(b"}")):
        facts = eventlog.read_if_log(io.BytesIO(whole[:end]))
        assert facts and facts.started and not facts.finished, whole[:end]


@pytest.mark.parametrize("prefix", ["2026-09-13T08:00:00.1Z ", "app-1  | ", "[INFO] ", "  "])
def test_a_cut_event_may_follow_a_prefix(prefix):
    output = prefix + '{"type":"result","subtype":"success","result":"Half of'
    assert eventlog.read_if_log(io.BytesIO(output.encode())).started


@pytest.mark.parametrize("form", ["array", "pretty array, as Windows saves it"])
def test_an_array_of_any_length_is_read(form):
    long = [INIT, *[said("x" * 100_000)] * (loglines.MAX_LINE // 100_000 + 15)]
    assert judged(FORMS[form]([*long, result("y" * 300_000)])) == SUCCESS
    assert judged(FORMS[form]([*long, OVERLOADED])) == OUTAGE
    assert judged(FORMS[form]([*long, result()])[:-30]) == CUT


def test_a_line_that_quotes_a_good_ending_does_not_make_one():
    quoted = [f"[runner] expected {json.dumps(each)}" for each in (TURN, COMPLETED, result())]
    assert judged(log(THREAD, TURN, *quoted)) == CUT
    assert judged(log(THREAD, turn_failed("odd"), *quoted)) == OUTAGE
    assert judged(INCIDENT + log(*quoted)) == OUTAGE
    assert judged(GOOD + log(quoted[0])) == SUCCESS


@pytest.mark.parametrize(
    "output",
    [
        log({"type": "result", "passed": 3}, {"type": "system", "os": "linux"}),
        log({"type": "assistant", "name": "Ann"}, {"type": "error", "message": "no"}),
        log('expected {"type": "result", "subtype": "success", ...'),
        log({"step": 1, "total_cost_usd": 1}, {"step": 2, "total_cost_usd": 2}),
        json.dumps({"type": "report", "runs": [OVERLOADED, OVERLOADED]}, indent=2).encode(),
    ],
)
def test_another_programs_json_is_no_log(output):
    assert eventlog.read_if_log(io.BytesIO(output)) is None


@pytest.mark.parametrize("events", [[INIT, OVERLOADED], [THREAD, turn_failed("odd")]])
def test_events_inside_other_json_get_no_verdict(events):
    wrapped = log(*({"log": json.dumps(each)} for each in events))
    assert "cannot be read" in eventlog.read_if_log(io.BytesIO(wrapped)).unreadable


@pytest.mark.parametrize("event", [result("401 my-secret-0123456789", is_error=True), turn_failed("401 my-secret-0123456789")])  # fmt: skip
def test_the_token_in_an_error_is_masked(event):
    facts = eventlog.read(io.BytesIO(log(event)), "my-secret-0123456789")
    assert facts.error_message == "401 <token>"
