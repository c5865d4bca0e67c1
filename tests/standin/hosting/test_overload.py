import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from receivers.contract.rules import MAX_BODY, MAX_VALUES
from tests.helpers import at_once, connect, head, post, problem, request, serving

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")


def peak_megabytes(server):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1024
    )


def test_200_slow_clients_keep_nobody_waiting(database):
    with serving("--database", database) as server, ExitStack() as stack:
        run, before = server.client.create_run("mai"), peak_megabytes(server)
        start = head(run, "delivery_update", f"Content-Length: {MAX_BODY}")
        for number in range(200):
            part = start + b" " * 600_000 if number % 2 else start[:40]
            stack.enter_context(connect(server.url)).sendall(part)
        assert post(run).json()["effect"] == "closed"
        assert peak_megabytes(server) - before < 30


def test_more_callers_than_threads_are_each_answered_truthfully(database):
    with serving("--database", database) as server, ExitStack() as stack:
        run = server.client.create_run("mai")
        connections = [stack.enter_context(connect(server.url)) for _ in range(400)]
        for connection in connections:
            connection.sendall(head(run, "delivery_update", "Content-Length: 2") + b"{}")
        statuses = Counter(connection.recv(999).split()[1] for connection in connections)
        assert set(statuses) <= {b"200", b"503"}
        assert len(server.client.events(run.id)) == statuses[b"200"] > 0


def test_many_of_the_largest_bodies_at_once_need_the_memory_of_one(database):
    body = b'{"text": "' + b"x" * (MAX_BODY - 12) + b'"}'
    with serving("--database", database) as server:
        run, before = server.client.create_run("mai"), peak_megabytes(server)
        replies = at_once(lambda n: post(run, "delivery_update", body if n % 5 else {}), range(40))
        assert {reply.status for reply in replies[::5]} == {200}
        assert {reply.json().get("code") for reply in replies} <= {None, "overloaded"}
        accepted = [reply for reply in replies if reply.status == 200]
        assert len(server.client.events(run.id)) == len(accepted) > 8
        assert peak_megabytes(server) - before < 150  # 32 of them are 512 MB


def test_a_body_of_tiny_values_is_refused_before_it_is_built(database):
    def items(item, count):
        return b'{"items":[' + b",".join([item] * count) + b"]}"

    with serving("--database", database) as server:
        run = server.client.create_run("mai")
        problem(post(run, "delivery_update", items(b"{}", 5_000_000)), 413, "body_too_large")
        assert post(run, "delivery_update", items(b"{ }", MAX_VALUES - 2)).status == 200
        assert post(run, "delivery_update", items(rb'"\\\",[{,\\"', 200_000)).status == 200
        assert peak_megabytes(server) < 300


@pytest.mark.parametrize("path", ["/events/1/body", "", "/wait"])
def test_many_large_replies_at_once_need_the_memory_of_one(database, path):
    with serving("--database", database) as server:
        run = server.client.create_run("mb")
        post(run, terminal_summary="x" * 4_000_000)
        url, before = f"{server.url}/_control/runs/{run.id}{path}", peak_megabytes(server)
        counts = at_once(lambda _: request("GET", url).data.count(b"x" * 1_000_000), range(32))
        assert counts == [4] * 32
        assert peak_megabytes(server) - before < 50  # 32 of them are 128 MB
