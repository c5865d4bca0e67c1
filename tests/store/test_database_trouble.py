"""Whatever befalls the database: 503 with Retry-After, a truthful /healthz, and recovery."""

import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from sqlalchemy import text

from receivers.store import Store
from receivers.store.database import Database
from tests.conftest import POSTGRES
from tests.helpers import at_once, eventually, post, problem, request, serving
from tests.postgres import Cluster

needs_postgres = pytest.mark.skipif(not POSTGRES, reason="a SQLite file has no server")


def survive(server, trouble):
    closed, run = server.client.create_run("mb"), server.client.create_run("mb")
    assert post(closed).status == 200
    calls = [lambda: post(run)] * 6 + [
        lambda: request("GET", f"{server.url}/healthz"),
        lambda: request("POST", f"{server.url}/_control/runs", {"profile": "mb"}),
    ]
    with trouble:
        for reply in at_once(lambda call: call(), calls):
            problem(reply, 503, "database_unavailable")
            assert reply.headers["Retry-After"] == "1"
    eventually(lambda: request("GET", f"{server.url}/healthz").status == 200)
    assert post(run).status == 200
    assert [event.effect for event in server.client.events(run.id)].count("closed") == 1
    assert server.client.get_run(closed.id).status == "failed"


def test_locked(database):
    @contextmanager
    def locked():
        with Database(database).writing() as connection:  # on SQLite, that alone is the lock
            if POSTGRES:
                connection.execute(text("LOCK TABLE runs, events IN EXCLUSIVE MODE"))
            yield

    with serving("--database", database) as server:
        survive(server, locked())


@pytest.mark.skipif(not POSTGRES and not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_full(database):
    @contextmanager
    def no_file_may_grow(pid):
        limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, limits[1]))
        yield
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)

    @contextmanager
    def inserts_raise_disk_full():
        """A really full disk needs a mount of its own; this raises the same error."""
        with Database(database).writing() as connection:
            raises = "BEGIN RAISE disk_full; END"
            connection.execute(
                text(f"CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS '{raises}'")
            )
            for table in ("runs", "events"):
                connection.execute(
                    text(
                        f"CREATE TRIGGER no_room BEFORE INSERT ON {table} EXECUTE FUNCTION no_room()"
                    )
                )
        yield
        with Database(database).writing() as connection:
            connection.execute(text("DROP FUNCTION no_room CASCADE"))

    with serving("--database", database) as server:
        survive(server, inserts_raise_disk_full() if POSTGRES else no_file_may_grow(server.pid))


@needs_postgres
def test_restarted_and_frozen():
    @contextmanager
    def crashed():
        cluster.crash()
        yield
        cluster.start()

    @contextmanager
    def frozen():
        def send(number):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        pids = cluster.pids()
        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    with Cluster() as cluster, serving("--database", f"{cluster.url}/postgres") as server:
        survive(server, crashed())
        survive(server, frozen())


def test_one_bad_item_does_not_fail_its_batch(database):
    store = Store(database)
    calls = []

    def write(journal, names):
        for name in names:
            calls.append(name)
            if name == "first":  # holds the writer until the others have queued as one batch
                eventually(lambda: writer._queue.qsize() == 3)
            if name == "bad":
                raise ZeroDivisionError
        return [name.upper() for name in names]

    writer = store.writer(write)
    with ThreadPoolExecutor(4) as pool:
        pool.submit(writer.submit, "first")
        eventually(lambda: calls)
        results = {name: pool.submit(writer.submit, name) for name in ("a", "bad", "b")}
    store.close()
    assert calls.count("bad") == 2  # in the batch, then alone
    assert isinstance(results["bad"].exception(), ZeroDivisionError)
    assert [results[name].result() for name in "ab"] == ["A", "B"]
