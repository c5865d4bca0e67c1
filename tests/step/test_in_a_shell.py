"""run-step among other processes, pipes and signals."""

import json
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from receivers.step.judge import Judgement, StepOutcome
from receivers.step.runner import pause_after
from tests.helpers import RECEIVERS, cli, eventually, is_running
from tests.step.agent_logs import failing
from tests.step.steps import COUNT, FIRST, WRITE, forked, launches, trace

pytestmark = pytest.mark.parametrize("run", ["mb"], indirect=True)
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a child subreaper")
UNTIL_TOLD = "until [ -e go ]; do sleep 0.02; done; "


@pytest.fixture
def start(arguments):
    @contextmanager
    def started(script, *more, **how):
        command = [*RECEIVERS, *map(str, (*arguments, *more)), "--", "sh", "-c", COUNT + script]
        with subprocess.Popen(command, **how) as process:
            try:
                yield process
            finally:
                process.kill()

    return started


@pytest.fixture
def shell(arguments, workspace):
    """Run a bash script in which STEP stands for run-step and its options, with no report."""

    def run(script):
        script = script.replace("STEP", shlex.join(map(str, [*RECEIVERS, *arguments[:-2]])))
        return subprocess.run(["bash", "-c", script], cwd=workspace, capture_output=True, text=True, timeout=120)  # fmt: skip

    return run


@pytest.fixture
def short_wait(tmp_path_factory):
    """An environment in which run-step waits only briefly for a reader."""
    hook = tmp_path_factory.mktemp("hook")
    (hook / "sitecustomize.py").write_text(
        "from receivers.step import console\nconsole.READER_WAIT_SECONDS = 0.1"
    )
    return os.environ | {"PYTHONPATH": str(hook)}


def test_the_exit_code_is_seen_when_the_parent_ignores_sigchld(arguments):
    done = cli(
        *arguments,
        "--",
        "sh",
        "-c",
        WRITE + "exit 1",
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    assert done.returncode == 1 and "exited 1" in done.stdout


def test_the_timeout_and_the_report_do_not_wait_for_a_reader_of_stderr(
    start, run, client, short_wait
):
    script = WRITE + "seq 100000; echo the cause >&2; sleep 300"
    with start(
        script, "--timeout", 1, "--retries", 0, stderr=subprocess.PIPE, env=short_wait
    ) as process:
        eventually(lambda: client.get_run(run.id).status == "failed")
        assert process.wait(60) == 75


@linux
def test_a_process_that_left_its_group_cannot_deliver_for_the_next_attempt(step, workspace):
    left = f"trap '' TERM; echo \\$\\$ > left; {UNTIL_TOLD} {WRITE}"
    first = f'(setsid env -i sh -c "{left}" &); until [ -s left ]; do sleep 0.02; done; exit 75'
    done = step(f"if {FIRST}; then {first}; fi; touch go; sleep 0.3", grace=0.2)
    assert done.returncode == 1 and '"out.md" is missing' in done.stdout
    assert not is_running((workspace / "left").read_text().strip())


@linux
@pytest.mark.parametrize(("mode", "code"), [(">>", 1), ("<", 0)])
def test_a_deliverable_that_is_still_being_written_is_no_success(step, mode, code):
    done = step(f"{WRITE} exec 9{mode} out.md; sleep 300 &", grace=0.2)
    assert done.returncode == code and ("still writing" in done.stdout) == bool(code)


@linux
def test_a_daemon_that_exits_does_not_stay_a_zombie(step):
    script = "(sleep 0.1 & echo $! > pid); while kill -0 $(cat pid); do sleep 0.02; done; "
    assert step(script + WRITE, "--timeout", 30).returncode == 0


def test_the_callers_own_children_are_left_alone(shell, workspace):
    done = shell(f"setsid sleep 60 >&- 2>&- & echo $! > pid; exec STEP -- sh -c '{WRITE}'")
    pid = int((workspace / "pid").read_text())
    assert done.returncode == 0 and is_running(pid)
    os.kill(pid, signal.SIGKILL)


def test_a_second_step_on_a_deliverable_is_refused(start, step, workspace, run, client, tmp_path_factory):  # fmt: skip
    other_run, elsewhere = client.create_run("mb", task_id="t"), tmp_path_factory.mktemp("other")
    file = json.loads((workspace / "run.json").read_text())
    file |= {"id": other_run.id, "task_id": "t", "token": other_run.token, "callbacks": other_run.callbacks}  # fmt: skip
    (elsewhere / "run.json").write_text(json.dumps(file))
    with start(f"rm -r .receivers; {WRITE} {UNTIL_TOLD}") as first:
        eventually((workspace / "out.md").exists)
        same_run = step(WRITE)
        spelled_differently = forked(
            [
                "run-step",
                "--workspace",
                workspace.parent,
                "--deliverable",
                workspace / "out.md",
                "--records",
                elsewhere,
                "--report-to",
                elsewhere / "run.json",
                "--",
                "true",
            ],
            env={"TMPDIR": str(elsewhere)},
        )
        (workspace / "go").touch()
        assert first.wait(60) == 0
    for second in (same_run, spelled_differently):
        assert second.returncode == 1 and "another step is working on" in second.stdout
    assert [client.get_run(each.id).status for each in (run, other_run)] == ["done", "failed"]
    assert len(launches(workspace)) == 1


def test_after_sigkill_the_deliverable_is_claimed_until_the_command_ends(start, step, workspace, tmp_path_factory):  # fmt: skip
    (workspace / "out.md").write_text("yesterday's")
    with start(UNTIL_TOLD, env=os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("tmp"))}):
        [pid] = eventually(lambda: launches(workspace))
    refused = step(WRITE)
    (workspace / "go").touch()
    assert refused.returncode == 1 and "Posted platform_terminal" in refused.stderr
    eventually(lambda: not is_running(pid))
    assert step(WRITE).returncode == 0
    [note] = workspace.glob(".receivers/*.unfinished")
    [kept] = Path(note.read_text().split()[-1]).rglob("out.md")
    assert kept.read_text() == "yesterday's"


@pytest.mark.parametrize("temporary", ["/tmp", "{workspace}"])
def test_an_attempt_finds_nothing_of_an_earlier_one(step, workspace, temporary):
    first = "echo secret$((6*7)) | tee out.md /dev/stderr; exit 75"
    script = f"if {FIRST}; then {first}; fi; grep -R secret42 . || {WRITE}"
    done = step(script, env={"TMPDIR": temporary.format(workspace=workspace)})
    assert done.returncode == 0
    [folder] = workspace.glob(".receivers/step_*")
    for name in ("attempt-1/stdout.log", "attempt-1/stderr.log", "attempt-2/set-aside/out.md"):
        assert (folder / name).read_text() == "secret42\n"


def test_records_outside_the_workspace_are_live_and_are_put_back(step, workspace, tmp_path_factory):
    records = tmp_path_factory.mktemp("records")
    (workspace / "out.md").write_text("yesterday's")
    script = f"cat {records}/*/*/set-aside/out.md > out.md; rm -r {records}"
    assert step(script, "--records", records).returncode == 0
    assert [file.read_text() for file in records.rglob("out.md")] == ["yesterday's"]


def test_a_read_loop_sees_each_line_once(shell, workspace):
    (workspace / "list").write_text("a\nb\n")
    done = shell(f"while read x; do STEP -- sh -c '{WRITE} cat >> seen'; echo $x >> seen; done < list")  # fmt: skip
    assert done.returncode == 0 and (workspace / "seen").read_text().split() == ["b", "a", "b"]


def test_a_pipe_is_read_only_with_the_flag(shell, workspace):
    step = "-- sh -c 'cat >> seen; exit 75'"
    done = shell(f"echo prompt | {{ STEP {step}; echo now >> seen; STEP --stdin {step}; }}")
    assert (workspace / "seen").read_text().split() == ["now", "prompt", "prompt"]
    assert done.stderr.count("Use --stdin") == 1


def test_a_pipe_that_never_ends_times_out(start, workspace, run, client):
    with start(WRITE, "--stdin", "--timeout", 0.2, stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 75
    assert launches(workspace) == [] and client.get_run(run.id).status == "failed"


def test_writing_to_dev_stdout_adds_to_the_log(step, workspace):
    done = step(WRITE + "cat 401; echo bye > /dev/stdout; echo a >&2; echo b > /dev/stderr")  # fmt: skip
    assert trace(workspace)[0]["code"] == "unauthorized" and "a\nb\n" in done.stderr


def test_a_log_that_cannot_be_read_fails_the_step_with_the_cause(step, run, client):
    assert step(WRITE + "gzip < good", "--events", "pi").returncode == 1
    assert "gzip" in client.get_run(run.id).diagnostics["terminal_summary"]


def test_the_last_lines_of_a_long_output_are_shown(step):
    done = step("yes 123456789 | head -c 21000000; echo the end; echo the cause >&2; exit 1")
    assert "the end" in done.stderr[-200_000:] and "the cause" in done.stderr[-200_000:]


def test_a_late_reader_of_both_streams_still_gets_the_last_lines(start, run, client, short_wait):
    both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with start("seq 500000; echo the cause >&2; exit 1", env=short_wait, **both) as process:
        eventually(lambda: client.get_run(run.id).status == "failed")
        time.sleep(0.5)  # longer than it waits for a reader
        output = process.stdout.read()
    assert output.index(b"the cause") < output.index(b"Permanent failure")


def test_closed_standard_streams_change_nothing(shell, workspace):
    assert shell(f"STEP -- sh -c '{WRITE} echo said' <&- >&- 2>&-").returncode == 0
    assert Path(trace(workspace)[0]["stdout"]).read_text() == "said\n"


def test_a_signal_during_start_up_is_reported(start, workspace, run, client, tmp_path_factory):
    hook = tmp_path_factory.mktemp("hook")
    (hook / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'click'"
        " and os.kill(os.getpid(), 15))"
    )
    with start(WRITE, env=os.environ | {"PYTHONPATH": str(hook)}) as process:
        assert process.wait(60) == 128 + signal.SIGTERM
    assert launches(workspace) == [] and client.get_run(run.id).diagnostics["state"] == "cancelled"


@pytest.mark.parametrize(("seconds", "cause"), [(0.5, "within 0.5 s"), (600, "SIGTERM")])
def test_a_report_to_a_receiver_that_hangs_is_given_up(step, workspace, run, seconds, cause):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        file = json.loads((workspace / "run.json").read_text())
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        file["callbacks"] = dict.fromkeys(run.callbacks, url)
        (workspace / "run.json").write_text(json.dumps(file))

        def interrupt(pid):
            if cause == "SIGTERM":
                assert select.select([listener], [], [], 60)[0]  # the report has connected
                assert list(workspace.glob(".receivers/*/unsent-result.json"))  # in case of SIGKILL
                os.kill(pid, signal.SIGTERM)

        done = step(WRITE, "--report-timeout", seconds, grace=0.2, meanwhile=interrupt)
        assert done.returncode == 69
    report = trace(workspace)[-1]
    assert cause in report["undelivered"] and Path(report["unsent"]).is_file()


def test_a_signal_ends_the_pause_after_a_rate_limit(start, workspace, run, client):
    (workspace / "429").write_bytes(failing("429 Quota exceeded per minute. Retry in 41s."))
    with start("cat 429", stderr=subprocess.PIPE, text=True) as process:
        assert "Starting afresh in 41 s" in process.stderr.readline()
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    assert len(launches(workspace)) == 1
    assert client.get_run(run.id).diagnostics["state"] == "cancelled"


def test_how_long_the_pause_is(run):
    def pause(attempts, code="", retry_after=None):
        judgement = Judgement("transient", code, "", retry_after)
        return pause_after(StepOutcome(judgement, None, attempts), 60)

    assert pause(1) == 0
    assert [pause(attempts, "rate_limit") for attempts in (1, 2, 3, 4)] == [10, 20, 40, 60]
    assert [pause(1, retry_after=seconds) for seconds in (0.5, 41, 900)] == [0.5, 41, 60]
