import hashlib
import io
import json
import os
import tracemalloc

import pytest

from receivers.step import eventlog
from receivers.step.deliverables import Deliverable, Found
from receivers.step.judge import Evidence, judge
from tests.helpers import cli, outside_data
from tests.step.agent_logs import GOOD, INCIDENT, SESSION, SETTLED, START, assistant, failing, log

OUTPUT = "tasks/01_draft/output.md"
THERE, MISSING = Found(OUTPUT, None, 5, "digest"), Found(OUTPUT, "missing")


def judged(events, exit_code=0, found=THERE):
    facts = None if events is None else eventlog.read(io.BytesIO(events))
    judgement = judge(Evidence(exit_code, [found], facts))
    return f"{judgement.verdict} {judgement.code}"


CASES = {
    "clean": (GOOD, 0, THERE, "success delivered"),
    "no log": (None, 0, THERE, "success delivered"),
    "incident": (INCIDENT, 0, MISSING, "transient connection_error"),
    "written, then failed": (INCIDENT, 0, THERE, "transient connection_error"),
    "recovered": (log(START, assistant("error", "401"), START, assistant("stop"), SETTLED), 0, THERE, "success delivered"),
    "cut, then 401": (INCIDENT + failing("401 no"), 0, MISSING, "permanent unauthorized"),
    "401, then killed in a new run": (failing("401") + log(START), -9, MISSING, "transient killed"),
    "401 outranks exit 75": (failing("401"), 75, MISSING, "permanent unauthorized"),
    "unknown error, exit 75": (failing("odd"), 75, MISSING, "transient runner_says_retry"),
    "nothing delivered": (GOOD, 0, MISSING, "permanent no_deliverable"),
    "exit 0 alone": (None, 0, MISSING, "permanent no_deliverable"),
    "clean, exit 1": (GOOD, 1, THERE, "permanent exit_code"),
    "shell's 137": (None, 137, THERE, "transient killed"),
    "timeout(1)": (None, 124, THERE, "transient timeout"),
    "empty prompt": (log(SESSION), 0, THERE, "permanent never_started"),
    "empty log": (b"", 1, MISSING, "permanent never_started"),
    "settled, then started again": (GOOD + log(START), 0, THERE, "transient cut_log"),
    "cut inside the last event": (GOOD[:-5], 0, THERE, "transient cut_log"),
    "out of tokens": (log(START, assistant("length"), SETTLED), 0, THERE, "permanent unfinished"),
    "said nothing": (log(START, SETTLED), 0, THERE, "permanent unfinished"),
    "aborted": (log(START, assistant("stop"), SETTLED | {"aborted": True}), 0, THERE, "permanent aborted"),
    "failed retries": (log(START, assistant("stop"), {"type": "auto_retry_end", "success": False}, SETTLED), 0, THERE, "permanent retries_failed"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_step_rules(case):
    *evidence, expected = CASES[case]
    assert judged(*evidence) == expected


ERRORS = """
transient cut_stream           | terminated: other side closed (UND_ERR_SOCKET)
transient cut_stream           | Anthropic stream ended before message_stop
transient connection_error     | Connection error.: a suffix from a later version
transient connection_error     | connect ECONNREFUSED gateway:443
transient connection_error     | socket hang up
transient provider_timeout     | Request timed out after 400 ms
transient provider_timeout     | context deadline exceeded
transient provider_unavailable | 408
transient provider_unavailable | 429: 请求过于频繁
transient provider_unavailable | 429 Rate limit reached. Add a card at /account/billing
transient provider_unavailable | 503 Dienst nicht verfügbar: unauthorized upstream
transient provider_unavailable | HTTP 529
transient provider_unavailable | Mistral API error (502): échec
transient provider_unavailable | {"error": {"code": 500, "message": "内部错误"}}
transient provider_unavailable | {"type": "overloaded_error"}
transient provider_unavailable | Throttling: Too many tokens, please wait
transient provider_unavailable | 429 Over the rate limit. See https://example.com/quotaincrease
transient provider_unavailable | 429 Resource has been exhausted (e.g. check quota).
transient provider_unavailable | 503服务暂时不可用
transient provider_unavailable | 请求失败 (503): 服务繁忙
transient provider_unavailable | 错误码：503，服务繁忙
transient provider_unavailable | Erreur 429 : trop de requêtes
transient provider_unavailable | Provider returned error
transient provider_unavailable | The server had an error while processing your request
transient provider_unavailable | Something broke. You can retry your request
transient provider_unavailable | ResourceExhausted: too much at once
transient connection_error     | Client network socket disconnected before TLS was established
transient connection_error     | http2 request did not get a response
transient connection_error     | Connection to port 443: refused
permanent unauthorized         | Fehler 401: nicht angemeldet
permanent unknown_error        | max_tokens must be at most 500
permanent quota                | 429 Budget has been exceeded!
permanent context_overflow     | 429 Request too large for this model
permanent quota                | 429: {"code": "insufficient_quota"}
permanent quota                | 429 余额不足
permanent quota                | 400 Your credit balance is too low
permanent context_overflow     | 500: This model's maximum context length is 8192 tokens
permanent context_overflow     | prompt is too long: 213462 tokens
permanent unauthorized         | 401: connection error, try again
permanent unauthorized         | No API key found for the provider
permanent provider_refused     | 400: timeout must be under 503
permanent provider_refused     | 404 no such model
permanent governance_block     | Stream closed: blocked by governance
permanent unknown_error        | Your account was terminated
permanent unknown_error        | 5000 things went wrong
"""


@pytest.mark.parametrize("row", ERRORS.strip().splitlines())
def test_a_provider_error_is_classified_by_its_kind(row):
    expected, message = row.split("|")
    assert judged(failing(message.strip())) == " ".join(expected.split())


@pytest.mark.parametrize(
    "dress",
    [
        lambda events: b"Outcome: SUCCESS\n\n" + events + b'Outcome: FAILED "agent_start"\n',
        lambda events: b"\xef\xbb\xbf" + events.replace(b"\n", b"\r\n"),
        lambda events: events.rstrip(),
        lambda events: events + b'{"type": "message_end", "message": {"role": "assis',
        lambda events: events + b"\xff\xfe\0\n" + b'["agent_start"]\n' + b'"agent_start"' + b"[" * 9999,
        lambda events: events + log({"type": "new", "inner": START}, {"type": "message_end", "message": 1}),
        lambda events: events + log({"type": "message_end", "message": {"role": "toolResult", "stopReason": "stop"}}),
    ],
    ids=["header", "windows", "no last newline", "cut line", "rubbish", "odd events", "tool result"],
)  # fmt: skip
def test_what_surrounds_the_events_does_not_mislead(dress):
    assert judged(dress(GOOD)) == "success delivered"
    assert judged(dress(INCIDENT)) == "transient connection_error"


def test_a_messages_own_words_do_not_mislead():
    text = f"Connection error.\u2028{json.dumps(START)}\u2029\x85 terminated"
    assert judged(log(START, assistant("stop", text=text), SETTLED)) == "success delivered"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [(["stop"], ("stop", None)), (["error", "terminated"], ("error", "terminated"))],
)
def test_a_huge_log_with_a_huge_line_is_read_in_constant_memory(tmp_path, ending, expected):
    filler = log({"type": "message_update", "delta": "x" * 1000}) * 30_000
    giant = assistant(*ending, text='"stopReason": "length", ' * 2_000_000)
    (tmp_path / "log").write_bytes(log(START) + filler + log(giant, SETTLED))
    tracemalloc.start()
    with (tmp_path / "log").open("rb") as file:
        facts = eventlog.read(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (facts.stop_reason, facts.error_message, facts.line, facts.settled) == (
        *expected,
        30_002,
        True,
    )
    assert peak < 25_000_000


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "work/tasks/01_draft").mkdir(parents=True)
    (tmp_path / "work" / OUTPUT).write_text("draft")
    (tmp_path / "outside.md").write_text("not the step's")
    (tmp_path / "link").symlink_to("work")
    return tmp_path / "work"


@pytest.mark.parametrize("root", ["", "tasks/01_draft", "../link"])
@pytest.mark.parametrize(
    "spelling",
    [
        OUTPUT,
        f"./{OUTPUT}",
        "{workspace}/" + OUTPUT,
        "{workspace}/../link/tasks/01_draft/" + OUTPUT,
    ],
)
def test_every_spelling_names_one_file(workspace, root, spelling):
    found = Deliverable(workspace / root, spelling.format(workspace=workspace)).inspect()
    assert (found.problem, found.sha256) == (None, hashlib.sha256(b"draft").hexdigest())


def test_a_real_folder_inside_its_namesake_is_no_repeat(workspace):
    (workspace / "app/app").mkdir(parents=True)
    (workspace / "app/main.py").write_text("another file")
    assert Deliverable(workspace, "app/app/main.py").inspect() == Found(
        "app/app/main.py", "missing"
    )


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("../outside.md", "outside the workspace"),
        ("..", "outside the workspace"),
        ("/etc/passwd", "outside the workspace"),
        ("file-link", "outside the workspace"),
        ("folder-link/outside.md", "outside the workspace"),
        ("tasks", "not a regular file"),
        ("", "not a regular file"),
        ("fifo", "not a regular file"),
        ("empty", "empty"),
        ("empty/below", "missing"),
        ("loop", "unreadable"),
        ("x" * 5000, "unreadable"),
    ],
    ids=lambda value: value[:25],
)
def test_what_is_no_deliverable(workspace, path, problem):
    (workspace / "file-link").symlink_to("../outside.md")
    (workspace / "folder-link").symlink_to("..")
    (workspace / "loop").symlink_to("loop")
    (workspace / "empty").touch()
    os.mkfifo(workspace / "fifo")
    found = Deliverable(workspace, path).inspect()
    assert found.problem.startswith(problem) and found.sha256 is None


@pytest.mark.parametrize(
    ("events", "more", "code", "words"),
    [
        (GOOD, [], 0, f"5 bytes, SHA-256 {hashlib.sha256(b'draft').hexdigest()}"),
        (INCIDENT, [], 75, 'Transient failure: the connection to the provider failed (log line 12: "Connection error.").'),
        (GOOD, ["second.md"], 1, '"second.md" is missing'),
        (GOOD, ["--deliverable", "../outside.md"], 1, "outside the workspace"),
        (GOOD, ["--log", "no-such-log"], 2, "no-such-log"),
    ],
    ids=["success", "transient", "permanent", "escape", "usage"],
)  # fmt: skip
def test_the_command_says_why_and_exits_by_the_verdict(workspace, events, more, code, words):
    arguments = ("--log", "-", "--exit-code", 0, "--workspace", workspace, "--deliverable", OUTPUT)
    done = cli("judge", *arguments, *more, input=events.decode())
    assert done.returncode == code and words in done.stdout + done.stderr


@pytest.mark.parametrize("folder", outside_data("agent-logs", "*"))
def test_real_logs_get_their_verdicts(workspace, folder):
    case = json.loads((folder / "case.json").read_text())
    (workspace / OUTPUT).unlink()
    if case["deliverable"] is not None:
        (workspace / OUTPUT).write_text(case["deliverable"])
    done = cli(
        *("judge", "--log", folder / "events.jsonl", "--exit-code", case["exit_code"]),
        *("--workspace", workspace, "--deliverable", OUTPUT, "--json"),
    )
    assert json.loads(done.stdout)["verdict"] == case["verdict"]
