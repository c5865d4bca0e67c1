import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import junitparser
import pytest
from prometheus_client.parser import text_string_to_metric_families

from receivers.client import Client
from tests.audit.conftest import in_process
from tests.helpers import RECEIVERS, ROOT, cli, eventually, free_port, post

TASKS, RUNS = ROOT / "examples/audit/tasks.csv", ROOT / "examples/audit/runs.csv"
EXAMPLES = ["audit", "--tasks", TASKS, "--runs", RUNS]
DATA = os.environ.get("RECEIVERS_TEST_DATA")


def outcomes(junit):
    [suite] = junitparser.JUnitXml.fromfile(str(junit))
    return {case.name: [type(each).__name__ for each in case.result] for case in suite}


def test_json_and_junit_report_the_findings_and_what_was_not_checked(tmp_path):
    done = in_process(*EXAMPLES, "--json", "--junit", tmp_path / "new/audit.xml")
    report = json.loads(done.stdout)
    assert (done.exit_code, done.stderr) == (1, "")
    assert [(each["finding"], each["run_id"], each["task_id"]) for each in report["findings"]] == [
        ("left_open", "gwr_01", "63e5"),
        ("left_open", "gwr_02", "7a01"),
        ("result_missing", "gwr_03", "7a02"),
        ("wrongly_failed", "gwr_04", "7a03"),
        ("closed_early", "gwr_05", "7a04"),
        ("unknown_task", "gwr_10", "9f00"),
    ]
    assert report["not_checked"] == ["stuck", "notice_for_done_task"]
    assert report["rules"]["left_open"]["id"] == "send-on-task-state"
    assert outcomes(tmp_path / "new/audit.xml") == {
        **{name: ["Failure"] for name in report["counts"]},
        "stuck": ["Skipped"],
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
    cells = '"two\nlines {0}",{0}'.format(runs["a"].token)
    tasks.write_text(
        f"task_id,state,summary,callback_token\n63e5,failed,{cells}\n任务, Cancelled,,"
    )
    command = ["audit", "--tasks", tasks, "--url", own_server.url, "--notices", notices]
    assert in_process(*command).exit_code == 1
    assert client.events("a") == client.events("b") == []

    for line in notices.read_bytes().splitlines():
        assert post(runs[json.loads(line)["caller_run_id"]], body=line).json()["effect"] == "closed"
    assert client.get_run("a").diagnostics["terminal_summary"] == "two\nlines <token>"
    assert client.get_run("b").diagnostics["state"] == "cancelled"
    done = in_process(*command, "--json")
    assert (done.exit_code, json.loads(done.stdout)["findings"]) == (0, [])
    assert notices.read_text() == "" and runs["a"].token not in done.stdout


def test_grace_is_read_as_a_duration(tmp_path):
    ends = {"63e5": time.time() - 2 * 3600, "7a01": time.time() - 4 * 3600}
    rows = "".join(f"{id},failed,{end}\n" for id, end in ends.items())
    (tasks := tmp_path / "tasks.csv").write_text(f"task_id,state,ended_at\n{rows}")
    done = in_process("audit", "--tasks", tasks, "--runs", RUNS, "--grace", "1h120m", "--json")
    report = json.loads(done.stdout)
    assert (report["tasks_in_grace"], report["counts"]["left_open"]) == (1, 1)


def test_an_id_stays_text_in_the_terminal_and_in_junit(tmp_path):
    (runs := tmp_path / "runs.csv").write_text('id,task_id,status\n"<a>\x1b[2J\n",63e5,open\n')
    done = in_process("audit", "--tasks", TASKS, "--runs", runs, "--junit", tmp_path / "audit.xml")
    assert r"<a>\u001b[2J" in done.stdout and "\x1b" not in done.stdout
    assert outcomes(tmp_path / "audit.xml")["left_open"] == ["Failure"]


def test_an_error_leaves_no_earlier_result_behind(tmp_path):
    junit, notices = tmp_path / "audit.xml", tmp_path / "notices.jsonl"
    notices.write_text("an earlier notice")
    url = f"http://127.0.0.1:{free_port()}"
    done = in_process("audit", "--tasks", TASKS, "--url", url, "--json", "--junit", junit, "--notices", notices)  # fmt: skip
    assert (done.exit_code, done.stdout) == (2, "") and "Connection refused" in done.stderr
    assert outcomes(junit) == {"exports": ["Error"]} and notices.read_text() == ""


@pytest.mark.parametrize(
    "arguments",
    [
        ["--runs", "kept", "--notices", "link"],
        ["--runs", "sqlite:///kept", "--runs-query", "select 1", "--prometheus", "link"],
        ["--enqueue", "sqlite:///kept", "--junit", "link"],
        ["--known", "link", "--prometheus", "kept"],
        ["--config", "kept", "--junit", "kept"],
    ],
)
def test_a_report_never_overwrites_an_input(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept").write_text("# kept")
    (tmp_path / "link").symlink_to("kept")
    done = in_process(*EXAMPLES, *arguments)
    assert (done.exit_code, (tmp_path / "kept").read_text()) == (2, "# kept")
    assert "would overwrite" in done.stderr


def test_known_runs_and_metrics_and_a_failed_audit_keeps_the_last_metrics(tmp_path):
    known, metrics = tmp_path / "known.txt", tmp_path / "audit.prom"
    known.write_text(
        "\ufeff# Closed by hand\r\ngwr_01  # see the ticket\r\n\r\n gwr_03\r\ngwr_04#1"
    )
    command, began = [*EXAMPLES, "--known", known, "--prometheus", metrics], time.time()
    assert json.loads(in_process(*command, "--json").stdout)["known"] == 2
    written = metrics.read_text()
    samples = [
        each for family in text_string_to_metric_families(written) for each in family.samples
    ]
    # With these labels, two audits never write the same series, even if they read one database.
    assert {(each.labels["source"], each.labels["file"]) for each in samples} == {
        (str(RUNS), str(metrics))
    }
    gauges = {
        each.labels.get("finding") or each.name.removeprefix("receivers_audit_"): each.value
        for each in samples
    }
    assert gauges.pop("last_success_timestamp_seconds") >= began
    assert gauges.pop("oldest_finding_age_seconds") == pytest.approx(began - 1780054200, abs=300)
    assert gauges == dict(left_open=1, result_missing=0, wrongly_failed=1, closed_early=1, unknown_task=1, known_findings=2)  # fmt: skip

    assert in_process(*command, "--runs", tmp_path / "missing.csv").exit_code == 2
    assert metrics.read_text() == written
    known.write_text("".join(f"gwr_{number:02}\n" for number in range(11)))
    assert in_process(*command).exit_code == 0


@pytest.mark.skipif(not DATA, reason="needs RECEIVERS_TEST_DATA")
@pytest.mark.parametrize(
    ("runs", "flags", "code", "words"),
    [
        ("field-inputs/runs-stray-quotes.tsv", [], 2, "quote that opens on line 2"),
        ("field-inputs/runs-first-page.json", [], 2, "one page of a longer list"),
        ("field-inputs/runs-under-query.json", [], 1, "r2   running  t2"),
        ("field-inputs/runs-mongo.jsonl", [], 1, "6650aa000000000000000002  running"),
        ("more-field-inputs/runs-not-at-end.json", [], 2, "--rows-at runs"),
        ("more-field-inputs/runs-whole-with-count.json", ["--rows-at", "runs"], 1, "r2   running"),
    ],
)
def test_exports_from_the_field(runs, flags, code, words):
    tasks = f"{DATA}/field-inputs/tasks.csv"
    done = in_process("audit", "--tasks", tasks, "--runs", f"{DATA}/{runs}", *flags)
    assert done.exit_code == code and words in done.output


def test_a_full_temporary_disk_is_no_verdict(tmp_path):
    runs = "id,task_id,status\n" + "r1,63e5,open\n" * 200_000

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    done = cli(*EXAMPLES[:3], "--runs", "/dev/stdin", input=runs, preexec_fn=limit_files)
    assert (done.returncode, done.stdout) == (2, "") and "free disk space" in done.stderr


def test_running_out_of_memory_is_no_verdict(monkeypatch):
    monkeypatch.setattr("receivers.audit.engine.MEMORY_LIMIT", "1MB")
    done = in_process(*EXAMPLES)
    assert (done.exit_code, done.stdout) == (2, "") and "ran out of memory" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (EXAMPLES[:3], "either --runs"),
        ([*EXAMPLES, "--url", "http://127.0.0.1:1"], "either --runs"),
        ([*EXAMPLES, "--grace", "10"], "not a duration"),
        ([*EXAMPLES, "--junit", ROOT], "is a directory"),
        ([*EXAMPLES, "--prometheus", TASKS / "audit.prom"], "cannot be written"),
        ([*EXAMPLES, "--known", ROOT / "nowhere"], "No such file"),
        ([*EXAMPLES, "--runs", "sqlite:///runs.db"], "one query for each database"),
        ([*EXAMPLES, "--tasks-query", "select 1"], "one query for each database"),
    ],
)
def test_a_mistake_in_the_flags_is_named(arguments, words):
    done = in_process(*arguments)
    assert done.exit_code == 2 and words in done.stderr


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
