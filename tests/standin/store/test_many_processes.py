"""Two real processes on one database, and one that is killed."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from urllib3.exceptions import HTTPError

from tests.conftest import fresh_database
from tests.helpers import at_once, eventually, post, serving

CLOSERS = ["result", "failed", "platform_terminal"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with (
        fresh_database(tmp_path_factory.mktemp("pair")) as database,
        serving("--database", database) as first,
        serving("--database", database) as second,
    ):
        yield first, second


def post_through(server, run, callback, **options):
    return post(
        run, callback, url=f"{server.url}/{run.profile}/runs/{run.id}/{callback}", **options
    )


def test_of_32_racing_terminal_callbacks_exactly_one_closes_each_run(pair):
    client = pair[0].client
    for _ in range(10):
        runs = [client.create_run("mb") for _ in range(3)]

        def race(number, runs=runs):
            # Each racer meets the runs in another order, which would provoke a deadlock.
            order = runs[number % 3 :] + runs[: number % 3]
            callback = CLOSERS[number // 3 % 3]
            replies = {run.id: post_through(pair[number % 2], run, callback) for run in order}
            return callback, replies

        racers = at_once(race, range(32))
        for run in runs:
            effects = [(replies[run.id].json()["effect"], callback) for callback, replies in racers]
            assert Counter(effect for effect, _ in effects) == {"closed": 1, "event_only": 31}
            assert client.get_run(run.id).closed_by == dict(effects)["closed"]
            journal = [(event.seq, event.effect) for event in client.events(run.id)]
            assert journal == [(1, "closed"), *((seq, "event_only") for seq in range(2, 33))]


def test_faults_count_exactly_across_processes(pair):
    run = pair[0].client.create_run("mb", faults=[{"status": 503, "times": 11}])
    statuses = at_once(
        lambda number: post_through(pair[number % 2], run, "failed").status, range(32)
    )
    assert Counter(statuses) == {503: 11, 200: 21}


def test_a_wait_on_one_process_wakes_for_a_callback_on_the_other(pair):
    run = pair[0].client.create_run("mb")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(pair[0].client.wait, run.id, 120)
        pair[0].client.wait(run.id, 0.2)
        assert not waiting.done()
        post_through(pair[1], run, "result")
        assert waiting.result(20).run.status == "done"


def test_kill_9_under_load_loses_no_acknowledged_callback(database):
    acknowledged = []

    def load(server):
        deadline = time.monotonic() + 30
        for run in server.runs:
            for callback in ["delivery_update"] * 3 + ["platform_terminal"]:
                mark = f"{run.id}-{time.monotonic_ns()}"
                try:
                    assert post(run, callback, mark=mark).status == 200
                except HTTPError:
                    return
                acknowledged.append((run.id, mark))
                assert time.monotonic() < deadline

    for kill in range(1, 5):
        with serving("--database", database) as server, ThreadPoolExecutor(16) as pool:
            server.runs = iter([server.client.create_run("mai") for _ in range(60)])
            enough = len(acknowledged) + 15 * kill
            loads = [pool.submit(load, server) for _ in range(16)]
            eventually(lambda enough=enough: len(acknowledged) >= enough)
            server.kill()
            for each in loads:
                each.result()

    with serving("--database", database) as server:
        client, stored = server.client, {}
        for run in client.list_runs():
            events = client.events(run.id)
            assert [event.seq for event in events] == list(range(1, len(events) + 1))
            assert run.status == (events[-1].status_after if events else "running")
            stored[run.id] = b"".join(client.event_body(run.id, event.seq) for event in events)
    assert [mark for run_id, mark in acknowledged if mark.encode() not in stored[run_id]] == []
