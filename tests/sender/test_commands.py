"""receivers outbox"""

import json
import signal
import subprocess

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from receivers.cli.outbox import outbox
from receivers.sender import store as store_module
from receivers.sender.store import Outcome
from tests.helpers import RECEIVERS, eventually, free_port
from tests.sender.hosts import TOKEN, answer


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
def filled(host, store):
    """Each of two hosts has a dead notice, and one that waits for an hour."""
    for name in ("mai", "mb"):
        host.fail(f"https://{name}.example/a?sig=signature", f"{name}_dead", f"{name}_waits")
        first, second = sorted(store.exchange([], {f"{name}.example:443": 2}, 60))
        store.exchange([Outcome(first, "401 No"), Outcome(second, "503 Later", 3600)], {}, 60)
    return host


def test_list(filled, monkeypatch):
    monkeypatch.setattr(store_module, "_PAGE", 3)
    as_json, as_text = run(filled.url, "list", "--json").stdout, run(filled.url, "list").stdout
    first, second, *others = json.loads(as_json)
    assert first.pop("created_at") < second["next_attempt_at"] and len(others) == 2
    assert first == {
        "task_id": "mai_dead",
        "state": "dead",
        "url": "https://mai.example/a",
        "attempts": 1,
        "next_attempt_at": None,
        "last_error": "401 No",
    }
    assert "mai_dead  dead  1 attempt  https://mai.example/a\n  401 No\n" in as_text
    assert TOKEN not in as_json + as_text and "sig" not in as_json + as_text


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
def test_resend(filled, store, words, chosen):
    assert run(filled.url, "resend", *words).exit_code == 0
    due = store.exchange([], {"mai.example:443": 9, "mb.example:443": 9}, 60)
    assert sorted(notice.task_id for notice in due) == chosen


def test_drop_and_what_names_nothing(filled):
    assert run(filled.url, "drop", "mai_dead", "mb_waits").stdout == "Dropped 2 notices.\n"
    for command in ("drop", "resend"):
        assert run(filled.url, command).exit_code == 2
        done = run(filled.url, command, "typo\udcff")
        assert done.exit_code == 1 and "typo" in done.stderr
    assert run(filled.url, "resend", "--host", "https://mb.example").exit_code == 2
    assert states(filled) == {"mai_waits": "pending", "mb_dead": "dead"}


def test_status(filled, tmp_path):
    def status(*words):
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
    assert status("--overdue-after", 9999)[0] == 0

    filled.pass_time(3000)
    code, said, figures = status("--overdue-after", 9999)
    assert code == 1 and "No worker" in said and figures["unattended"] == 1

    filled.outbox.table.drop(filled.engine)
    code, said, figures = status()
    assert (code, figures["healthy"]) == (2, 0) and "pending" not in figures


def test_metrics_that_cannot_be_written(host, tmp_path):
    done = run(host.url, "status", "--prometheus", tmp_path / "missing" / "outbox.prom")
    assert done.exit_code == 2 and "No such file" in done.stderr


def test_a_database_with_no_outbox(host):
    host.outbox.table.drop(host.engine)
    for words in (["list"], ["status"], ["resend", "a"], ["drop", "a"]):
        done = run(host.url, *words)
        assert done.exit_code == 2 and "Outbox(metadata)" in done.stderr and not done.stdout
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
    assert worker.returncode == 0 and host.rows() == []
    assert "task_1 is tried again" in log and TOKEN not in log and "signature" not in log
