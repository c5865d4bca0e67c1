import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import junitparser
import pytest

from receivers.conformance.sender.scenario import SHIPPED
from tests.helpers import RECEIVERS, ROOT, cli, eventually, is_running

REFERENCE = [*RECEIVERS, "reference-sender"]
LEGACY = [*REFERENCE, "--legacy"]
SCENARIO = (SHIPPED / "63e5.toml").read_text()


def check(*arguments, command=REFERENCE, **options):
    return cli("check-sender", *arguments, "--", *command, **options)


def test_the_reference_sender_passes_everything_even_strictly(tmp_path):
    done = check("--strict", "--json", tmp_path / "new/report.json")
    assert done.returncode == 0, done.stdout
    assert json.loads((tmp_path / "new/report.json").read_text())["counts"] == {"passed": 49}


@pytest.mark.skipif(not shutil.which("node") and not os.environ.get("CI"), reason="needs Node")
def test_the_node_example_passes_everything_even_strictly():
    done = check("--strict", command=["node", ROOT / "examples/adapter.mjs"])
    assert done.returncode == 0, done.stdout
    assert "49 passed" in done.stdout


def test_the_legacy_sender_fails_on_63e5_and_the_reports_say_why(tmp_path):
    reports = ("--json", tmp_path / "r.json", "--junit", tmp_path / "r.xml")
    done = check("--only", "63e5", "--only", "mb/success", *reports, command=LEGACY)
    assert done.returncode == 1
    for words in (
        "FAIL  mai/63e5",
        "PASS  mb/success",
        "send-on-task-state (agreed). Send platform_terminal whenever the task ends failed",
        "The task failed and nothing arrived",
        "(no callback arrived)",
    ):
        assert words in done.stdout
    [suite] = junitparser.JUnitXml.fromfile(str(tmp_path / "r.xml"))
    assert (suite.tests, suite.failures, suite.errors) == (3, 2, 0)
    first = json.loads((tmp_path / "r.json").read_text())["cases"][0]
    assert (first["id"], first["verdict"]) == ("mai/63e5", "failed")
    assert (first["findings"][0]["rule"], first["findings"][0]["mark"]) == (
        "send-on-task-state",
        "agreed",
    )

    again = cli(*shlex.split(first["rerun"])[1:])
    assert again.returncode == 1 and "1 failed" in again.stdout


def test_an_assumed_rule_warns_and_fails_only_when_strict():
    command = [sys.executable, ROOT / "tests/conformance/sender/flawed_sender.py", "library-agent"]
    assert check("--only", "mb/63e5", command=command).returncode == 0
    assert check("--only", "mb/63e5", "--strict", command=command).returncode == 1


def test_a_reason_kind_can_be_previewed():
    command = [sys.executable, ROOT / "tests/conformance/sender/flawed_sender.py", "agent-failed"]
    assert (
        check("--only", "mb/63e5", "--reason-kind", "agent_failed", command=command).returncode == 0
    )


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        (["true"], 1, "nothing arrived"),
        (["no-such-adapter"], 2, 'Cannot start the adapter "no-such-adapter"'),
        (["sh", "-c", r"printf 'boom \033[2J\0\377'; exit 3"], 2, r"| boom \u001b[2J\u0000"),
        (["sh", "-c", "kill -9 $$"], 2, "killed by signal 9"),
        (["sh", "-c", "exit 77"], 2, "a skip is never a pass"),
    ],
    ids=["exits 0", "missing", "crashes", "killed", "skips"],
)
def test_an_adapters_own_exit_never_makes_a_pass(command, code, words, tmp_path):
    done = check("--only", "63e5", "--junit", tmp_path / "r.xml", command=command)
    assert done.returncode == code and words in done.stdout + done.stderr
    if command != ["no-such-adapter"]:
        [suite] = junitparser.JUnitXml.fromfile(str(tmp_path / "r.xml"))
        assert suite.failures + suite.errors > 0


def test_matching_no_scenario_is_a_harness_error():
    done = check("--only", "updates-*", "--profile", "mb")
    assert done.returncode == 2 and "No scenario was executed" in done.stdout


def test_one_mistyped_glob_among_several_is_a_harness_error():
    done = check("--only", "63e5", "--only", "typo")
    assert done.returncode == 2 and '--only "typo" matches no scenario' in done.stderr


def test_a_hanging_adapter_is_ended_with_its_children_and_the_suite_gives_up(tmp_path):
    done = check(
        "--timeout", 0.5, command=["sh", "-c", "sleep 300 & echo $! >> pids; wait"], cwd=tmp_path
    )
    assert done.returncode == 2 and "still running after 0.5 s" in done.stdout
    assert re.search(r"skipped, [34] could not be checked", done.stdout)  # one may be under way
    eventually(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_terminating_the_check_ends_the_adapter(tmp_path, number):
    adapter = ["sh", "-c", "touch $$; sleep 300"]
    with subprocess.Popen(
        [*RECEIVERS, "check-sender", "--", *adapter],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        eventually(lambda: len(list(tmp_path.iterdir())) == 2)
        process.send_signal(number)
        assert process.wait(20) == 2
    assert not any(is_running(path.name) for path in tmp_path.iterdir())


def test_one_job_never_runs_the_adapter_beside_itself(tmp_path):
    alone = ["sh", "-c", 'mkdir lock || exit 1; sleep 0.3; "$@"; rmdir lock', "-", *REFERENCE]
    assert check("--only", "63e5", "--jobs", 1, command=alone, cwd=tmp_path).returncode == 0
    together = check("--only", "63e5", command=alone, cwd=tmp_path)
    assert together.returncode == 2 and "--jobs 1" in together.stdout


def test_a_request_that_goes_astray_is_laid_at_its_own_cases_door(tmp_path):
    command = [sys.executable, ROOT / "tests/conformance/sender/flawed_sender.py", "wrong-url"]
    check("--only", "63e5", "--only", "job-*", "--json", tmp_path / "r.json", command=command)
    cases = json.loads((tmp_path / "r.json").read_text())["cases"]
    paths = [re.search(r"astray: POST (\S+)", json.dumps(case))[1] for case in cases]
    assert [path.split("/")[1] for path in paths] == ["mai", "mb", "mai", "mb"]
    assert len(set(paths)) == 4


@pytest.mark.parametrize(
    ("entries", "command", "code", "words"),
    [
        ("\ufeff# not yet\r\n\r\n  63e5  # the bug\r\nretry-*\r\n", LEGACY, 0, "2 known-failing"),
        ("mai/63e5", LEGACY, 1, "1 failed"),
        ("63e5", REFERENCE, 1, 'line 1: "63e5" now passes on mai/63e5, mb/63e5'),
        ("63e5\n63e6", LEGACY, 1, 'line 2: "63e6" matches no scenario'),
        ("63e5", ["false"], 2, "exited 1"),
    ],
)
def test_known_failures_must_stay_true(tmp_path, entries, command, code, words):
    (tmp_path / "known.txt").write_bytes(entries.encode())
    done = check("--only", "63e5", "--known-failing", tmp_path / "known.txt", command=command)
    assert done.returncode == code and words in done.stdout


def test_a_users_scenario_runs_as_windows_saves_it(tmp_path):
    (tmp_path / "mine.toml").write_bytes(("\ufeff" + SCENARIO.replace("\n", "\r\n")).encode())
    done = check("--scenarios", tmp_path)
    assert done.returncode == 0 and "2 passed" in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[expect]", "[expect", "line 8"),
        ("runner_status", "runner_stats", "unknown field `runner_stats` - at `expect`"),
        ('"accepted"', '"ACCEPTED"', 'at `expect.notice`. Use "abandoned", "accepted"'),
        ('state = "failed"', "", "also needs state"),
        ('"transition.fail", actor', '"transition.failed", actor', "`story[0].event`"),
        ('"job.succeeded"', '"transition.fail", actor = "x"', "exactly one job.* event"),
        ("story = [", 'profiles = ["may"]\nstory = [', '"may" is not "mai" or "mb"'),
        (
            "story = [",
            'story = [{ event = "agent.callback", callback = "result" },',
            "story[0].callback",
        ),
        ("story = [", "faults = [{ status = 200 }]\nstory = [", "`faults[0].status`"),
        ("The agent", "The \udce9 agent", "line 2 is not UTF-8"),
    ],
)
def test_a_mistake_in_a_scenario_gets_its_file_place_and_cause(tmp_path, old, new, words):
    (tmp_path / "mine.toml").write_bytes(
        SCENARIO.replace(old, new).encode(errors="surrogateescape")
    )
    done = check("--scenarios", tmp_path)
    assert done.returncode == 2 and "mine.toml: " in done.stderr and words in done.stderr


@pytest.mark.parametrize("flag", ["--known-failing", "--junit"])
def test_a_path_that_cannot_be_used_is_named_before_anything_runs(flag):
    done = check(flag, f"{ROOT}/README.md/file")
    assert (done.returncode, done.stdout) == (2, "") and "README.md" in done.stderr


@pytest.mark.parametrize("story", ["", "{}", '{"version": 2}'])
def test_the_reference_adapter_names_a_bad_story(story):
    done = cli("reference-sender", input=story)
    assert done.returncode == 2 and "holds no story" in done.stderr
