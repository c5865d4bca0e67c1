"""Whatever happens to the database: 503 with Retry-After, a truthful /healthz, and recovery."""

import os
import resource
import signal
import sqlite3
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress

import pytest
from sqlalchemy import text

from receivers.client import Client
from receivers.server import Server, SetupError
from receivers.standin.errors import StoreUnavailable
from receivers.standin.store import Store
from receivers.standin.store.batcher import Batcher
from receivers.standin.store.database import open_database
from tests.conftest import POSTGRES
from tests.helpers import at_once, eventually, post, problem, request, serving
from tests.postgres import Cluster

needs_postgres = pytest.mark.skipif(not POSTGRES, reason="a SQLite file has no server")
needs_sqlite = pytest.mark.skipif(bool(POSTGRES), reason="is about an SQLite file")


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
        with open_database(database).writing() as connection:  # on SQLite, that alone is the lock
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
        with open_database(database).writing() as connection:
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
        with open_database(database).writing() as connection:
            connection.execute(text("DROP FUNCTION no_room CASCADE"))

    with serving("--database", database) as server:
        survive(server, inserts_raise_disk_full() if POSTGRES else no_file_may_grow(server.pid))


@needs_sqlite
@pytest.mark.parametrize("suffix", ["", "-wal"])
def test_a_file_that_is_moved_away_and_back(database, tmp_path, suffix):
    @contextmanager
    def away():
        (tmp_path / f"receivers.db{suffix}").rename(tmp_path / "away")
        yield
        (tmp_path / "away").rename(tmp_path / f"receivers.db{suffix}")

    with serving("--database", database) as server:
        survive(server, away())


@needs_sqlite
@pytest.mark.parametrize("replaced", [False, True])
def test_a_deleted_file_gets_no_200(own_server, database, tmp_path, replaced):
    run = Client(own_server.url).create_run("mb")
    for file in tmp_path.glob("receivers.db*"):
        file.unlink()
    if replaced:
        Store(database).close()
    reads = [request("GET", own_server.url + path) for path in ("/healthz", "/_control/runs")]
    for reply in (post(run), *reads):
        assert "deleted or replaced" in problem(reply, 503, "database_unavailable")["detail"]
    assert (tmp_path / "receivers.db").exists() == replaced


@needs_sqlite
def test_a_file_that_is_deleted_during_the_commit_is_noticed(database, tmp_path):
    with pytest.raises(StoreUnavailable, match="deleted"), open_database(database).writing():
        (tmp_path / "receivers.db").unlink()


@needs_sqlite
def test_sqlite_is_new_enough_and_really_syncs(database, monkeypatch):
    with open_database(database).reading() as connection:
        settings = [
            connection.scalar(text(f"PRAGMA {name}")) for name in ("synchronous", "fullfsync")
        ]
    assert settings == [2, 1]
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(SetupError, match=r"need 3\.35 or later"):
        Server(database=database)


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


def test_a_lone_item_stays_on_its_thread_only_where_no_other_process_can_hang_it(database):
    store = Store(database)
    writer = store.writer(lambda journal, items: [threading.current_thread()])
    assert (writer.submit("alone") is threading.current_thread()) == (not POSTGRES)
    store.close()


def test_one_bad_item_does_not_fail_its_batch():
    calls = []

    def write(journal, names):
        for name in names:
            calls.append(name)
            if name == "first":  # holds the writer until the others have queued as one batch
                eventually(lambda: writer.waiting == 3)
            if name == "bad":
                raise ZeroDivisionError
        return [name.upper() for name in names]

    writer = Batcher(nullcontext, write, can_hang=True)
    with ThreadPoolExecutor(4) as pool:
        pool.submit(writer.submit, "first")
        eventually(lambda: calls)
        results = {name: pool.submit(writer.submit, name) for name in ("a", "bad", "b")}
    writer.close()
    assert calls.count("bad") == 2  # in the batch, then alone
    assert isinstance(results["bad"].exception(), ZeroDivisionError)
    assert [results[name].result() for name in "ab"] == ["A", "B"]


def test_an_item_that_timed_out_is_neither_kept_nor_written(database):
    class Body:
        pass

    store, written, thawed = Store(database), [], threading.Event()

    def write(journal, items):
        written.extend(items)
        thawed.wait(20)
        return items

    writer = store.writer(write)
    with ThreadPoolExecutor() as pool:
        pool.submit(writer.submit, "first")
        eventually(lambda: written)
        body = Body()
        kept = weakref.ref(body)
        with suppress(StoreUnavailable):
            writer.submit(body, seconds=0.01)
        del body
        assert kept() is None
        thawed.set()
    writer.ping()
    store.close()
    assert written == ["first"]
