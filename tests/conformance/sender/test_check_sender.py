import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter

import junitparser
import pytest

from receivers.conformance.sender.scenario import SHIPPED, load
from receivers.support.files import FileMistake
from tests.conformance.sender.conftest import PLATFORM, SCENARIOS, check, service
from tests.helpers import PROFILES, RECEIVERS, ROOT, cli, eventually, free_port, invoke, is_running

REFERENCE = [*RECEIVERS, "reference-sender"]
LEGACY = [*REFERENCE, "--legacy"]
QUICKLY = ["--profile=mai", "--outage=0.5", "--jobs=4"]
SCENARIO = (
    (SHIPPED / "63e5.toml").read_text()
    + """
[expect]
notice = "accepted"
status = "failed"
state = "failed"
terminal_actor = "agent"
terminal_event_type = "transition.fail"
runner_status = "success"
"""
)


def test_a_right_service_passes_every_case_even_strictly(tmp_path):
    path = tmp_path / "new/report.json"
    flags = ["--strict", "--outage=500ms", "--settle=1m", "--quiet-period=0", "--json", path]
    with service("timeout=2 endless keeps-alive") as adapter:
        done = check(*flags, command=adapter)
    assert done.returncode == 0, done.stdout
    report = json.loads(path.read_text())
    assert all(count["checked"] for count in report["rules"].values())
    played = Counter(case["scenario"] for case in report["cases"])
    assert set(played) == {*SCENARIOS, "busy-day"}
    assert [played[name] for name in ("63e5", "success", "retry-502", "busy-day")] == [2, 2, 1, 1]


@pytest.mark.parametrize("flags", [["--only=retry-502"], ["--profile=mai", "--profile=mb"]])
def test_a_network_case_is_played_for_each_profile_that_is_asked_for(flags):
    lines = [line for line in check("--list", *flags).stdout.splitlines() if "/retry-502" in line]
    assert len(lines) == 2 and not any("--profile" in line for line in lines)


def test_a_platform_that_sends_nothing_fails_without_playing_every_case():
    done = check(command=["true"])
    assert done.returncode == 1 and "No notice arrived in any of the first 8" in done.stdout
    assert "retry-502" not in done.stdout


@pytest.mark.parametrize(
    ("logged", "code"), [("caller_run_id", 0), ("service_token", 1), ("token", 1)]
)
def test_a_token_in_the_services_log_is_a_leak(tmp_path, logged, code):
    logging = f"""s=$(cat); echo "$s" | grep -o '"{logged}": "[^"]*"' >> log; echo "$s" | "$@" """
    (tmp_path / "log").touch()
    command = ["sh", "-c", logging, "-", *PLATFORM]
    done = check("--only=mb/63e5", "--log=log", command=command, cwd=tmp_path)
    assert done.returncode == code and ("A token leaks" in done.stdout) == bool(code)


def test_the_reference_sender_passes_a_sample_even_strictly():
    """`make bench` plays every case."""
    only = ["callback-query", "summary-over-limit", "retry-refused", "restart-during-send"]
    done = check("--strict", *QUICKLY, *(f"--only={name}" for name in only), command=REFERENCE)
    assert done.returncode == 0 and "4 passed" in done.stdout, done.stdout


@pytest.mark.skipif(not shutil.which("node") and not os.environ.get("CI"), reason="needs Node")
def test_the_node_example_passes_a_sample_even_strictly():
    only = ["63e5", "done-then-cancel", "callback-query", "summary-*", "retry-outage", "redirect"]
    flags = ["--strict", "--plays=none", *QUICKLY, *(f"--only={name}" for name in only)]
    done = check(*flags, command=["node", ROOT / "examples/adapter.mjs"])
    assert done.returncode == 0 and "8 passed" in done.stdout, done.stdout


def test_a_skipped_story_fails_the_run_until_the_user_says_what_the_platform_lacks():
    skipping = ["sh", "-c", '''s=$(cat); case $s in *job.lost*) exit 77;; esac; echo "$s" | "$@"''']
    only, command = ["--only=mb/63e5", "--only=mb/worker-lost"], [*skipping, "-", *PLATFORM]
    done = check(*only, command=command)
    assert done.returncode == 1 and "name the ones that it has with --plays" in done.stdout
    assert "for a story with worker-lost" in done.stdout
    assert check(*only, "--plays=none", command=command).returncode == 0


def test_plays_leaves_out_the_other_lifecycle_stories(tmp_path):
    recording = ["sh", "-c", 'cat > "story-$$.json"']
    only = ["--only=mb/63e5", "--only=mb/worker-lost", "--only=mb/sibling"]
    done = check(*only, "--plays", "worker-lost,queued", command=recording, cwd=tmp_path)
    scripts = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    assert {each["scenario"]: each["version"] for each in scripts} == {"63e5": 1, "worker-lost": 2}
    assert "Stories with two tasks at once (1 case). Add sibling to --plays." in done.stdout
    assert "--plays worker-lost --plays queued --settle 0 -- sh" in done.stdout


def test_curl_is_an_adapter_that_shows_the_mistake_of_a_service():
    with service("job-triggered") as adapter:
        done = check("--settle=0.5", "--only=mb/63e5", command=adapter)
    assert done.returncode == 1 and "nothing arrived" in done.stdout


def test_a_platform_is_not_given_more_stories_while_many_wait_in_its_queue(tmp_path):
    # This platform never acts, so the ninth story comes only when the first case has given up.
    flags = ["--only=agent-*", "--only=*-cancelled", "--only=mb/63e5", "--jobs=1", "--settle=1"]
    check(*flags, command=["sh", "-c", "date +%s.%N >> times"], cwd=tmp_path)
    times = [float(line) for line in (tmp_path / "times").read_text().split()]
    assert len(times) == 9 and times[8] - times[0] >= 1


def test_a_platform_that_works_through_its_queue_is_not_late():
    # Its one worker needs longer than --settle for the whole queue, but not for one notice.
    flags = ["--only=*-cancel", "--only=*-cancelled", "--profile=mb", "--quiet-period=0"]
    with service("workers=1 work=0.4") as adapter:
        done = check(*flags, "--settle=2.5", command=adapter)
    assert done.returncode == 0 and "9 passed" in done.stdout, done.stdout


def test_waiting_cases_do_not_hold_a_job_and_a_restart_case_runs_alone(tmp_path):
    # Neither ordinary notice is sent until both adapters have run, and there is only one job.
    sender = """
        cat > $$.story; name=$(grep -o restart $$.story | head -1); echo "start $name" >> log
        ( until [ $(grep -c start log) -ge 2 ]; do sleep 0.05; done
          sleep 0.2; echo "send $name" >> log; "$@" < $$.story ) &
    """
    flags = ["--only=63e5", "--only=restart-before-send", "--quiet-period=0"]
    command = ["sh", "-c", sender, "-", *PLATFORM]
    done = check(*flags, "--settle=60", "--jobs=1", command=command, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    log = [line.strip() for line in (tmp_path / "log").read_text().splitlines()]
    assert log == ["start", "start", "send", "send", *["start restart", "send restart"] * 2]


def test_an_isolation_case_starts_only_when_the_outages_are_over(tmp_path, monkeypatch):
    logging = ["sh", "-c", 'echo start >> log; "$@"; echo end >> log', "-", *PLATFORM, "endless"]
    monkeypatch.setattr("receivers.conformance.sender.playing.WAITING_NOTICES", {"down": 2})
    flags = ["--only=mb/isolation-down", "--only=mb/retry-outage", "--outage=0.5"]
    assert check(*flags, command=logging, cwd=tmp_path).returncode == 0
    assert (tmp_path / "log").read_text().split()[:3] == ["start", "end", "start"]


def test_a_fixed_address_is_the_only_one_used_and_gives_away_only_the_cases_run(tmp_path):
    port = free_port()
    url = f"http://localhost:{port}/hooks"
    probe = f"""
import json, sys, urllib.request, urllib.error
story = sys.stdin.read()
caller = json.loads(story)["caller"]
assert all(each.startswith("{url}/") for each in [*caller["callbacks"].values(), caller["control_url"]])
for path in ("/", "/_control/runs", "/_control/runs?x=" + caller["caller_run_id"]):
    try:
        sys.exit(str(urllib.request.urlopen("{url}" + path).status))
    except urllib.error.HTTPError as error:
        assert error.code == 401
print(story)
"""
    command = [
        "bash",
        "-ec",
        'set -o pipefail; "$1" -c "$2" | "${@:3}"',
        "-",
        sys.executable,
        probe,
    ]
    flags = ["--only=mb/63e5", "--only=mb/retry-refused", "--outage=0.3"]
    flags += ["--port", port, "--public-url", url]
    done = check(*flags, command=[*command, *PLATFORM, "own-ids"], env={"no_proxy": "localhost"})
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--plays", "queud"], '"queud" is not "queued"'),
        (["--plays", "none,queued"], "cannot be combined"),
        (["--plays", ""], '"" is not'),
        (["--settle", "nan"], "not a duration"),
        (["--public-url", "http://example.invalid"], "--public-url needs --port"),
        (["--public-url", "example.invalid", "--port", "1"], "should look like"),
        (["--public-url", "http://x:99999", "--port", "1"], "no valid port"),
    ],
)
def test_a_wrong_flag_is_named(flags, words):
    done = check(*flags)
    assert done.returncode == 2 and words in done.stderr


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = check("--port", taken.getsockname()[1])
    assert done.returncode == 2 and "Address already in use" in done.stderr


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
    assert (suite.failures, suite.errors) == (2, 0)
    first = json.loads((tmp_path / "r.json").read_text())["cases"][0]
    assert first["findings"][0]["harm"] == "lost"
    assert (first["id"], first["verdict"]) == ("mai/63e5", "failed")
    assert (first["findings"][0]["rule"], first["findings"][0]["mark"]) == (
        "send-on-task-state",
        "agreed",
    )

    again = invoke(*shlex.split(first["rerun"])[1:])
    assert again.returncode == 1 and "1 failed" in again.stdout


def test_an_assumed_rule_warns_and_fails_only_when_strict():
    command = [*PLATFORM, "library-agent"]
    assert check("--only", "mb/63e5", command=command).returncode == 0
    assert check("--only", "mb/63e5", "--strict", command=command).returncode == 1


@pytest.mark.parametrize(
    ("mistake", "broken"),
    [("none", set()), ("service-token", {"token"}), ("always", {"silent-on-success"})],
)
def test_callbacks_may_share_a_url_that_names_no_run(mistake, broken, tmp_path):
    only = [f"--only={name}" for name in ("result-then-failure", "success", "callback-query")]
    flags = ["--config", ROOT / "tests/shapes.toml", "--json", tmp_path / "r.json", *only]
    check(*flags, command=[*PLATFORM, mistake])
    cases = json.loads((tmp_path / "r.json").read_text())["cases"]
    for profile in ("mai", "mb"):
        findings = [f for case in cases if case["profile"] == profile for f in case["findings"]]
        assert {each["rule"] for each in findings} == broken


def test_a_reason_kind_can_be_previewed():
    command = [*PLATFORM, "agent-failed"]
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


def test_an_exit_code_is_read_even_if_our_parent_ignores_sigchld():
    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    done = cli("check-sender", "--only", "mb/63e5", "--", "false", preexec_fn=ignore)
    assert done.returncode == 2 and "the adapter exited 1" in done.stdout


def test_matching_no_scenario_is_a_harness_error():
    done = check("--only", "updates-*", "--profile", "mb")
    assert done.returncode == 2 and "No scenario was executed" in done.stdout


def test_own_scenarios_that_fit_no_chosen_profile_are_not_blamed_on_exhaustive(tmp_path):
    shutil.copy(SHIPPED / "updates-then-failure.toml", tmp_path)  # MB has no update.
    done = check("--scenarios", tmp_path, "--profile", "mb")
    assert done.returncode == 2 and "none matches --profile" in done.stdout


def test_one_mistyped_glob_among_several_is_a_harness_error():
    done = check("--only", "63e5", "--only", "typo")
    assert done.returncode == 2 and '--only "typo" matches no scenario' in done.stderr


def test_a_hanging_adapter_is_ended_with_its_children_and_the_suite_gives_up(tmp_path):
    done = check(
        "--timeout", 0.5, command=["sh", "-c", "sleep 300 & echo $! >> pids; wait"], cwd=tmp_path
    )
    assert done.returncode == 2 and "still running after 0.5 s" in done.stdout
    assert re.search(r"skipped, [34] could not be checked", done.stdout)  # One may be under way.
    eventually(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))


@pytest.mark.parametrize(
    ("numbers", "flags", "ending"),
    [
        ([signal.SIGINT] * 3, [], "wait"),
        ([signal.SIGTERM], ["--settle=300", "--only=63e5"], "exit"),
        ([signal.SIGHUP, signal.SIGQUIT], ["--only=success", "--quiet-period=300"], "$@"),
    ],
    ids=["Ctrl-C three times", "while it settles", "in the quiet period"],
)
def test_ending_the_check_ends_every_adapter(tmp_path, numbers, flags, ending):
    # The child ignores SIGTERM, so the later signals arrive during the clean-up.
    adapter = ["sh", "-c", f"trap '' TERM; sleep 300 & touch $!; {ending}", "-", *PLATFORM]
    with subprocess.Popen(
        [*RECEIVERS, "check-sender", *flags, "--", *adapter],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        eventually(lambda: len(list(tmp_path.iterdir())) == 2)
        for number in numbers:
            process.send_signal(number)
            time.sleep(0.2)
        assert process.wait(60) == 2
    eventually(lambda: not any(is_running(path.name) for path in tmp_path.iterdir()))


def test_one_job_never_runs_the_adapter_beside_itself(tmp_path):
    alone = ["sh", "-c", 'mkdir lock || exit 1; sleep 0.3; "$@"; rmdir lock', "-", *PLATFORM]
    assert check("--only", "63e5", "--jobs", 1, command=alone, cwd=tmp_path).returncode == 0
    together = check("--only", "63e5", command=alone, cwd=tmp_path)
    assert together.returncode == 2 and "--jobs 1" in together.stdout


def test_a_request_that_goes_astray_is_reported_by_its_own_case(tmp_path):
    command = [*PLATFORM, "wrong-url", "backoff="]
    check(
        "--only", "63e5", "--only", "job-cancelled", "--json", tmp_path / "r.json", command=command
    )
    cases = json.loads((tmp_path / "r.json").read_text())["cases"]
    profiles = [re.search(r"astray: POST /(\w+)", json.dumps(case))[1] for case in cases]
    assert profiles == ["mai", "mb", "mai", "mb"]


def test_a_known_failing_file_of_bare_names_works_as_windows_saves_it(tmp_path):
    known = tmp_path / "known.txt"
    known.write_bytes("\ufeff# not yet\r\n\r\n  63e5  # the bug\r\nretry-*\r\n".encode())
    done = check("--only", "63e5", "--known-failing", known, command=[*PLATFORM, "job-triggered"])
    assert done.returncode == 0 and "2 known-failing" in done.stdout


def test_a_users_scenario_runs_as_windows_saves_it(tmp_path):
    (tmp_path / "mine.toml").write_bytes(("\ufeff" + SCENARIO.replace("\n", "\r\n")).encode())
    done = check("--scenarios", tmp_path)
    assert done.returncode == 0 and "2 passed" in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ('notice = "accepted"', 'notice = "none"', "silent-on-success"),
        ('status = "failed"', 'status = "done"', "story"),
        ('state = "failed"', 'state = "cancelled"', "state"),
        ('terminal_actor = "agent"', 'terminal_actor = "robot"', "diagnostics"),
    ],
)
def test_a_scenarios_own_expectation_overrides_the_model(play, tmp_path, old, new, rule):
    (tmp_path / "mine.toml").write_text(SCENARIO.replace(old, new))
    result = play("", "mine", scenario=load(tmp_path, PROFILES)["mine"])
    assert result.verdict(strict=False) == "failed" and result.broken() == [rule]


@pytest.mark.parametrize("expect", ["", '[expect]\nnotice = "abandoned"\nstatus = "running"'])
@pytest.mark.parametrize(("words", "broken"), [("backoff=0.1", []), ("backoff=", ["retry"])])
def test_faults_that_nobody_outlasts_need_only_a_retry(play, tmp_path, expect, words, broken):
    story = (SHIPPED / "63e5.toml").read_text()
    (tmp_path / "mine.toml").write_text(
        f"{story}faults = [{{ status = 500, times = 25 }}]\n{expect}"
    )
    result = play(words, "mine", scenario=load(tmp_path, PROFILES)["mine"])
    assert not result.error and result.broken() == broken


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[expect]", "[expect", "line 7"),
        ("runner_status", "runner_stats", "unknown field `runner_stats` - at `expect`"),
        ('"accepted"', '"ACCEPTED"', 'at `expect.notice`. Use "abandoned", "accepted"'),
        ("story = [", 'other_tasks = "meanwhile"\nstory = [', 'needs `network = "no-reply"`'),
        ('"transition.fail", actor', '"transition.failed", actor', "`story[0].event`"),
        ("story = [", 'network = "slow"\nstory = [', '"no-reply"'),
        ('"job.succeeded"', '"job.retried"', "must end with exactly one of"),
        ("story = [", 'profiles = ["may"]\nstory = [', '"may" is not "mai" or "mb"'),
        (
            "story = [",
            'story = [{ event = "agent.callback", callback = "result" },',
            "story[0].callback",
        ),
        ("story = [", "faults = [{ status = 200 }]\nstory = [", "`faults[0].status`"),
        ("The agent", "The \udce9 agent", "line 1 is not UTF-8"),
    ],
)
def test_a_mistake_in_a_scenario_gets_its_file_place_and_cause(tmp_path, old, new, words):
    (tmp_path / "mine.toml").write_bytes(
        SCENARIO.replace(old, new).encode(errors="surrogateescape")
    )
    with pytest.raises(FileMistake) as raised:
        load(tmp_path, PROFILES)
    assert "mine.toml: " in str(raised.value) and words in str(raised.value)


@pytest.mark.parametrize("flag", ["--known-failing", "--junit"])
def test_a_path_that_cannot_be_used_is_named_before_anything_runs(flag):
    done = check(flag, f"{ROOT}/README.md/file")
    assert (done.returncode, done.stdout) == (2, "") and "README.md" in done.stderr
