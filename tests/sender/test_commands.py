"""receivers outbox"""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from receivers.cli.outbox import outbox
from receivers.sender import database as database_module
from receivers.sender import rows
from receivers.sender.heartbeat import Heartbeat
from receivers.sender.queue import AttemptResult
from tests.helpers import RECEIVERS, eventually, free_port
from tests.sender.hosts import TOKEN, answer, row


def run(database, *words):
    arguments = [*map(str, words), "--database", database]
    return CliRunner().invoke(outbox, arguments, catch_exceptions=False)


def states(host):
    items = json.loads(run(host.url, "list", "--json").stdout)
    return {item["task_id"]: item["state"] for item in items}


def metrics(file):
    families = text_string_to_metric_families(file.read_text())
    return {each.name.removeprefix("receivers_outbox_"): each.samples[0].value for each in families}


@pytest.fixture
def filled(host, queue):
    """Each of two hosts has a dead notice, and one that waits for an hour."""
    for name in ("mai", "mb"):
        url = f"https://{name}.example/a?sig=signature"
        host.fail(url, f"{name}_dead", f"{name}_waits", caller_run_id="gwr_1")
        queue.take_in_all()
        claims = queue.exchange([], {f"{name}.example:443": 2}, 60)[1]
        first, second = sorted((each.callback for each in claims), key=lambda each: each.task_id)
        outcomes = [
            AttemptResult(first, False, 422, "422 No"),
            AttemptResult(second, False, 503, "503", 3600),
        ]
        queue.exchange(outcomes, {}, 60)
    return host


def test_list(filled, monkeypatch):
    monkeypatch.setattr(rows, "PAGE", 3)
    as_json, as_text = run(filled.url, "list", "--json").stdout, run(filled.url, "list").stdout
    first, second, *others = json.loads(as_json)
    assert first.pop("created_at") < second["next_attempt_at"] and len(others) == 2
    assert first == {
        "task_id": "mai_dead",
        "caller_run_id": "gwr_1",
        "kind": "notice",
        "state": "dead",
        "host": "mai.example:443",
        "url": "https://mai.example/a",
        "attempts": 1,
        "next_attempt_at": None,
        "delivered_at": None,
        "last_status": 422,
        "last_reply": "422 No",
        "last_error": "422 No",
    }
    assert (
        "mai_dead  dead  1 attempt  https://mai.example/a\n" in as_text and "  422 No\n" in as_text
    )
    assert TOKEN not in as_json + as_text and "sig" not in as_json + as_text


def test_rows_that_no_worker_has_taken_in_are_counted(filled, monkeypatch):
    monkeypatch.setattr(rows, "PAGE", 3)
    corrected = row("mai_dead", token="corrected", caller_run_id="gwr_1")
    filled.insert(row("new"), row("ok", state="done"), row("wrong", url=None), corrected)
    assert states(filled) == {
        "new": "pending",
        "wrong": "dead",
        "mai_dead": "pending",
        "mai_waits": "pending",
        "mb_dead": "dead",
        "mb_waits": "pending",
    }
    for task_id in ("new", "mai_dead"):
        [item] = json.loads(run(filled.url, "show", task_id, "--json").stdout)
        assert item["state"] == "pending"
    assert "5 pending" in run(filled.url, "status").stdout and len(filled.rows("intake")) == 4
    assert run(filled.url, "drop", "new").stdout == "Dropped 1 callback.\n"


def test_show(host, receiver):
    mai = receiver(answer(503), answer(200, b"<html>\nBack soon"))
    host.insert(
        row(url=f"{mai.url}/a?sig=signature", caller_run_id="gwr_1"), row("ok", state="done")
    )
    with host.working():
        eventually(host.is_empty)
    host.insert(row(caller_run_id="gwr_2", body="{}"))
    first, second = json.loads(run(host.url, "show", "task_1", "--json").stdout)
    assert first["created_at"] <= first["delivered_at"] and first["url"] == f"{mai.url}/a"
    names = "state", "caller_run_id", "kind", "attempts", "last_status", "last_reply", "last_error"
    assert [first[name] for name in names] == [
        "delivered",
        "gwr_1",
        "notice",
        2,
        200,
        "200 OK: <html>",
        None,
    ]
    assert [second[name] for name in names] == ["pending", "gwr_2", "business", 0, None, None, None]
    assert "for the run gwr_1, stored at 20" in run(host.url, "show", "task_1").stdout

    done = run(host.url, "show", "ok")
    assert done.exit_code == 0 and "no notice was due" in done.stdout
    assert json.loads(run(host.url, "show", "ok", "--json").stdout) == []
    assert run(host.url, "show", "typo\udcff").exit_code == 1


def test_a_task_id_stays_text_in_a_terminal(host):
    assert states(host) == {}
    host.fail("ftp://mai.example", "\x1b[2J\n失败")
    assert run(host.url, "list").stdout.startswith("\\u001b[2J\\n失败  dead")


@pytest.mark.parametrize(
    ("words", "chosen"),
    [
        (["mai_dead", "mb_waits"], ["mai_dead", "mb_waits"]),
        (["--dead"], ["mai_dead", "mb_dead"]),
        (["--host", "mb.example"], ["mb_dead", "mb_waits"]),
        (["--host", "mb.example:443", "--dead"], ["mb_dead"]),
    ],
)
def test_resend_and_drop_choose_alike(filled, queue, words, chosen):
    assert run(filled.url, "resend", *words).exit_code == 0
    due = queue.exchange([], {"mai.example:443": 9, "mb.example:443": 9}, 60)[1]
    assert sorted(each.callback.task_id for each in due) == chosen
    filled.execute("UPDATE callback_queue SET due_at = NULL WHERE task_id LIKE '%dead'")
    before = set(states(filled))
    assert run(filled.url, "drop", *words).exit_code == 0
    assert sorted(before - set(states(filled))) == chosen


def test_drop_and_what_names_nothing(filled):
    assert run(filled.url, "drop", "mai_dead", "mb_waits").stdout == "Dropped 2 callbacks.\n"
    for command in ("drop", "resend"):
        assert run(filled.url, command).exit_code == 2
        done = run(filled.url, command, "typo\udcff")
        assert done.exit_code == 1 and "typo" in done.stderr
    assert run(filled.url, "resend", "--host", "https://mb.example").exit_code == 2
    assert states(filled) == {"mai_waits": "pending", "mb_dead": "dead"}


def test_status(filled, store, tmp_path):
    def status(*words, has_worker=True):
        if has_worker:
            Heartbeat(store.database).report(None)
        done = run(filled.url, "status", "--prometheus", tmp_path / "outbox.prom", *words)
        return done.exit_code, done.output, metrics(tmp_path / "outbox.prom")

    code, said, figures = status()
    assert code == 1 and "2 pending, 0 overdue, 2 dead." in said
    assert (figures["healthy"], figures["pending"], figures["dead"]) == (0, 2, 2)

    run(filled.url, "drop", "mai_dead", "mb_dead")
    code, said, figures = status()
    assert (code, figures["healthy"]) == (0, 1)

    filled.pass_time(1000)
    code, said, figures = status()
    assert code == 1 and "Overdue: 2" in said and figures["oldest_age_seconds"] >= 1000
    assert status("--overdue-after", 9999)[0] == status("--overdue-after", "1h")[0] == 0

    filled.pass_time(60)
    code, said, figures = status("--overdue-after", 9999, has_worker=False)
    assert code == 1 and "No worker" in said and figures["unattended"] == 1

    filled.outbox.table.drop(filled.engine)
    code, said, figures = status()
    assert (code, figures["healthy"]) == (2, 0) and "pending" not in figures


def test_each_outbox_has_series_of_its_own(host, tmp_path):
    def sources(database, *words):
        run(database, "status", "--prometheus", tmp_path / "outbox.prom", *words)
        families = text_string_to_metric_families((tmp_path / "outbox.prom").read_text())
        [source] = {sample.labels["source"] for each in families for sample in each.samples}
        return source

    down = f"postgresql://me:secret@127.0.0.1:{free_port()}/x"
    found = {sources(host.url), sources(down, "--schema", "other"), sources(down)}
    assert len(found) == 3 and "secret" not in str(found)


def test_metrics_that_cannot_be_written(host, tmp_path):
    (tmp_path / "file").touch()
    done = run(host.url, "status", "--prometheus", tmp_path / "file" / "outbox.prom")
    assert done.exit_code == 2 and "cannot be written" in done.stderr


def test_status_names_a_lock_on_an_sqlite_file(tmp_path, monkeypatch):
    monkeypatch.setattr(database_module, "LOCK_SECONDS", 0.1)
    url = f"sqlite:///{tmp_path}/platform.db"
    run(url, "init")
    assert "No worker is running" in run(url, "status").stdout
    with closing(sqlite3.connect(tmp_path / "platform.db")) as someone:
        someone.execute("BEGIN IMMEDIATE")
        done = run(url, "status")
    assert (
        done.exit_code == 1 and "database is locked" in done.stdout and "Start" not in done.stdout
    )


def test_a_database_with_no_outbox(host):
    host.metadata.drop_all(host.engine)
    for words in (["list"], ["status"], ["resend", "a"], ["drop", "a"]):
        done = run(host.url, *words)
        assert done.exit_code == 2 and "receivers outbox init" in done.stderr and not done.stdout
    done = subprocess.run([*RECEIVERS, "outbox", "work", "--database", host.url], timeout=60)
    assert done.returncode == 2


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("sqlite:///{folder}/absent.db", "does not exist"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
        ("mysql://me:secret@127.0.0.1/x", "must be a URL like"),
        ("me:secret", "must be a URL like"),
        ("postgresql://me:p@secret@127.0.0.1/x", "%40"),
        ("postgresql://me:secret@127.0.0.1:{port}/x?password=secret", "postgres"),
    ],
)
def test_a_database_that_cannot_be_used(tmp_path, url, words):
    (tmp_path / "notes.txt").write_text("notes" * 99)
    done = run(url.format(folder=tmp_path, port=free_port()), "status")
    assert done.exit_code == 2 and words in done.stderr and "secret" not in done.output
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_work_finishes_what_it_holds_after_sigterm(host, receiver):
    def stop_the_worker_first(handler):
        worker.send_signal(signal.SIGTERM)
        answer(200)(handler)

    mai = receiver(answer(503, TOKEN.encode()), stop_the_worker_first)
    command = [*RECEIVERS, "outbox", "work", "--database", host.url, "--allow-host", "127.0.0.1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            host.fail(f"{mai.url}/?sig=signature")
            eventually(lambda: worker.poll() is not None, 60)
        finally:
            worker.kill()
        log = worker.stderr.read()
    assert worker.returncode == 0 and host.is_empty()
    assert "is tried again" in log and TOKEN not in log and "signature" not in log
