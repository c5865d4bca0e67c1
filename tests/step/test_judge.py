import hashlib
import json
import os
import subprocess
import sys

import pytest

from receivers.step.deliverables import Deliverable, identities
from tests.helpers import outside_data
from tests.step.agent_logs import (
    GOOD,
    INCIDENT,
    MISSING,
    OUTPUT,
    SESSION,
    SETTLED,
    START,
    THERE,
    assistant,
    calling,
    failing,
    judged,
    log,
    reply,
    tool_end,
)
from tests.step.steps import forked

END, WILL_RETRY = {"type": "agent_end", "messages": []}, {"type": "agent_end", "willRetry": True}
ANSWERED = log(START, assistant("stop"), END, SETTLED)
OVERFLOW = log(START, assistant("error", "400 context window exceeded"), END, {"type": "compaction_start", "reason": "overflow"})  # fmt: skip


def retry(attempt):
    return {"type": "auto_retry_start", "attempt": attempt, "maxAttempts": 3}


def gave_up(attempt):
    return {"type": "auto_retry_end", "success": False, "attempt": attempt}


def not_summarised(error):
    error = f"Context overflow recovery failed: Summarization failed: {error}"
    return log({"type": "compaction_end", "willRetry": False, "errorMessage": error}, SETTLED)


CASES = {
    "clean": (GOOD, 0, THERE, "success delivered"),
    "no log": (None, 0, THERE, "success delivered"),
    "incident": (INCIDENT, 0, MISSING, "transient provider_error"),
    "written, then failed": (INCIDENT, 0, THERE, "transient provider_error"),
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
    "stopReason aborted": (log(START, assistant("aborted", "Request was aborted"), SETTLED), 0, THERE, "permanent aborted"),
    "stopReason aborted, not settled": (log(START, assistant("aborted", "terminated")), 0, THERE, "permanent aborted"),
    "killed before the start": (log(SESSION), -9, MISSING, "transient killed"),
    "killed before any output": (b"", 137, MISSING, "transient killed"),
    "a second invocation never started": (GOOD + log(SESSION), 0, THERE, "permanent never_started"),
    "old agent": (log(START, assistant("stop"), END), 0, THERE, "success delivered"),
    "old agent, nothing delivered": (log(START, assistant("stop"), END), 0, MISSING, "permanent no_deliverable"),
    "old agent, killed": (log(START, assistant("stop"), END), -9, THERE, "transient killed"),
    "old agent, error": (log(START, assistant("error", "terminated"), END), 0, THERE, "transient provider_error"),
    "old agent, ended after a tool call": (log(START, calling(1), END), 0, THERE, "permanent unfinished"),
    "no agent_end": (log(START, assistant("stop")), 0, THERE, "transient cut_log"),
    "cut inside agent_end": (log(START, assistant("stop"), END)[:-3], 0, THERE, "transient cut_log"),
    "about to retry": (log(START, assistant("stop"), WILL_RETRY), 0, THERE, "transient cut_log"),
    "a new agent must settle": (GOOD + log(START, assistant("stop"), END), 0, THERE, "transient cut_log"),
    "a turn without a message": (log(START, assistant("stop"), {"type": "turn_start"}, SETTLED), 0, THERE, "permanent unfinished"),
    "a tool ended it": (log(START, calling(2), tool_end(), tool_end(), SETTLED), 0, THERE, "success delivered"),
    "a tool ended an old agent": (log(START, calling(1), tool_end(), END), 0, THERE, "success delivered"),
    "a tool ended it, cut": (log(START, calling(1), tool_end()), 0, THERE, "transient cut_log"),
    "one tool of two ended it": (log(START, calling(2), tool_end(), tool_end(terminate=False), SETTLED), 0, THERE, "permanent unfinished"),
    "a blocked tool ended it": (log(START, calling(1), tool_end(is_error=True), SETTLED), 0, THERE, "permanent unfinished"),
    "a tool ended an earlier turn": (log(START, calling(1), tool_end(), calling(1), SETTLED), 0, THERE, "permanent unfinished"),
    "unknown error": (failing("odd"), 0, THERE, "transient provider_error"),
    "an error with no text": (failing(None), 0, THERE, "transient provider_error"),
    "an error, and then aborted": (log(START, assistant("error", "odd"), retry(1), SETTLED | {"aborted": True}), 0, THERE, "permanent aborted"),
    "empty reply": (log(START, calling(1), reply(), END, SETTLED), 0, THERE, "transient empty_reply"),
    "empty reply, no file": (log(START, reply(), SETTLED), 0, MISSING, "transient empty_reply"),
    "blank reply": (log(START, assistant("stop", text=" \n"), SETTLED), 0, THERE, "transient empty_reply"),
    "a reply that only thinks": (log(START, reply({"type": "thinking", "thinking": "Next I"}), SETTLED), 0, THERE, "transient empty_reply"),
    "a reply that thinks and speaks": (log(START, reply({"type": "thinking"}, {"type": "text", "text": ""}, {"type": "text", "text": "ok"}), SETTLED), 0, THERE, "success delivered"),
    "an earlier reply was empty": (log(START, reply(), {"type": "turn_start"}, assistant("stop"), SETTLED), 0, THERE, "success delivered"),
    "two good prompts": (GOOD + ANSWERED, 0, THERE, "success delivered"),
    "the first prompt failed": (failing("401") + ANSWERED, 0, THERE, "permanent prompt_failed"),
    "the second of four prompts failed": (GOOD + log(START, assistant("error", "odd"), SETTLED) + ANSWERED * 2, 0, THERE, "permanent prompt_failed"),
    "the first prompt ran out of tokens": (log(START, assistant("length"), SETTLED) + ANSWERED, 0, THERE, "permanent prompt_failed"),
    "the first prompt was aborted": (log(START, assistant("stop"), SETTLED | {"aborted": True}) + ANSWERED, 0, THERE, "permanent prompt_failed"),
    "the first prompt got an empty reply": (log(START, reply(), SETTLED) + ANSWERED, 0, THERE, "permanent prompt_failed"),
    "a tool ended the first prompt": (log(START, calling(1), tool_end(), SETTLED) + ANSWERED, 0, THERE, "success delivered"),
    "an outage failed both prompts": (INCIDENT + log(START, assistant("error", "odd"), SETTLED), 0, THERE, "transient provider_error"),
    "old agent, the first prompt failed": (log(START, assistant("error", "401"), END, START, assistant("stop"), END), 0, THERE, "permanent prompt_failed"),
    "old agent, a retry is no prompt": (log(START, assistant("error", "odd"), END, retry(1), START, assistant("stop"), END), 0, THERE, "success delivered"),
    "a summary is no prompt": (OVERFLOW + log({"type": "compaction_end", "willRetry": True}) + ANSWERED, 0, THERE, "success delivered"),
    "a new invocation mends a failed prompt": (failing("401") + ANSWERED + GOOD, 0, THERE, "success delivered"),
    "a header without a version": (failing("401") + log({"type": "session"}) + ANSWERED, 0, THERE, "success delivered"),
    "another program's session": (GOOD + log({"type": "session", "user": "ci"}), 0, THERE, "success delivered"),
    "blank log": (b"\xef\xbb\xbf\r\n", 0, THERE, "permanent never_started"),
    "not a log": (b"starting\n", 0, THERE, "permanent unreadable_log"),
    "not a log, as it timed out early": (b"starting\n", 124, THERE, "transient timeout"),
    "a retry does not excuse used-up credit": (log(START, assistant("error", "429 余额不足"), retry(3), START, assistant("error", "429 余额不足"), gave_up(3), SETTLED), 0, THERE, "permanent quota"),
    "overflow, summary cut": (OVERFLOW + not_summarised("terminated"), 0, MISSING, "transient provider_error"),
    "overflow, summary refused": (OVERFLOW + not_summarised("400 no"), 0, MISSING, "permanent context_overflow"),
    "overflow, killed while summarising": (OVERFLOW, -9, MISSING, "transient killed"),
    "overflow, log cut while summarising": (OVERFLOW, 0, MISSING, "transient cut_log"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_step_rules(case):
    *evidence, expected = CASES[case]
    assert judged(*evidence) == expected


@pytest.mark.parametrize(
    ("exit_code", "expected"),
    [
        (-1, "transient killed"),
        (128, "permanent exit_code"),
        (129, "transient killed"),
        (159, "transient killed"),
        (160, "permanent exit_code"),
        (255, "permanent exit_code"),
    ],
)
def test_which_exit_codes_stand_for_a_signal(exit_code, expected):
    assert judged(None, exit_code) == judged(GOOD, exit_code) == expected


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


@pytest.mark.parametrize(
    ("root", "path"),
    [("shop", "shop/README.md"), ("", "shop/shop/README.md"), ("shop", "{shop}/shop/README.md")],
)
def test_a_single_repeated_name_is_taken_as_written(workspace, root, path):
    (shop := workspace / "shop").mkdir()
    (shop / "README.md").write_text("the project's own")
    deliverable = Deliverable(workspace / root, path.format(shop=shop))
    assert deliverable.inspect().problem == "missing"
    assert deliverable.places == [shop / "shop/README.md"]  # only these are ever set aside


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
        ("blank", "only white space"),
        ("blank-utf-16", "only white space"),
        ("nuls", "only white space or NULs"),
        ("input-link", "the step's own input"),
        ("input-hard-link", "the step's own input"),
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
    (workspace / "blank").write_text("\ufeff \t\r\n\xa0\u3000\u200b" * 20_000)
    (workspace / "blank-utf-16").write_text(" \r\n", "utf-16")
    (workspace / "nuls").write_bytes(bytes(100_000) + b"\n")
    (workspace / "input-link").symlink_to(OUTPUT)
    (workspace / "input-hard-link").hardlink_to(workspace / OUTPUT)
    found = Deliverable(workspace, path).inspect(identities([workspace / OUTPUT]))
    assert found.problem.startswith(problem) and found.sha256 is None


@pytest.mark.parametrize(
    ("events", "more", "code", "words"),
    [
        (GOOD, [], 0, f"5 bytes, SHA-256 {hashlib.sha256(b'draft').hexdigest()}"),
        (INCIDENT, [], 75, 'Transient failure: the provider failed (log line 12: "Connection error.").'),
        (INCIDENT, ["--json"], 75, '"verdict": "transient"'),
        (GOOD, ["second.md"], 1, '"second.md" is missing'),
        (GOOD, ["--deliverable", "../outside.md"], 1, "outside the workspace"),
        (GOOD, ["--require", OUTPUT], 1, "is the step's own input"),
        (GOOD, ["--log", "-"], 2, "--log takes one value"),
        (log({"type": "result", "status": "success"}), [], 2, "no event that we can read"),
    ],
    ids=["success", "transient", "json", "permanent", "escape", "input", "two logs", "another agent"],
)  # fmt: skip
def test_the_command_says_why_and_exits_by_the_verdict(workspace, events, more, code, words):
    arguments = ("--log", "-", "--exit-code", 0, "--workspace", workspace, "--deliverable", OUTPUT)
    (workspace / "log").write_bytes(events)
    with (workspace / "log").open() as stdin:
        done = forked(["judge", *arguments, *more], stdin=stdin)
    assert done.returncode == code and words in done.stdout + done.stderr


@pytest.mark.parametrize(
    "folder", outside_data("agent-logs", "*") + outside_data("more-agent-logs", "*")
)
def test_real_logs_get_their_verdicts(workspace, folder):
    case = json.loads((folder / "case.json").read_text())
    (workspace / OUTPUT).unlink()
    if case["deliverable"] is not None:
        (workspace / OUTPUT).write_text(case["deliverable"])
    events, found = (folder / "events.jsonl").read_bytes(), Deliverable(workspace, OUTPUT).inspect()
    assert judged(events, case["exit_code"], found).split()[0] == case["verdict"]


@pytest.mark.parametrize("content", [b" " * 100_000 + b"x", b"\0\1", b"\xff\n", b"draft"])
def test_any_other_content_counts_even_through_a_link(workspace, content):
    (workspace / "made").write_bytes(content)
    (workspace / "out").symlink_to("made")
    assert Deliverable(workspace, "out").inspect(identities([workspace / OUTPUT])).problem is None


@pytest.mark.parametrize(
    "path", outside_data("field-inputs", "log-*") + outside_data("more-field-inputs", "c*.jsonl")
)
def test_logs_from_the_field_get_their_verdicts(path):
    expected = {
        "log-empty-last-reply": "transient empty_reply",
        "log-no-resources": "transient provider_error",
        "log-first-prompt-failed": "permanent prompt_failed",
        "log-another-agent": "success delivered",
        "claude-code-overloaded": "transient provider_error",
        "codex-turn-failed": "transient provider_error",
    }
    assert judged(path.read_bytes()) == expected[path.stem]


def test_judge_imports_no_heavy_library(workspace):
    arguments = ["judge", "--exit-code", "0", "--workspace", workspace, "--deliverable", OUTPUT]
    command = [sys.executable, "-X", "importtime", "-m", "receivers", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "receivers.step.judge" in imports
    assert [name for name in ("aiohttp", "sqlalchemy", "urllib3") if name in imports] == []
