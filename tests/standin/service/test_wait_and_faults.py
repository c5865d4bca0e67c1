import select
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from urllib3.exceptions import ProtocolError

from receivers.client import Client, ClientError, Fault
from receivers.standin.service.waiting import MAX_HELD
from tests.helpers import at_once, connect, eventually, head, post, problem, request


def test_each_diagnosis(new_run, client):
    run = new_run("mai")
    assert client.wait(run.id, 0.05).diagnosis == "nothing_arrived"
    post(run, "delivery_update")
    assert client.wait(run.id, 0).diagnosis == "updates_only"
    post(run, state="done")
    post(run, "delivery_update")
    result = client.wait(run.id, 0)
    assert (result.closed, result.diagnosis, result.run.status) == (
        False,
        "all_rejected",
        "partial",
    )
    post(run)
    result = client.wait(run.id, 300)
    assert (result.closed, result.diagnosis, result.run.status) == (True, "closed", "failed")


def test_a_wait_ends_when_its_run_closes_or_goes(new_run, client):
    closing, going = new_run(), new_run()
    with ThreadPoolExecutor() as pool:
        closed, gone = (pool.submit(client.wait, run.id, 60) for run in (closing, going))
        client.wait(closing.id, 0.2)
        assert not closed.done()
        post(closing), client.delete_run(going.id)
        assert closed.result(20).closed
        with pytest.raises(ClientError, match="unknown_run"):
            gone.result(20)


@pytest.mark.parametrize("timeout", ["-1", "301", "nan", "soon"])
def test_a_wrong_timeout_is_422(new_run, server, timeout):
    reply = request("GET", f"{server.url}/_control/runs/{new_run().id}/wait?timeout={timeout}")
    problem(reply, 422, "invalid_request")


def test_past_the_cap_waits_and_delays_are_refused_while_callbacks_go_on(own_server):
    client = Client(own_server.url)
    awaited, slow = client.create_run("mb"), client.create_run("mb", faults=[{"delay": 0.01}])
    wait = f"GET /_control/runs/{awaited.id}/wait?timeout=60 HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with ExitStack() as stack:
        waits = [stack.enter_context(connect(own_server.url)) for _ in range(MAX_HELD + 1)]
        for connection in waits:
            connection.sendall(wait.encode())
        [refused] = eventually(lambda: select.select(waits, [], [], 0)[0])
        assert refused.recv(999).startswith(b"HTTP/1.1 503")
        waits.remove(refused)

        problem(post(slow), 503, "overloaded")
        assert client.get_run(slow.id).faults == [Fault(delay=0.01)]
        assert post(awaited).status == 200
        assert all(b'"closed": true' in connection.recv(9999) for connection in waits)
    assert post(slow).json()["effect"] == "closed"


@pytest.mark.parametrize("held", ["wait", "delay"])
def test_a_seat_is_freed_when_its_client_leaves(own_server, held):
    client = Client(own_server.url)
    run = client.create_run("mai", faults=[{"delay": 60, "times": 1000}])
    wait = f"GET /_control/runs/{run.id}/wait?timeout=300 HTTP/1.1\r\nHost: localhost\r\n\r\n"
    delayed = head(run, "delivery_update", "Content-Length: 2") + b"{}"

    def brief_wait():
        return request("GET", f"{own_server.url}/_control/runs/{run.id}/wait?timeout=0.01").status

    with ExitStack() as stack:
        clients = [stack.enter_context(connect(own_server.url)) for _ in range(MAX_HELD + 1)]
        for connection in clients:
            connection.sendall(wait.encode() if held == "wait" else delayed)
        eventually(lambda: select.select(clients, [], [], 0)[0])
        assert brief_wait() == 503
    eventually(lambda: brief_wait() == 200)


def test_faults_are_consumed_in_order_by_authenticated_callbacks(new_run, client):
    faults = [
        {"callback": "failed", "status": 500},
        {"status": 429, "retry_after": 7, "times": 2},
        {"status": 307, "location": "/elsewhere"},
        {"status": 503},
    ]
    run = new_run("mai", faults=faults)
    assert post(run, headers={"Authorization": None}).status == 401
    replies = [post(run) for _ in range(4)]
    assert [reply.status for reply in replies] == [429, 429, 307, 503]
    assert [reply.headers.get("Retry-After") for reply in replies] == ["7", "7", None, None]
    assert replies[2].headers["Location"] == "/elsewhere"
    assert client.wait(run.id, 0).diagnosis == "all_rejected"
    assert post(run, "delivery_update").status == 200
    problem(post(run, "failed"), 500, "injected_fault")
    assert [event.effect for event in client.events(run.id)] == [
        *("rejected", "faulted", "faulted", "faulted", "faulted", "updated", "faulted")
    ]


@pytest.mark.parametrize(
    ("when", "effects"), [("before", ["faulted", "closed"]), ("after", ["closed", "event_only"])]
)
def test_a_drop_really_closes_the_connection(run, client, when, effects):
    client.update_run(run.id, faults=[Fault(drop=when)])
    with pytest.raises(ProtocolError, match="without response"):
        post(run)
    assert post(run).status == 200
    events = client.events(run.id)
    assert [event.effect for event in events] == effects
    assert [event.http_status for event in events] == [None, 200]


def test_a_delay_applies_first_and_answers_late(new_run, client):
    run = new_run(faults=[{"delay": 1.5}])
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(post, run)
        assert client.wait(run.id, 20).closed
        assert not reply.done()
        assert reply.result().json()["effect"] == "closed"


def test_fault_counts_are_exact_under_concurrent_callbacks(new_run):
    run = new_run(faults=[{"status": 503, "times": 7}, {"status": 429, "times": 5}])
    assert Counter(at_once(lambda _: post(run).status, range(32))) == {503: 7, 429: 5, 200: 20}
