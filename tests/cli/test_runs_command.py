import json
import subprocess

import pytest

from receivers.server import Server
from tests.helpers import ROOT, cli, free_port, invoke, post


@pytest.fixture
def runs(server):
    return lambda *arguments: invoke("runs", *arguments, "--url", server.url)


@pytest.mark.parametrize("extra", [[], ["--unbound"], ["--task-id", "it's $(odd) 任务"]])
def test_the_printed_curl_line_closes_the_run(runs, extra):
    curl = runs("create", "--profile", "mai", *extra).stdout.splitlines()[-1]
    reply = json.loads(subprocess.check_output(curl + " --noproxy '*'", shell=True))
    assert (reply["effect"], reply["warnings"]) == ("closed", [])


def test_callbacks_that_share_a_url_are_printed_with_their_match_fields():
    with Server(config=ROOT / "tests/shapes.toml") as server:
        lines = invoke("runs", "create", "mb", "--url", server.url).stdout.splitlines()
    [failed] = [line for line in lines if line.startswith("failed ")]
    assert json.loads(failed.partition("must have")[2][:-1]) == {"callback_kind": "outcome", "ok": False}  # fmt: skip


def test_a_run_is_created_bound_listed_and_deleted(runs):
    run = json.loads(runs("create", "mb", "--unbound", "--json").stdout)
    assert json.loads(runs("bind", run["id"], "task_cli", "--json").stdout)["task_id"] == "task_cli"
    [row] = runs("list", "--task-id", "task_cli", "--open").stdout.splitlines()[1:]
    assert row.split()[:4] == [run["id"], "mb", "running", "nothing_arrived"]
    assert row.split()[-1] == "task_cli"
    assert runs("delete", run["id"]).returncode == 0
    assert json.loads(runs("list", "--task-id", "task_cli", "--json").stdout) == {"runs": []}


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_show_prints_the_timeline_and_a_senders_text_stays_text(server, new_run, encoding):
    run = new_run()
    post(run, task_id="job_7")
    post(run, terminal_summary="[red]\x1b]0;title\x07 任务 \ud83d")
    shown = cli(
        "runs", "show", run.id, "--url", server.url, env={"PYTHONIOENCODING": encoding}
    ).stdout
    assert "409 task_id_mismatch" in shown and "the job id" in shown
    assert "200 closed, running -> failed" in shown
    assert r"[red]\u001b]0;title\u0007" in shown and "\x1b" not in shown


def test_wait_exits_0_only_for_a_closed_run(runs, new_run):
    run = new_run()
    post(run, state="done")
    waited = runs("wait", run.id, "--timeout", 0.1)
    assert waited.returncode == 1
    assert "all_rejected" in waited.stdout and "invalid_state" in waited.stdout
    post(run)
    assert runs("wait", run.id).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["show", "nobody"], "unknown_run"),
        (["create", "other"], '"mai" or "mb"'),
        (["create"], "Name a profile"),
        (["create", "mb", "--fault", "503x"], "not JSON"),
        (["wait", "x", "--timeout", "nan"], "not a duration"),
        (["list", "--admin-token", "令牌"], "ASCII"),
    ],
)
def test_a_mistake_is_named(runs, arguments, words):
    done = runs(*arguments)
    assert done.returncode != 0 and words in done.stderr


def test_a_missing_server_is_named():
    done = invoke("runs", "list", "--url", f"http://127.0.0.1:{free_port()}")
    assert done.returncode == 1 and "Connection refused" in done.stderr


def test_the_demo_tells_the_story_on_both_profiles_and_leaves_nothing(tmp_path):
    told = cli("demo", cwd=tmp_path).stdout
    outcomes = [line.split()[1:4] for line in told.splitlines() if line.startswith("    POST")]
    assert [" ".join(outcome) for outcome in outcomes] == [
        "delivery_update: 200 updated,",
        "platform_terminal: 422 unknown_reason_kind",
        "platform_terminal: 200 closed,",
        "delivery_result: 200 event_only,",
        "platform_terminal: 422 unknown_reason_kind",
        "platform_terminal: 200 closed,",
        "result: 200 event_only,",
    ]
    assert list(tmp_path.iterdir()) == []


def test_create_reads_reason_kinds_as_serve_does_and_takes_one_profile(runs):
    run = json.loads(runs("create", "mb", "--reason-kind", "a,b", "--json").stdout)
    assert run["reason_kinds"][1:] == ["a", "b"]
    assert runs("create", "mai", "--profile", "mb").returncode == 2
