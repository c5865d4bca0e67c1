import json
import sqlite3
import stat
import threading
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from time import time

import pytest

from receivers.contract.notice import Ending
from receivers.contract.story import Caller
from receivers.sender import adapter, courier
from receivers.sender.delivery import MAX_RETRY_AFTER, Policy, Undelivered, attempt, deliver
from receivers.sender.outbox import Outbox
from tests.helpers import cli, free_port

AT_ONCE = Policy(backoff=0)
FAILS = {"event": "job.failed"}


def ending(run, state="failed", summary=None):
    return Ending(
        task_id=run.task_id,
        run_id="run_1",
        state=state,
        actor="agent",
        event_type="transition.fail",
        summary=summary,
        runner_status="success",
    )


def caller(run):
    return Caller(caller_run_id=run.id, token=run.token, callbacks=run.callbacks)


def script(run, story, **changes):
    return {
        "version": 2,
        "task": {"task_id": run.task_id},
        "caller": {"caller_run_id": run.id, "token": run.token, "callbacks": run.callbacks},
        "story": story,
    } | changes


@pytest.fixture
def outbox(tmp_path):
    return Outbox(tmp_path / "outbox.db")


@contextmanager
def answering(retry_after):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response_only(503)
            self.send_header("Retry-After", retry_after)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"


def test_a_summary_is_cut_and_carries_no_token(run, client, outbox):
    outbox.end_task(ending(run, summary=run.token + "x" * 20_000_000), caller(run))
    courier.drain(outbox, AT_ONCE, pytest.fail)
    summary = json.loads(client.event_body(run.id, 1))["terminal_summary"]
    assert summary == "<token>" + "x" * 3993 + "… (20,000,007 characters)"


@pytest.mark.parametrize("faults", [[], [{"status": 403}]], ids=["delivered", "given up"])
def test_the_token_is_kept_in_a_private_file_and_then_erased(new_run, outbox, tmp_path, faults):
    run, file = new_run(faults=faults), tmp_path / "outbox.db"
    outbox.end_task(ending(run), caller(run))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and run.token.encode() in file.read_bytes()
    courier.drain(outbox, AT_ONCE, print)
    assert list(tmp_path.iterdir()) == [file] and run.token.encode() not in file.read_bytes()


def test_a_tasks_end_is_not_stored_without_its_notice(new_run, outbox):
    run = new_run()
    with pytest.raises(sqlite3.IntegrityError):
        outbox.end_task(ending(run), Caller(caller_run_id="x", token=None, callbacks=run.callbacks))
    outbox.end_task(ending(run), caller(run))
    assert outbox.earliest().task_id == run.task_id


def test_the_first_end_of_a_task_stands(new_run, outbox):
    run = new_run()
    outbox.end_task(ending(run, "done"), caller(run))
    outbox.end_task(ending(run), caller(run))
    assert outbox.earliest() is None


@pytest.mark.parametrize("when", ["before-send", "between-attempts"])
def test_the_courier_is_really_killed_and_the_notice_arrives(new_run, client, when):
    run = new_run(faults=[{"status": 503}])
    story = script(run, [FAILS, {"event": "sender.crash", "when": when}])
    done = cli("reference-sender", input=json.dumps(story))
    assert (done.returncode, done.stderr) == (0, f"The courier was killed ({when}).\n")
    assert [event.http_status for event in client.events(run.id)] == [503, 200]


@pytest.mark.parametrize(
    ("fault", "attempts", "words"),
    [
        ({"status": 502}, 4, "502"),
        ({"status": 413, "retry_after": 0}, 1, "413"),
        ({"status": 302, "location": "/moved"}, 1, 'redirect to "/moved" was not followed'),
    ],
)
def test_retries_are_bounded_and_only_for_what_may_pass(new_run, client, fault, attempts, words):
    run = new_run(faults=[fault | {"times": 99}])
    with pytest.raises(Undelivered, match=words):
        deliver(run.callbacks["failed"], run.token, {}, AT_ONCE)
    assert len(client.events(run.id)) == attempts


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("9" * 400, MAX_RETRY_AFTER),
        (formatdate(time() + 86_400, usegmt=True), MAX_RETRY_AFTER),
        (formatdate(0, usegmt=True), 0),
        ("9" * 5000, 0),
        (f"Sun, 06 Nov 1994 08:49:37 +{'9' * 400}", 0),
        ("soon", 0),
        ("-1", 0),
    ],
    ids=["seconds", "huge", "date", "past", "5000 digits", "huge zone", "word", "negative"],
)
def test_no_retry_after_ends_the_retries_or_stalls_them(header, seconds):
    with answering(header) as url, pytest.raises(Undelivered) as raised:
        attempt(url, "token", b"", timeout=30)
    assert (raised.value.may_pass, raised.value.retry_after) == (True, seconds)


def test_an_absent_receiver_is_named():
    with pytest.raises(Undelivered, match="Connection refused"):
        deliver(f"http://127.0.0.1:{free_port()}/", "token", {}, AT_ONCE)


@pytest.mark.parametrize(
    ("story", "changes", "words"),
    [
        ([], {}, "must end with exactly one of"),
        ([FAILS, FAILS], {}, "must end with exactly one of"),
        ([FAILS, {"event": "transition.fail", "actor": "user"}], {}, "must end with"),
        ([{"event": "transition.fail"}, FAILS], {}, "needs an `actor`"),
        ([{"event": "agent.callback"}, FAILS], {}, "needs a `callback`"),
        ([{"event": "agent.callback", "callback": "nope"}, FAILS], {}, 'no URL for "nope"'),
        ([FAILS, {"event": "sender.crash"}], {}, "needs a `when`"),
        ([{"event": "sender.crash", "when": "before-send"}, FAILS], {}, "must be the last"),
        ([{"event": "sibling.started"}, FAILS], {}, "needs a `task`"),
        ([{"event": "job.lost"}], {"version": 1}, "needs `version` 2"),
        ([FAILS], {"version": 3}, "version"),
        ([FAILS], {"task": {"task_id": ""}}, "task.task_id"),
        ([FAILS], {"task": {"task_id": "\ud83d"}}, "task.task_id"),
    ],
)
def test_a_malformed_story_is_refused_with_its_cause(new_run, story, changes, words):
    with pytest.raises(adapter.BadScript) as raised:
        adapter.read(json.dumps(script(new_run(), story, **changes)).encode())
    assert words in str(raised.value)


def test_the_command_exits_2_without_a_story():
    done = cli("reference-sender", input="")
    assert done.returncode == 2 and "holds no story" in done.stderr
