import hashlib
import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.helpers import RECEIVERS, cli, eventually, is_running, outside_data
from tests.step.agent_logs import INCIDENT
from tests.step.steps import COUNT, WRITE, launches, trace


def test_the_incident_twice_fails_the_run_and_says_why(step, workspace, run, client):
    assert step("cat incident", "--events", "pi").returncode == 75
    closed = client.get_run(run.id)
    assert (closed.status, closed.closed_by) == ("failed", "platform_terminal")
    assert closed.diagnostics["runner_status"] == "success"
    assert "Connection error." in closed.diagnostics["terminal_summary"]
    assert [event.warnings for event in client.events(run.id)] == [[]]
    assert len(set(launches(workspace))) == 2
    first, second, report = trace(workspace)
    assert [(line["attempt"], line["verdict"]) for line in (first, second)] == [(1, "transient"), (2, "transient")]  # fmt: skip
    assert first["stdout"] != second["stdout"] and Path(first["stdout"]).read_bytes() == INCIDENT
    assert (report["callback"], report["undelivered"]) == ("platform_terminal", None)
    assert run.token not in json.dumps(trace(workspace))


def test_the_incident_and_then_a_good_attempt_ends_done(step, run, client):
    script = f'if [ "$RECEIVERS_ATTEMPT" = 1 ]; then cat incident; else {WRITE} cat good; fi'
    assert step(script, "--events", "pi").returncode == 0
    assert client.get_run(run.id).status == "done"
    [delivered] = json.loads(client.event_body(run.id, 1))["deliverables"]
    assert delivered == {
        "path": "out.md",
        "size": 6,
        "sha256": hashlib.sha256(b"draft\n").hexdigest(),
    }


@pytest.mark.parametrize("folder", outside_data("agent-logs", "incident"))
def test_the_real_incidents_log_fails_the_run(step, run, client, folder):
    assert step(f"cat '{folder.resolve()}/events.jsonl'", "--events", "pi").returncode == 75
    assert client.get_run(run.id).status == "failed"


@pytest.mark.parametrize("run", ["mb"], indirect=True)
class TestOnOneProfile:
    @pytest.mark.parametrize(
        ("script", "more", "code", "attempts", "runner_status"),
        [
            ("cat 401", ["--events", "pi", "--retries", 5], 1, 1, "success"),
            (": > out.md", [], 1, 1, "success"),
            (WRITE + "exit 3", [], 1, 1, "failed"),
            ("ln -s /etc/passwd out.md", [], 1, 1, "success"),
            ("exit 75", ["--retries", 2], 75, 3, "failed"),
            ("kill -9 $$", ["--retries", 0], 75, 1, "failed"),
            (WRITE, ["--require", "no-template.md"], 1, 0, "failed"),
            (WRITE, ["--require", "good", "--require", "blank"], 1, 0, "failed"),
            (WRITE, ["--require", "good", "blank"], 1, 0, "failed"),
            (WRITE, ["--require", "good", "--deliverable", "good"], 1, 0, "failed"),
            (WRITE, ["--deliverable", "../out.md"], 1, 0, "failed"),
            (WRITE, ["--deliverable", "."], 1, 0, "failed"),
            (WRITE, ["--records", "/dev/null/records"], 1, 0, "failed"),
        ],
    )
    def test_only_a_transient_failure_is_retried_and_every_failure_is_reported(
        self, step, workspace, run, client, script, more, code, attempts, runner_status
    ):
        (workspace / "blank").write_bytes(b"\xef\xbb\xbf\r\n")
        assert step(script, *more).returncode == code
        assert len(launches(workspace)) == attempts
        diagnostics = client.get_run(run.id).diagnostics
        assert (diagnostics["state"], diagnostics["runner_status"]) == ("failed", runner_status)

    def test_a_command_that_does_not_exist_is_reported(self, arguments, run, client):
        assert cli(*arguments, "--", "no-such-agent").returncode == 1
        assert "no-such-agent" in client.get_run(run.id).diagnostics["terminal_summary"]

    def test_an_earlier_deliverable_never_counts_and_is_never_destroyed(self, step, workspace):
        (workspace / "out.md").write_text("yesterday's")
        done = step(f'if [ "$RECEIVERS_ATTEMPT" = 1 ]; then {WRITE} exit 75; fi')
        assert done.returncode == 1 and '"out.md" is missing' in done.stdout
        kept = [path for line in trace(workspace)[:2] for path in line["set_aside"]]
        assert [Path(path).read_text() for path in kept] == ["yesterday's", "draft\n"]
        assert all(path in done.stderr for path in kept)

    def test_a_command_that_cleans_its_workspace_destroys_no_record(self, step, workspace):
        (workspace / "out.md").write_text("yesterday's")
        script = "echo said $RECEIVERS_ATTEMPT; rm -r .receivers; "
        assert step(script + WRITE + "test $RECEIVERS_ATTEMPT = 2 || exit 75").returncode == 0
        attempts = trace(workspace)[:2]
        kept = [path for line in attempts for path in (*line["set_aside"], line["stdout"])]
        texts = [Path(path).read_text() for path in kept]
        assert texts == ["yesterday's", "said 1\n", "draft\n", "said 2\n"]

    def test_a_run_that_closed_the_other_way_is_warned_of(self, step, workspace):
        assert "Warning" not in step("exit 1").stderr + step("exit 1").stderr
        done = step(WRITE)
        assert done.returncode == 0 and "already closed, and stays failed" in done.stderr
        assert trace(workspace)[-1]["stays"] == "failed"

    def test_a_wrappers_child_gets_time_to_clean_up(self, step, workspace):
        child = "trap 'sleep 0.2; touch tidied; exit' TERM; touch ready; sleep 300 & wait"
        step(f'sh -c "{child}" & until [ -e ready ]; do sleep 0.01; done')
        assert (workspace / "tidied").exists()

    def test_a_timeout_ends_the_whole_group_even_if_it_ignores_sigterm(self, step, workspace):
        script = "trap '' TERM; sleep 300 & echo $! >> launches; wait"
        done = step(WRITE + script, "--timeout", 0.5, "--retries", 0)
        assert done.returncode == 75 and "timed out" in done.stdout
        eventually(lambda: not any(map(is_running, launches(workspace))))

    @pytest.mark.parametrize(
        "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT]
    )
    def test_a_signal_ends_the_group_and_posts_cancelled(
        self, arguments, workspace, run, client, number
    ):
        script = COUNT + "sleep 300 & echo $! >> launches; wait"
        with subprocess.Popen(
            [*RECEIVERS, *arguments, "--", "sh", "-c", script],
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        ) as process:
            eventually(lambda: len(launches(workspace)) == 2)
            process.send_signal(number)
            assert process.wait(20) == 128 + number
        assert client.get_run(run.id).diagnostics["state"] == "cancelled"
        assert len(launches(workspace)) == 2
        eventually(lambda: not any(map(is_running, launches(workspace))))

    def test_an_undeliverable_report_is_a_loud_failure_even_after_success(
        self, step, workspace, run, client
    ):
        client.delete_run(run.id)
        done = step(WRITE)
        assert done.returncode == 69 and "NOT DELIVERED" in done.stderr
        assert "unknown_run" in trace(workspace)[-1]["undelivered"]

    def test_each_attempt_reads_a_redirected_prompt_whole_and_its_output_shows(
        self, step, workspace
    ):
        (workspace / "prompt").write_text("write the draft\n")
        with (workspace / "prompt").open() as prompt:
            done = step("cat; exit 75", "--json", stdin=prompt)
        assert done.stderr.count("write the draft") == 2
        assert json.loads(done.stdout)["attempts"] == 2

    @pytest.mark.parametrize(
        ("change", "words"),
        [
            ({"task_id": None}, "task_id"),
            ({"token": 5}, "token"),
            ({"callbacks": {}}, "platform_terminal"),
        ],
    )
    def test_a_wrong_run_file_is_named_before_launch(self, step, workspace, change, words):
        file = workspace / "run.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | change))
        done = step(WRITE)
        assert done.returncode == 2 and "run.json" in done.stderr and words in done.stderr
        assert launches(workspace) == []
