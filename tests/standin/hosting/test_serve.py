import json
import os
import re
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from sqlalchemy import text

from receivers.cli.serve import serve
from receivers.client import Client
from receivers.server import Server, SetupError
from receivers.standin.hosting import tuning
from receivers.standin.store.database import open_database
from tests.helpers import connect, eventually, free_port, head, invoke, post, request, serving


def test_each_callback_logs_one_line_and_a_closed_run_survives_a_restart(database):
    with serving("--database", database, stderr=subprocess.PIPE) as server:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+", server.url)
        run = server.client.create_run("mb", id="r1")
        post(run, state="a\nb\x1b[31m")
        post(run)
        server.terminate()
        refused, closed = server.stderr.read().splitlines()
        assert server.wait(20) == 0
    assert r'mb r1 platform_terminal: 422 invalid_state (agreed): state is "a\nb\u001b' in refused
    assert closed.endswith(
        "mb r1 platform_terminal: 200 closed, running -> failed (mb-platform, agreed)"
    )
    with serving("--database", database) as server:
        assert server.client.get_run("r1").closed_by == "platform_terminal"


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_the_working_threads_share_one_core_and_the_main_thread_stays_free(database):
    def cores_of_the_workers():
        threads = {int(task.name) for task in Path(f"/proc/{server.pid}/task").iterdir()}
        with suppress(ProcessLookupError):  # An idle thread has just ended.
            return set().union(*map(os.sched_getaffinity, threads - {server.pid}))
        return set()

    with serving("--database", database) as server:
        assert post(server.client.create_run("mb")).status == 200
        eventually(lambda: len(cores_of_the_workers()) == 1)
        assert os.sched_getaffinity(server.pid) == os.sched_getaffinity(0)


def test_a_log_that_nobody_reads_stops_no_callback(database):
    with serving("--database", database, stderr=subprocess.PIPE) as server:
        run = server.client.create_run("mb")
        assert {post(run, state="x" * 200).status for _ in range(400)} == {422}  # over 64 KiB
        server.terminate()
        assert server.wait(20) == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_what_is_in_flight(database, stop):
    with serving("--database", database) as server, ThreadPoolExecutor() as pool:
        slow = server.client.create_run("mb", faults=[{"delay": 60}])
        uploading, idle = server.client.create_run("mb"), server.client.create_run("mb")
        with connect(server.url) as upload, connect(server.url) as wait:
            upload.sendall(head(uploading, "failed", "Content-Length: 2") + b"{")
            path = f"/_control/runs/{idle.id}/wait?timeout=300"
            wait.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            delayed = pool.submit(post, slow)
            eventually(lambda: server.client.events(slow.id))

            server.send_signal(stop)

            assert delayed.result(20).status == 200
            assert b'"closed": false' in wait.recv(9999)
            upload.sendall(b"}")
            assert upload.recv(99).startswith(b"HTTP/1.1 200")
        assert server.wait(20) == 0


def test_pipelined_requests_are_answered_in_order_even_after_the_client_stops_sending(
    server, new_run
):
    run = new_run("mai", faults=[{"delay": 0.2}])
    with connect(server.url) as connection:
        for callback in ("delivery_update", "failed", "delivery_result"):
            connection.sendall(head(run, callback, "Content-Length: 2") + b"{}")
            eventually(lambda: Client(server.url).events(run.id))  # The rest arrive meanwhile.
        connection.shutdown(socket.SHUT_WR)
        effects = re.findall(rb'"effect":"(\w+)"', connection.makefile("rb").read())
    assert effects == [b"updated", b"closed", b"event_only"]


def test_a_callback_counts_although_its_sender_does_not_wait_for_the_reply(server, client, run):
    with connect(server.url) as connection:
        connection.sendall(head(run, "failed", "Content-Length: 2") + b"{}")
    assert client.wait(run.id, 20).closed


def test_every_flag_is_also_a_variable(database):
    env = {
        "RECEIVERS_DATABASE": database,
        "RECEIVERS_HOST": "localhost",
        "RECEIVERS_REASON_KIND": "one, two",
        "RECEIVERS_MAX_BODY": "10",
        "RECEIVERS_PUBLIC_URL": "http://receivers.example",
        "RECEIVERS_ADMIN_TOKEN": "admin-secret",
    }
    with serving(env=env) as server:
        assert server.url.startswith("http://localhost:")
        assert request("GET", f"{server.url}/_control/runs").status == 401
        run = json.loads(
            invoke("runs", "create", "mb", "--json", env=env | {"RECEIVERS_URL": server.url}).stdout
        )
        assert run["reason_kinds"][1:] == ["one", "two"]
        url = run["callbacks"]["failed"].replace("http://receivers.example", server.url)
        assert (
            request("POST", url, b" " * 11, {"Authorization": f"Bearer {run['token']}"}).status
            == 413
        )


def test_the_port_variable_of_a_kubernetes_service_is_ignored_with_a_warning(monkeypatch, capsys):
    monkeypatch.setenv("RECEIVERS_PORT", "tcp://10.0.0.11:8963")
    assert serve.make_context("serve", []).params["port"] == 8963
    [warning] = capsys.readouterr().err.splitlines()
    assert warning.startswith("Warning: RECEIVERS_PORT")
    assert serve.make_context("serve", ["--port", "1"]).params["port"] == 1
    monkeypatch.setenv("RECEIVERS_PORT", "2")
    assert serve.make_context("serve", []).params["port"] == 2
    assert capsys.readouterr().err == ""


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # Pytest keeps its own handlers.
    monkeypatch.setattr(tuning, "for_serving", lambda: pytest.fail("The server started."))

    def start(*arguments):
        done = invoke("serve", *arguments, env={"RECEIVERS_PORT": "0"})
        assert (done.returncode, done.stdout) == (1, "")
        [line] = done.stderr.splitlines()
        return line

    return start


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--host", "0.0.0.0"], "--admin-token"),
        (["--database", "sqlite:///no/such/folder/x.db"], "unable to open"),
        (["--database", "sqlite:///notes.txt"], "not a database"),
        (["--database", "sqlite://"], "needs a file"),
        (["--database", "receivers.db"], "sqlite:///"),
        (["--database", "mysql://127.0.0.1/x"], "postgresql://"),
        (["--public-url", "receivers.example"], "http://host:8963"),
        (["--max-body", "0"], "body limit"),
    ],
)
def test_a_bad_setting_gets_one_clear_line(refusal, tmp_path, arguments, words):
    (tmp_path / "notes.txt").write_text("not a database, and long enough to show it " * 9)
    assert words in refusal(*arguments)


def test_a_busy_port_gets_one_clear_line_and_no_database(refusal, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "already in use" in refusal("--port", busy.getsockname()[1])
    assert list(tmp_path.iterdir()) == []


def test_an_unreachable_postgresql_gets_one_line_without_the_password(refusal):
    pytest.importorskip("psycopg")
    line = refusal("--database", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x")
    assert "Cannot open the database" in line and "hunter2" not in line


def test_a_database_from_a_newer_release_gets_one_clear_line(refusal, database):
    Server(database=database).stop()
    with open_database(database).writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    assert "newer release" in refusal("--database", database)


def test_a_stopped_server_leaves_no_thread_behind(database):
    before = set(threading.enumerate())
    with Server(database=database) as server:
        assert request("GET", f"{server.url}/healthz").json()["status"] == "ok"
    eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"port": 65536}, "from 0 to 65535"),
        ({"reason_kinds": "agent_failed"}, "a list of names"),
        ({"database": "sqlite:///file::memory:?uri=true"}, "needs a file"),
        ({"database": "postgresql://me@one:1,two:2/x"}, "host=one:5432&host=two"),
        ({"database": "sqlite:///never.db?timeout=5s"}, "An option in the database's URL"),
    ],
)
def test_a_wrong_setting_is_named(settings, words):
    with pytest.raises(SetupError, match=words):
        Server(**settings)


@pytest.mark.parametrize(
    "start",
    ["GET http://[ HTTP/1.1", "POST / HTTP/1.1\r\nContent-Length: " + "9" * 5000, "NONSENSE"],
    ids=["target", "length", "line"],
)
def test_a_request_that_is_not_http_gets_problem_details(server, start):
    with connect(server.url) as connection:
        connection.sendall(f"{start}\r\nHost: x\r\n\r\n".encode())
        reply = connection.makefile("rb").read()
    assert reply.split()[1] == b"400" and b'"bad_request"' in reply
