"""The command itself: real receivers, drivers, scenario files and what it prints."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from receivers import profiles
from receivers.cli.check_receiver import check_receiver
from receivers.conformance.receiver import control, steps
from receivers.conformance.results import HarnessError
from receivers.server import Server
from receivers.support.files import FileMistake
from receivers.support.processes import process_group
from tests.conformance.receiver.planted import planted
from tests.conformance.receiver.test_receiver_rules import ONE_PATH, play, verdict
from tests.helpers import PROFILES, ROOT, cli, free_port, is_running

DRIVER = """
import http.client, json, sys
print("a line of the driver's log", file=sys.stderr)
for line in sys.stdin:
    call, service = json.loads(line), http.client.HTTPConnection(sys.argv[1].split("/")[2])
    if call.pop("call") == "create":
        service.request("POST", "/own/runs", json.dumps(call))
    else:
        service.request("GET", f"/own/runs/{call['id']:d}")
    print(service.getresponse().read().decode(), flush=True)
"""
# The cases of the first release. Known-failing files and --only patterns name them.
FIRST_CASES = """
failed late-after-failed late-after-platform late-after-result platform platform-cancelled result
platform-no-diagnostics red-line-reason-kind red-line-state red-line-task-id red-line-token
"""
FIRST_CASES_OF_MAI = "update-then-failed update-then-platform updates-then-result"


def check(url, *arguments, profile="mb"):
    return cli("check-receiver", "--url", url, "--profile", profile, "--settle", 0, *arguments)


def test_the_stand_in_keeps_every_rule_and_shows_every_field(server):
    suite = play(server.url, "mai/* mb/*", strict=True)
    assert verdict(suite) == (0, set())
    assert [gap.how.split()[1] for gap in suite.not_checked()] == [
        "--restart",
        "--exhaustive.",
        "--log",
    ]
    first = [f"{profile}/{name}" for profile in ("mai", "mb") for name in FIRST_CASES.split()]
    first += [f"mai/{name}" for name in FIRST_CASES_OF_MAI.split()]
    assert set(first) <= {each.case.id for each in suite.played}


def test_the_stand_in_passes_with_one_url_for_every_run_and_callback(tmp_path):
    (tmp_path / "c.toml").write_text(ONE_PATH + '[profiles.mb]\nreason_kinds = ["lease_expired"]')
    only = "mb/*token mb/red-line-task-id mb/required-fields mb/*-only mb/not-an-* mb/configured-*"
    with Server(database=f"sqlite:///{tmp_path}/r.db", config=tmp_path / "c.toml") as server:
        suite = play(server.url, only, config=profiles.load(tmp_path / "c.toml"))
    assert verdict(suite) == (0, set())


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_the_example_receiver_passes():
    command = ["node", str(ROOT / "examples/receiver.mjs"), "0"]
    with process_group(command, stdout=subprocess.PIPE) as node, node.stdout:
        url = node.stdout.readline().decode().split()[-1]
        suite = play(url, "mai/* mb/*", strict=True)
    assert verdict(suite) == (0, set()) and len(suite.not_checked()) == 3


def test_a_driver_stands_in_for_the_test_routes():
    with planted("turn-stays-open:platform_terminal") as receiver:
        driver = (sys.executable, "-S", "-c", DRIVER, receiver.url)
        assert verdict(play(receiver.url, "mb/platform", driver=driver)) == (1, {"mb-platform"})


def test_a_kept_driver_is_started_once_and_ended(tmp_path):
    with planted("turn-stays-open:platform_terminal") as receiver:
        script = (
            f"import os; print(os.getpid(), file=open({str(tmp_path / 'pids')!r}, 'a')){DRIVER}"
        )
        driver = (sys.executable, "-S", "-c", script, receiver.url)
        done = check(receiver.url, "--only", "platform*", "--keep-driver", "--", *driver)
    assert done.returncode == 1 and "could not be checked" not in done.stdout, done.stdout
    assert done.stdout.count("Broken: mb-platform") == 1 and "more cases" in done.stdout
    assert f"--keep-driver -- {shlex.quote(sys.executable)}" in done.stdout
    [pid] = (tmp_path / "pids").read_text().split()
    assert not is_running(pid)


CREATED = 'read call; echo \'{"id": 1, "token": "t", "callbacks": {}}\''


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"driver": ["sh", "-c", f"{CREATED}; echo bye >&2"]}, "ended early.*bye"),
        ({"driver": ["sh", "-c", "echo Connected; cat"]}, "not JSON"),
        ({"driver": ["sh", "-c", "cat > /dev/null"], "timeout": 0.1}, "did not answer.*flush"),
        ({"driver": ["no-such-driver"]}, "Cannot start"),
        ({}, "needs a driver"),
    ],
)
def test_trouble_with_a_kept_driver_ends_the_check(options, complaint):
    with pytest.raises(HarnessError, match=complaint):
        play(f"http://127.0.0.1:{free_port()}", "mb/*", keep_driver=True, **options)


@pytest.mark.parametrize(
    ("command", "timeout", "complaint"),
    [("echo no unit; exit 5", 60, "exited with 5.*no unit"), ("sleep 60", 1, "background"), (" ", 60, "empty")],
)  # fmt: skip
def test_a_restart_command_that_fails_ends_the_check(command, timeout, complaint):
    with planted() as receiver, pytest.raises(HarnessError, match=complaint):
        play(receiver.url, "mb/restart", restart=[command], timeout=timeout)


def test_a_kept_driver_that_a_restart_ends_is_started_again(tmp_path):
    pid = tmp_path / "pid"
    script = f"import os; print(os.getpid(), file=open({str(pid)!r}, 'w'), flush=True){DRIVER}"
    (tmp_path / "a.toml").write_text('title = "A"\nsteps = [{ role = "notice", restart = true }]')
    with planted() as receiver:
        driver = (sys.executable, "-S", "-c", script, receiver.url)
        given = {"driver": driver, "keep_driver": True, "restart": [f"kill $(cat {pid})"]}
        assert verdict(play(receiver.url, "mb/a", folder=tmp_path, **given)) == (0, set())


def test_a_token_in_the_receivers_log_fails_the_check(tmp_path):
    with planted("logs-refused-tokens") as receiver:
        receiver.log = tmp_path / "service.log"
        done = check(receiver.url, "--only", "busy-day", "--seed", 5, "--log", receiver.log)
    assert done.returncode == 1 and "A token leaks. Broken: no-token-in-log" in done.stdout
    assert f"--only busy-day --log {receiver.log} --seed 5 --url" in done.stdout


def test_the_service_that_a_restart_command_starts_outlives_it(tmp_path):
    control.run_restart_command(f"sleep 60 & echo $! > {tmp_path}/pid", 30, control.Secrets())
    pid = int((tmp_path / "pid").read_text())
    assert is_running(pid)
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("driver", "complaint"),
    [
        (["sh", "-c", "echo no database >&2; exit 3"], "exited with 3"),
        (["sh", "-c", "echo no database >&2; exit 3"], "no database"),
        (["echo", "hello"], "not one JSON document"),
        (["true"], "it is empty"),
        (["echo", '{"id": 1, "callbacks": {}}'], "neither `token` nor `tokens`"),
    ],
)
def test_a_driver_that_fails_is_a_harness_error(driver, complaint):
    suite = play(f"http://127.0.0.1:{free_port()}", "mb/platform", driver=driver)
    result = suite.played[0].result
    assert verdict(suite)[0] == 2 and complaint in result.error + result.output


def test_a_failure_shows_the_request_and_the_reply_with_no_secret(tmp_path):
    with planted("403+late-409+token-in-url+shows-tokens") as receiver:
        url = receiver.url.replace("//", "//me:p%40ss:w@rd@")
        only = ("--only", "red-line-token", "--only", "late-after-result")
        done = check(url, *only, "--json", tmp_path / "j", "--junit", tmp_path / "x")
    assert done.returncode == 1
    assert f"POST {receiver.url}/hook/platform_terminal/" in done.stdout
    assert 'sent: {"type": "tobatsu.platform_terminal"' in done.stdout
    assert '409: {"said": "my own words for <token>", "debug": "<token>"}' in done.stdout
    written = done.stdout + (tmp_path / "j").read_text() + (tmp_path / "x").read_text()
    assert "p%40ss" not in written and "rd@" not in written and "me:***@127" in done.stdout
    assert not [
        run for run in receiver.runs.values() if run["token"][4:-4].lower() in written.lower()
    ]


@pytest.mark.parametrize(
    "url", ["me:secret@host", "http://me:secret/x@host", "http://me:secret x@host"]
)
def test_a_url_that_cannot_be_read_is_not_shown(url):
    with pytest.raises(HarnessError, match="--url") as error:
        play(url, "mb/platform")
    assert "secret" not in str(error.value)


def test_the_help_shows_the_common_flags_first():
    text = CliRunner().invoke(check_receiver, ["--help"]).output
    words = [
        "Options:",
        "--url",
        "--restart",
        "Choosing cases:",
        "--exhaustive",
        "Time:",
        "--settle",
    ]
    assert re.search("(?s:.*)".join(words), text)


def error_of(url, **options):
    suite = play(url, "mb/platform", **options)
    assert verdict(suite)[0] == 2
    return suite.played[0].result.error


def test_a_receiver_that_cannot_be_driven_is_a_harness_error(database):
    nobody = f"http://127.0.0.1:{free_port()}"
    assert f"POST {nobody}/_control/runs got no reply" in error_of(nobody)
    with planted("never-answers") as receiver:
        assert f"POST {receiver.url}/hook/platform_terminal/2 got no reply" in error_of(
            receiver.url
        )
    with Server(database=database, admin_token="admin-secret") as server:
        assert f"{server.url}/_control/runs got 401. Give it --admin-token" in error_of(server.url)
        assert "driver" in error_of(f"{server.url}/wrong", admin_token="admin-secret")
        assert verdict(play(server.url, "mb/platform", admin_token="admin-secret"))[0] == 0


def test_a_harness_error_shows_no_token():
    with planted("never-answers+token-in-url") as receiver:
        error = play(receiver.url, "mb/result").played[0].result.error
    assert "?token=<token> got no reply" in error


def test_a_scenario_in_the_first_format_is_played_as_written(tmp_path):
    (tmp_path / "mine.toml").write_text("""
title = "Mine"
steps = [
    { callback = "result", task_id = "job", rule = "task-id", http_status = 409, run = "open" },
    { callback = "result", rule = "mb-result", http_status = 200, run = "done" },
]""")
    with planted() as receiver:  # It does not look at the task id of a business callback.
        assert verdict(play(receiver.url, "mb/mine", folder=tmp_path)) == (1, {"task-id"})


def test_late_callbacks_can_be_sent_at_once(tmp_path):
    text = 'title = "A"\nsteps = [{ role = "notice" }]\nat_once = [{ role = "result" }, { role = "failed" }]'
    (tmp_path / "a.toml").write_text(text)
    for quirk, expected in ("", (0, set())), ("late-closed-at", (1, {"mb-late:wrong"})):
        with planted(quirk) as receiver:
            assert verdict(play(receiver.url, "mb/a", folder=tmp_path)) == expected


def test_callbacks_can_be_sent_at_once_to_separate_runs(tmp_path):
    racers = ", ".join(['{ role = "notice" }'] * 8)
    (tmp_path / "a.toml").write_text(f'title = "A"\nseparate_runs = true\nat_once = [{racers}]')
    for quirk, expected in ("", (0, set())), ("shared-body", (1, {"text-kept:wrong"})):
        with planted(quirk) as receiver:
            assert verdict(play(receiver.url, "mb/a", folder=tmp_path)) == expected


def test_one_folder_serves_both_profiles(server, tmp_path):
    (tmp_path / "a.toml").write_text('title = "A"\nsteps = [{ role = "result" }]')
    (tmp_path / "b.toml").write_text(
        'title = "B"\nprofiles = ["mai"]\nsteps = [{ callback = "delivery_update" }]'
    )
    suite = play(server.url, "mai/* mb/*", folder=tmp_path)
    assert [each.case.id for each in suite.played] == ["mai/a", "mai/b", "mb/a"]
    assert verdict(suite) == (0, set())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('steps = [{ callback = "delivery_result" }]', r"steps\[0\].callback"),
        ('steps = [{ role = "result", rule = "mai-result" }]', r"steps\[0\].rule"),
        ('steps = [{ role = "result", callback = "result" }]', "exactly one of"),
        ('steps = [{ role = "notice", token = "mine" }]', '"other-run"'),
        ('profiles = ["nb"]\nsteps = [{ role = "result" }]', r"profiles\[0\]"),
        ('at_once = [{ role = "result" }]', "at least two"),
        ('at_once = [{ role = "result", token = "none" }, { role = "notice" }]', "unknown field"),
        ("steps = []", "at least one"),
    ],
)
def test_a_mistake_in_a_scenario_is_named(tmp_path, text, complaint):
    (tmp_path / "mine.toml").write_text(f'title = "Mine"\n{text}')
    with pytest.raises(FileMistake, match=rf"mine\.toml.*{complaint}"):
        steps.load(tmp_path, PROFILES, ["mb"])
