"""`runs submit` and `Receiver.submit`, against small platforms on real sockets."""

import json
import threading
import time
from contextlib import ExitStack

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from receivers.assertions import Receiver, SubmitError
from receivers.caller import handover
from receivers.client import Client
from receivers.contract import samples
from receivers.server import Server
from tests.helpers import eventually, free_port, invoke, request

TAKEN = {"task_id": "task_1"}


@pytest.fixture
def platform():
    """Serves a function of the request, which returns a Response or the JSON of a 202."""

    def start(take):
        @Request.application
        def app(posted):
            reply = take(posted)
            return reply if isinstance(reply, Response) else Response(json.dumps(reply), 202)

        server = make_server("127.0.0.1", 0, app)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.port}/tasks"

    with ExitStack() as stack:
        yield start


@pytest.fixture
def submit(server, platform):
    def run(take, *flags):
        return invoke("runs", "submit", "mb", "--to", platform(take), "--url", server.url, *flags)

    return run


def notify(envelope, task_id="task_1"):
    callback = envelope["platform_terminal_callback"]
    body = samples.notice(task_id, envelope["caller_run_id"])
    headers = {"Authorization": f"Bearer {callback['token']}"}
    return request("POST", callback["url"], body, headers).status


def test_a_task_that_fails_later_closes_its_run(submit, client):
    def fail_once_bound(envelope):
        eventually(lambda: client.get_run(envelope["caller_run_id"]).task_id)
        notify(envelope)

    def take(posted):
        threading.Thread(target=fail_once_bound, args=(posted.json,)).start()
        return TAKEN

    done = submit(take)
    outcome, event = done.stdout.splitlines()
    assert done.returncode == 0 and outcome.endswith("is failed, closed by platform_terminal.")
    assert "platform_terminal: 200 closed" in event
    assert "our guess (assumed)" in done.stderr and "Warning" not in done.stderr


def test_a_silent_platform_gets_exit_1_and_the_diagnosis(submit):
    done = submit(lambda _: TAKEN, "--timeout", 2)
    assert done.returncode == 1 and "is still running: nothing_arrived" in done.stdout


@pytest.mark.parametrize(
    ("task_id", "exit_code", "codes"),
    [("task_1", 0, ["task_not_bound", None]), ("job_7", 1, ["task_not_bound", "task_id_mismatch"])],
)
def test_a_notice_sent_once_before_the_reply_is_judged_once_the_run_is_bound(
    submit, task_id, exit_code, codes
):
    done = submit(lambda posted: notify(posted.json, task_id) and TAKEN, "--timeout", 2, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, [event["code"] for event in report["events"]]) == (exit_code, codes)
    assert "sent again" in report["warnings"][0] and report["run"]["task_id"] == "task_1"


@pytest.mark.parametrize(("task_id", "exit_code"), [("task_1", 0), ("job_7", 1)])
def test_a_platform_that_retries_before_it_answers_is_not_left_waiting(
    submit, monkeypatch, task_id, exit_code
):
    monkeypatch.setattr(handover, "DEADLOCK_CHECK_SECONDS", 0.05)
    done = submit(lambda posted: eventually(lambda: notify(posted.json, task_id) == 200) and TAKEN)
    assert done.returncode == exit_code and "kept retrying" in done.stderr
    assert "sent again" not in done.stderr  # Its own retry arrived.
    assert ("task_id_mismatch" in done.stdout) == bool(exit_code)


def test_a_template_headers_and_the_place_of_the_task_id(submit, tmp_path):
    def take(posted):
        assert (posted.headers["X-Key"], posted.user_agent.string) == ("a: b", "mine")
        assert posted.json["prompt"] == 'say "a=b"'
        notify(posted.json["caller"], "42")
        return {"tasks": [{"id": 42}]}

    caller = {name: "{{" + name + "}}" for name in ("caller_run_id", "platform_terminal_callback")}
    (tmp_path / "t.json").write_text(json.dumps({"caller": caller, "prompt": "{{prompt}}"}))
    flags = ["--template", tmp_path / "t.json", "--set", 'prompt=say "a=b"']
    flags += ["-H", "X-Key: a: b", "-H", "user-agent: mine", "--task-id-at", "tasks.0.id"]
    done = submit(take, *flags)
    assert done.returncode == 0 and "guess" not in done.stderr


@pytest.mark.parametrize(
    ("take", "flags", "words"),
    [
        (lambda posted: Response(f"{posted.headers['X-Key']} {posted.data}", 422), [], "with 422: Key <token>"),
        (lambda _: Response(None, 307, {"Location": "/tasks/"}), [], "redirects to /tasks/"),
        (lambda _: Response("<html>"), [], 'no task id at "task_id"'),
        (lambda _: {"id": "task_1"}, [], "--task-id-at"),
        (lambda _: {"task_id": None}, [], "no task id"),
        (lambda _: {"task_id": "a\nb"}, [], "could not be bound"),
        (lambda _: time.sleep(0.3), ["--timeout", 0.05], "did not answer the envelope"),
        (None, ["-H", "secret-of-the-platform"], "'NAME: VALUE'"),
        (None, ["-H", "A: b\r\nC: d"], "visible ASCII"),
        (None, ["-H", "x-key: again"], "given twice"),
        (None, ["--template", "missing.json"], "No such file"),
    ],
)  # fmt: skip
def test_a_task_that_was_not_handed_over_is_exit_2(submit, take, flags, words):
    done = submit(take, "-H", "X-Key: Key secret-of-the-platform", *flags)
    assert done.returncode == 2 and words in done.stderr
    assert "cbt_" not in done.stdout + done.stderr and "secret-of" not in done.stdout + done.stderr


def test_a_missing_stand_in_is_no_verdict():
    nowhere = f"http://127.0.0.1:{free_port()}"
    done = invoke("runs", "submit", "mb", "--to", nowhere, "--url", nowhere)
    assert done.returncode == 2 and "No receivers answer" in done.stderr


def test_from_python_when_only_the_platform_can_reach_the_public_url(platform):
    public = f"http://127.0.0.1:{free_port()}"

    def take(posted):
        assert notify(json.loads(posted.data.decode().replace(public, server.url))) == 503
        return TAKEN

    with Server(public_url=f"{public}/mocks") as server:
        with pytest.warns(UserWarning, match="sent again"):
            run = Receiver(Client(server.url), "mai").submit(platform(take))
        assert run.assert_closed(by="platform_terminal").task_id == run.task_id == "task_1"


@pytest.mark.parametrize("to", ["http://127.0.0.1:{}", "127.0.0.1:{}", "http://[:{}"])
def test_from_python_a_platform_that_cannot_be_reached_is_an_error(client, to):
    with pytest.raises(SubmitError, match="could not be delivered"):
        Receiver(client, "mb").submit(to.format(free_port()))
