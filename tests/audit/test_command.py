import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress

import junitparser
import pytest

from receivers.client import Client
from tests.helpers import RECEIVERS, ROOT, cli, eventually, free_port, post

TASKS, RUNS = ROOT / "examples/audit/tasks.csv", ROOT / "examples/audit/runs.csv"
EXAMPLES = ["audit", "--tasks", TASKS, "--runs", RUNS]


def outcomes(junit):
    [suite] = junitparser.JUnitXml.fromfile(str(junit))
    return {case.name: [type(each).__name__ for each in case.result] for case in suite}


def test_json_and_junit_report_the_findings_and_what_was_not_checked(tmp_path):
    done = cli(*EXAMPLES, "--json", "--junit", tmp_path / "new/audit.xml")
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (1, "")
    assert [(each["finding"], each["run_id"], each["task_id"]) for each in report["findings"]] == [
        ("left_open", "gwr_01", "63e5"),
        ("left_open", "gwr_02", "7a01"),
        ("result_missing", "gwr_03", "7a02"),
        ("wrongly_failed", "gwr_04", "7a03"),
        ("closed_early", "gwr_05", "7a04"),
        ("unknown_task", "gwr_10", "9f00"),
    ]
    assert report["not_checked"] == ["notice_for_done_task"]
    assert report["rules"]["left_open"]["id"] == "send-on-task-state"
    assert outcomes(tmp_path / "new/audit.xml") == {
        **{name: ["Failure"] for name in report["counts"]},
        "notice_for_done_task": ["Skipped"],
    }


def test_json_lists_every_finding_of_many_read_from_a_pipe():
    runs = "id,task_id,status\n" + "".join(f"r{number},63e5,open\n" for number in range(5000))
    done = cli("audit", "--tasks", TASKS, "--runs", "/dev/stdin", "--json", input=runs)
    assert len({each["run_id"] for each in json.loads(done.stdout)["findings"]}) == 5000


def test_each_notice_closes_its_run_and_the_audit_sends_nothing(own_server, tmp_path):
    client = Client(own_server.url)
    runs = {
        "a": client.create_run("mb", id="a", task_id="63e5"),
        "b": client.create_run("mai", id="b", task_id="任务"),
    }
    tasks, notices = tmp_path / "tasks.csv", tmp_path / "notices.jsonl"
    summary = f'"two\nlines {runs["a"].token}"'
    tasks.write_text(f"task_id,state,summary\n63e5,failed,{summary}\n任务, Cancelled,\n")
    command = ["audit", "--tasks", tasks, "--url", own_server.url, "--notices", notices]
    assert cli(*command).returncode == 1
    assert client.events("a") == client.events("b") == []

    for line in notices.read_bytes().splitlines():
        assert post(runs[json.loads(line)["caller_run_id"]], body=line).json()["effect"] == "closed"
    assert client.get_run("a").diagnostics["terminal_summary"] == "two\nlines <token>"
    assert client.get_run("b").diagnostics["state"] == "cancelled"
    done = cli(*command, "--json")
    assert (done.returncode, json.loads(done.stdout)["findings"]) == (0, [])
    assert notices.read_text() == "" and runs["a"].token not in done.stdout


def test_grace_is_read_as_a_duration():
    ends = {"63e5": time.time() - 2 * 3600, "7a01": time.time() - 4 * 3600}
    rows = "".join(f"{id},failed,{end}\n" for id, end in ends.items())
    done = cli("audit", "--tasks", "/dev/stdin", "--runs", RUNS, "--grace", "1h120m", "--json", input=f"task_id,state,ended_at\n{rows}")  # fmt: skip
    report = json.loads(done.stdout)
    assert (report["tasks_in_grace"], report["counts"]["left_open"]) == (1, 1)


def test_an_id_stays_text_in_the_terminal_and_in_junit(tmp_path):
    (runs := tmp_path / "runs.csv").write_text('id,task_id,status\n"<a>\x1b[2J\n",63e5,open\n')
    done = cli("audit", "--tasks", TASKS, "--runs", runs, "--junit", tmp_path / "audit.xml")
    assert r"<a>\u001b[2J" in done.stdout and "\x1b" not in done.stdout
    assert outcomes(tmp_path / "audit.xml")["left_open"] == ["Failure"]


def test_an_error_leaves_no_earlier_result_behind(tmp_path):
    junit, notices = tmp_path / "audit.xml", tmp_path / "notices.jsonl"
    notices.write_text("an earlier notice")
    url = f"http://127.0.0.1:{free_port()}"
    done = cli("audit", "--tasks", TASKS, "--url", url, "--json", "--junit", junit, "--notices", notices)  # fmt: skip
    assert (done.returncode, done.stdout) == (2, "") and "Connection refused" in done.stderr
    assert outcomes(junit) == {"exports": ["Error"]} and notices.read_text() == ""


def test_a_report_never_overwrites_an_export(tmp_path):
    (runs := tmp_path / "runs.csv").write_bytes(RUNS.read_bytes())
    done = cli("audit", "--tasks", TASKS, "--runs", runs, "--notices", "runs.csv", cwd=tmp_path)
    assert done.returncode == 2 and runs.read_bytes() == RUNS.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (EXAMPLES[:3], "either --runs"),
        ([*EXAMPLES, "--url", "http://127.0.0.1:1"], "either --runs"),
        ([*EXAMPLES, "--grace", "10"], "not a duration"),
        ([*EXAMPLES, "--junit", ROOT], "cannot be written"),
    ],
)
def test_a_mistake_in_the_flags_is_named(arguments, words):
    done = cli(*arguments)
    assert done.returncode == 2 and words in done.stderr


def test_without_duckdb_the_command_says_what_to_install():
    script = "import sys; sys.modules['duckdb'] = None; from receivers.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *EXAMPLES], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install '.[audit]'" in done.stderr


def test_a_terminal_shows_progress_and_a_signal_leaves_no_verdict_and_no_files(tmp_path):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def shows(words):
        with suppress(OSError):
            shown.extend(os.read(screen, 65536))
        return words in shown

    with subprocess.Popen(
        [*RECEIVERS, "audit", "--tasks", TASKS, "--runs", "/dev/stdin"],
        stdin=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TMPDIR": str(tmp_path), "TERM": "xterm"},
    ) as process:
        eventually(lambda: shows(b"Reading the runs"), 60)
        assert list(tmp_path.iterdir())
        process.send_signal(signal.SIGTERM)
        eventually(lambda: shows(b"interrupted"), 60)
        assert process.wait(60) == 2 and not list(tmp_path.iterdir())
    os.close(screen)
    os.close(terminal)
