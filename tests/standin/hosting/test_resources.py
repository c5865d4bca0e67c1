"""Threads, temporary files and file descriptors are bounded, and are given back."""

import os
import resource
import socket
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from receivers.client import Client
from receivers.server import Server
from receivers.standin.hosting.listener import Acceptor, Listener
from tests.helpers import connect, eventually, head, is_up, post, problem, request, serving

needs_linux = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit and /proc")


def open_files(server, folder):
    targets = []
    for link in Path(f"/proc/{server.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(link.readlink())
    return [target for target in targets if target.is_relative_to(folder)]


def cpu_seconds(server):
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "spool").mkdir()
    return tmp_path / "spool"


def test_an_idle_server_has_few_threads_before_and_after_many_waits(database):
    before = set(threading.enumerate())

    def threads():
        return len(set(threading.enumerate()) - before)

    with Server(database=database) as server, ExitStack() as stack:
        assert threads() <= 16
        run = Client(server.url).create_run("mb")
        wait = f"GET /_control/runs/{run.id}/wait?timeout=60 HTTP/1.1\r\nHost: localhost\r\n\r\n"
        for _ in range(128):
            stack.enter_context(connect(server.url)).sendall(wait.encode())
        eventually(lambda: threads() >= 128)
        assert post(run).status == 200
        eventually(lambda: threads() <= 16)


@needs_linux
def test_an_aborted_upload_gives_back_its_temporary_file(database, spool):
    with serving("--database", database, env={"TMPDIR": str(spool)}) as server:
        run = server.client.create_run("mb")
        with connect(server.url) as upload:
            upload.sendall(head(run, "failed", "Content-Length: 9000000") + b" " * 500_000)
            eventually(lambda: open_files(server, spool))
        eventually(lambda: not open_files(server, spool))
        assert server.client.events(run.id) == []


@needs_linux
@pytest.mark.parametrize("chunked", [False, True])
def test_an_upload_that_finds_the_temporary_disk_full_gets_503(database, spool, chunked):
    body = b"{}".center(6_000_000)
    with serving("--database", database, env={"TMPDIR": str(spool)}) as server:
        run = server.client.create_run("mai")
        limits = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
        reply = post(run, "delivery_update", iter([body]) if chunked else body)
        assert "temporary file" in problem(reply, 503, "overloaded")["detail"]
        assert reply.headers["Retry-After"] == "1"
        assert open_files(server, spool) == []
        assert post(run, "delivery_update").status == 200

        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limits)
        assert post(run, "delivery_update", body).status == 200


@needs_linux
def test_a_download_that_finds_the_temporary_disk_full_gets_503(database, spool):
    with serving("--database", database, env={"TMPDIR": str(spool)}) as server:
        run = server.client.create_run("mai")
        post(run, "delivery_update", b"{}".center(3_000_000))
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))
        reply = request("GET", f"{server.url}/_control/runs/{run.id}/events/1/body")
        assert "temporary file" in problem(reply, 503, "overloaded")["detail"]
        assert open_files(server, spool) == []


def test_a_silent_client_is_dropped_but_not_one_that_waits_for_us(own_server, monkeypatch):
    client = Client(own_server.url)
    run = client.create_run("mai")
    post(run, "delivery_update", b"{}".center(12_000_000))

    def get(path):
        connection = stack.enter_context(connect(own_server.url))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        return connection

    with ExitStack() as stack:
        waiting = get(f"/_control/runs/{run.id}/wait?timeout=60")
        not_reading = get(f"/_control/runs/{run.id}/events/1/body")
        not_reading.recv(1, socket.MSG_PEEK)
        with monkeypatch.context() as patch:
            patch.setattr("receivers.standin.hosting.listener.SILENT_SECONDS", 0.5)
            for _ in range(2):  # The second goes silent after the download has.
                assert stack.enter_context(connect(own_server.url)).recv(1) == b""
        assert len(not_reading.makefile("rb").read()) < 12_000_000
        post(run)
        assert b'"closed": true' in waiting.recv(9999)


@needs_linux
def test_out_of_file_descriptors_the_server_rests_and_then_recovers(database):
    with serving("--database", database) as server, ExitStack() as stack:
        assert is_up(server.url)
        limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
        queued = stack.enter_context(connect(server.url))
        queued.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
        before = cpu_seconds(server)
        time.sleep(1)
        assert cpu_seconds(server) - before < 0.1
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
        assert queued.recv(99).startswith(b"HTTP/1.1 200")


@needs_linux
def test_connections_leave_file_descriptors_for_the_work(database):
    with serving("--database", database) as server, ExitStack() as stack:
        run = server.client.create_run("mb")
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (100, 100))
        first, *_ = [stack.enter_context(connect(server.url)) for _ in range(120)]
        eventually(lambda: len(list(Path(f"/proc/{server.pid}/fd").iterdir())) > 50)
        first.sendall(head(run, "failed", "Content-Length: 200000") + b"{}".center(200_000))
        assert first.recv(99).startswith(b"HTTP/1.1 200")


def test_stopping_is_safe_when_the_loop_ends_first(monkeypatch):
    def app(environ, start_response):
        start_response("200 OK", [])
        return [b"ok"]

    before, listener = set(threading.enumerate()), Listener("127.0.0.1", 0)
    listener.serve(app, threads=1, max_body=1)
    assert request("GET", listener.url).data == b"ok"
    [loop] = [each for each in set(threading.enumerate()) - before if each.name == "http"]
    wake = Acceptor.wake

    def wake_late(acceptor):
        if threading.current_thread() is threading.main_thread():
            loop.join()
        wake(acceptor)

    monkeypatch.setattr(Acceptor, "wake", wake_late)
    listener.stop()
    with pytest.raises(ConnectionRefusedError):
        connect(listener.url)
