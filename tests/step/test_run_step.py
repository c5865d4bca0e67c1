import hashlib
import json
import os
import signal
from pathlib import Path

import pytest

from receivers.contract import jsontext
from tests.helpers import eventually, is_running, outside_data
from tests.step.agent_logs import INCIDENT, failing
from tests.step.steps import WRITE, forked, launches, trace


def test_the_incident_twice_fails_the_run_and_says_why(step, workspace, run, client):
    assert step("cat incident").returncode == 75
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
    assert step(script).returncode == 0
    assert client.get_run(run.id).status == "done"
    [delivered] = json.loads(client.event_body(run.id, 1))["deliverables"]
    assert delivered == {
        "path": "out.md",
        "size": 6,
        "sha256": hashlib.sha256(b"draft\n").hexdigest(),
    }


@pytest.mark.parametrize("folder", outside_data("agent-logs", "incident"))
def test_the_real_incidents_log_fails_the_run(step, run, client, folder):
    assert step(f"cat '{folder.resolve()}/events.jsonl'").returncode == 75
    assert client.get_run(run.id).status == "failed"


@pytest.mark.parametrize("run", ["mb"], indirect=True)
class TestOnOneProfile:
    @pytest.mark.parametrize(
        ("script", "more", "code", "attempts", "runner_status"),
        [
            ("cat 401", ["--retries", 5], 1, 1, "success"),
            (": > out.md", [], 1, 1, "success"),
            ("echo > out.md", [], 1, 1, "success"),
            ("ln -s good out.md", ["--require", "good"], 1, 1, "success"),
            ("mv good out.md", ["--require", "good"], 1, 1, "success"),
            (WRITE + "echo hello", ["--events", "pi"], 1, 1, "success"),
            (WRITE + "cat good", ["--events", "codex"], 1, 1, "success"),
            (WRITE + """echo '{"type": "result", "is_error": true}'""", [], 75, 2, "success"),
            (WRITE + """echo '{"type": "turn.failed"}'""", [], 75, 2, "success"),
            (WRITE + "cat incident", [], 75, 2, "success"),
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

    def test_a_link_to_the_redirected_prompt_is_no_deliverable(self, step, workspace):
        with (workspace / "good").open() as prompt:
            done = step("ln good out.md", stdin=prompt)
        assert done.returncode == 1 and "the step's own input" in done.stdout

    def test_output_is_shown_until_an_event_log_begins(self, step):
        done = step(WRITE + "echo installing; cat good; echo warned >&2")
        assert done.returncode == 0 and "settled cleanly" in done.stdout
        assert done.stderr.startswith("installing\nwarned\n") and "agent_" not in done.stderr

    def test_output_that_only_looks_like_a_log_gets_a_hint(self, step):
        done = step(WRITE + "cut -c -22 good")
        assert done.returncode == 1 and "use --events none" in done.stderr

    def test_another_programs_session_is_no_log(self, step):
        assert step(WRITE + """echo '{"type": "session", "id": "abc"}'""").returncode == 0

    @pytest.mark.parametrize("padding", [0, 280])  # a reason quotes 300 characters of an error
    def test_a_token_in_an_error_is_not_shown_traced_or_sent(
        self, step, workspace, client, padding
    ):
        run = client.create_run("mb", task_id="t", token="chosen-by-the-user-0123456789")
        (workspace / "run.json").write_text(jsontext.dumps(run))
        (workspace / "log").write_bytes(failing(f"401 {'x' * padding} {run.token}"))
        done = step("cat log", "--json")
        said = f"{done.stdout} {done.stderr} {trace(workspace)} {client.event_body(run.id, 1)}"
        assert done.returncode == 1 and "<token>" in done.stdout and "chosen-by" not in said

    def test_the_log_can_be_ignored(self, step):
        done = step(WRITE + "cat incident", "--events", "none")
        assert done.returncode == 0 and INCIDENT.decode() in done.stderr

    @pytest.mark.parametrize(
        ("more", "words"),
        [
            (["--deliverable", "run.json"], "--deliverable would overwrite"),
            (["--require", ".receivers/trace.jsonl"], "--records would overwrite"),
            (["--deliverable", ".receivers/trace.jsonl"], "--records would overwrite"),
            (["--report-to", "other.json"], "--report-to takes one value"),
        ],
    )
    def test_wrong_usage_touches_nothing(self, step, workspace, more, words):
        before = {file: file.read_bytes() for file in workspace.iterdir()}
        done = step(WRITE, *more)
        assert done.returncode == 2 and words in done.stderr
        assert {file: file.read_bytes() for file in workspace.iterdir()} == before

    def test_a_command_that_does_not_exist_is_reported(self, arguments, run, client):
        assert forked([*arguments, "--", "no-such-agent"]).returncode == 1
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
        done = step(WRITE + script, "--timeout", 0.5, "--retries", 0, grace=0.2)
        assert done.returncode == 75 and "timed out" in done.stdout
        eventually(lambda: not any(map(is_running, launches(workspace))))

    @pytest.mark.parametrize(
        "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT]
    )
    def test_a_signal_ends_the_group_and_posts_cancelled(
        self, step, workspace, run, client, number
    ):
        def cancel(pid):
            eventually(lambda: len(launches(workspace)) == 2)
            os.kill(pid, number)

        done = step("sleep 300 & echo $! >> launches; wait", meanwhile=cancel)
        assert done.returncode == 128 + number
        assert client.get_run(run.id).diagnostics["state"] == "cancelled"
        assert len(launches(workspace)) == 2
        eventually(lambda: not any(map(is_running, launches(workspace))))

    def test_an_undeliverable_report_is_a_loud_failure_even_after_success(
        self, step, workspace, run, client
    ):
        client.delete_run(run.id)
        done = step(WRITE, doubtful=0.1)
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
