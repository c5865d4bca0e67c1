"""PostgreSQL as people deploy it: with their own settings, a pooler, several hosts and locks."""

import os
import secrets
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from receivers.client import Client
from receivers.server import Server, SetupError
from receivers.standin.records import now
from receivers.standin.store import Store, pruning, schema
from receivers.standin.store.database import open_database
from receivers.support.processes import process_group
from tests.conftest import POSTGRES
from tests.helpers import (
    at_once,
    connect,
    eventually,
    free_port,
    is_listening,
    post,
    problem,
    request,
    serving,
)

pytestmark = pytest.mark.skipif(not POSTGRES, reason="needs RECEIVERS_TEST_POSTGRES")


@pytest.fixture
def admin(database):
    import psycopg

    with psycopg.connect(database, autocommit=True) as connection:
        yield connection


@contextmanager
def migrated(url):
    database = open_database(url)
    schema.migrate(database)
    try:
        yield database
    finally:
        database.close()


def backends(admin, condition="true"):
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    query = f"SELECT pid FROM pg_stat_activity WHERE {others} AND {condition}"
    return [pid for (pid,) in admin.execute(f"{query} AND backend_type = 'client backend'")]


@contextmanager
def frozen(pids):
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def test_a_frozen_idle_backend_is_replaced(database, admin):
    with serving("--database", database) as server:
        run = server.client.create_run("mai")
        with frozen(backends(admin)):
            eventually(lambda: post(run, "delivery_update").status == 200)
            assert request("GET", f"{server.url}/healthz").status == 200


def test_a_backend_that_freezes_in_a_batch_stops_only_its_own_run(database, admin):
    patient = {"PGOPTIONS": "-c lock_timeout=0"}
    with serving("--database", database, env=patient) as server, ThreadPoolExecutor() as pool:
        stuck, other = server.client.create_run("mb"), server.client.create_run("mb")
        admin.execute("BEGIN; LOCK TABLE events")
        reply = pool.submit(post, stuck)
        waiting = "SELECT pid FROM pg_locks WHERE relation = 'events'::regclass AND NOT granted"
        [(writer,)] = eventually(lambda: admin.execute(waiting).fetchall())
        with frozen([writer]):
            admin.execute("COMMIT")
            # /healthz must not say 200 before callbacks work again.
            eventually(lambda: request("GET", f"{server.url}/healthz").status == 200)
            problem(reply.result(1), 503, "database_unavailable")
            eventually(lambda: server.client.get_run(other.id) and post(other).status == 200)
        eventually(lambda: post(stuck).status == 200)


def test_sigterm_ends_a_server_whose_query_is_frozen(database, admin):
    with serving("--database", database) as server, connect(server.url) as reader:
        admin.execute("BEGIN; LOCK TABLE runs")
        reader.sendall(b"GET /_control/runs HTTP/1.1\r\nHost: localhost\r\n\r\n")
        waiting = "SELECT pid FROM pg_locks WHERE relation = 'runs'::regclass AND NOT granted"
        [(backend,)] = eventually(lambda: admin.execute(waiting).fetchall())
        with frozen([backend]):
            server.terminate()
            assert server.wait(30) == 0
        admin.execute("COMMIT")


def test_a_locked_run_holds_up_no_other(own_server, admin):
    client = Client(own_server.url)
    locked, free = client.create_run("mai"), client.create_run("mai")
    with ThreadPoolExecutor(8) as pool:
        with admin.transaction():
            admin.execute("SELECT FROM runs WHERE id = %s FOR UPDATE", [locked.id])
            refused = [pool.submit(post, locked) for _ in range(8)]
            while not all(each.done() for each in refused):
                assert post(free, "delivery_update").status == 200
            for each in refused:
                assert "locked" in problem(each.result(), 503, "database_unavailable")["detail"]
            patient = pool.submit(post, locked)
            assert post(free).status == 200
        assert patient.result().json()["effect"] == "closed"


def test_our_defaults_give_way_to_the_users_settings(database, admin, monkeypatch):
    def settings(url):
        names = ("lock_timeout", "idle_in_transaction_session_timeout", "work_mem")
        with migrated(url) as opened, opened.writing() as connection:
            info = connection.connection.driver_connection.info
            shown = [connection.scalar(text(f"SHOW {name}")) for name in names]
            return [*shown, info.get_parameters()["connect_timeout"], opened.lock_seconds]

    assert settings(database) == ["2s", "30s", "4MB", "3", 2]
    in_url = f"{database}?connect_timeout=9&options=-c%20lock_timeout%3D4s"
    assert settings(in_url) == ["4s", "30s", "4MB", "9", 4]
    admin.execute(f"ALTER DATABASE {admin.info.dbname} SET idle_in_transaction_session_timeout = 0")
    monkeypatch.setenv("PGOPTIONS", "-c lock_timeout=500 -c work_mem=5MB")
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "7")
    assert settings(database) == ["500ms", "0", "5MB", "7", 0.5]


def test_transactions_are_read_committed_whatever_the_default(database, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_isolation=serializable")
    with migrated(database) as opened, opened.writing() as connection:
        assert connection.scalar(text("SHOW transaction_isolation")) == "read committed"


@pytest.mark.parametrize(("value", "prepares"), [("0", True), ("None", False)])
def test_prepare_threshold_is_taken_from_the_url(database, value, prepares):
    with migrated(f"{database}?prepare_threshold={value}") as opened, opened.writing() as each:
        assert bool(each.scalar(text("SELECT count(*) FROM pg_prepared_statements"))) == prepares


@pytest.mark.parametrize("option", ["prepare_threshold=x", "connect_timeout=x", "autocommit=true"])
def test_a_wrong_option_is_named(database, option):
    with pytest.raises(SetupError, match=option.partition("=")[0]):
        Store(f"{database}?{option}")


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_is_not_utf_8_is_refused(admin, encoding):
    name = f"test_{secrets.token_hex(6)}"
    admin.execute(f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    with pytest.raises(SetupError, match=f"has the encoding {encoding}"):
        Store(f"{POSTGRES}/{name}")
    admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_the_first_of_several_hosts_may_be_down(database):
    up = urlsplit(database)
    hosts = f"host=127.0.0.1:{free_port()}&host={up.hostname}:{up.port}"
    url = f"postgresql://{up.username}@{up.path}?{hosts}&target_session_attrs=read-write"
    with Server(database=url) as server:
        assert post(Client(server.url).create_run("mb")).status == 200


@pytest.fixture
def pooled(database, tmp_path):
    """The database's URL through a PgBouncer in transaction mode, with its other defaults."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("needs PgBouncer")
    direct, port = urlsplit(database), free_port()
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={direct.hostname} port={direct.port} user={direct.username}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
    )
    as_user = ["--user", "nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.

    with process_group([program, *as_user, tmp_path / "pgbouncer.ini"], stderr=subprocess.DEVNULL):
        eventually(lambda: is_listening(f"//127.0.0.1:{port}"))
        yield f"postgresql://{direct.username}@127.0.0.1:{port}{direct.path}"


def test_through_pgbouncer_in_transaction_mode(pooled):
    with Server(database=pooled) as first, Server(database=pooled) as second:
        client = Client(first.url)
        for run in at_once(lambda _: client.create_run("mb"), range(12)):
            urls = [f"{each.url}/mb/runs/{run.id}/failed" for each in (first, second)] * 3
            replies = at_once(lambda url, run=run: post(run, "failed", url=url), urls)
            assert (
                sorted(each.json()["effect"] for each in replies) == ["closed"] + ["event_only"] * 5
            )
            assert len(client.events(run.id)) == 6
    with migrated(pooled) as opened, opened.reading() as connection:  # We left nothing behind.
        assert connection.scalar(text("SHOW lock_timeout")) == "0"


@pytest.fixture(params=["database", "pooled"])
def direct_or_pooled(request):
    return request.getfixturevalue(request.param)


def shown_to_another_client(url, setting):
    import psycopg

    with psycopg.connect(url) as connection:
        return connection.execute(f"SHOW {setting}").fetchone()[0]


@pytest.mark.parametrize("style", ["SQL, DMY", "German, DMY", "Postgres, MDY"])
def test_times_are_right_in_any_datestyle(direct_or_pooled, admin, style):
    admin.execute(f"ALTER DATABASE {admin.info.dbname} SET DateStyle = '{style}'")
    start = now()
    with Server(database=direct_or_pooled) as server:
        client = Client(server.url)
        run = client.create_run("mb")
        assert post(run).status == 200
        # Through PgBouncer, this client takes the server connection that we have just used.
        assert shown_to_another_client(direct_or_pooled, "DateStyle") == style
        [read], [event] = client.list_runs(older_than=0), client.events(run.id)
        assert start <= read.created_at <= read.closed_at == event.received_at <= now()
    for closed_before, removed in [(start - timedelta(seconds=1), []), (now(), [(1, 1)])]:
        assert list(pruning.prune(direct_or_pooled, closed_before, dry_run=False)) == removed


@pytest.mark.parametrize(("theirs", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_every_commit_waits_for_the_disk(direct_or_pooled, admin, theirs, used):
    admin.execute(f"ALTER DATABASE {admin.info.dbname} SET synchronous_commit = {theirs}")
    with Server(database=direct_or_pooled) as server:
        admin.execute("""
            CREATE TABLE levels (level text);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO levels VALUES (current_setting('synchronous_commit')); RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT OR UPDATE ON runs
                INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()
        """)
        assert post(Client(server.url).create_run("mb")).status == 200
        assert admin.execute("SELECT level FROM levels").fetchall() == [(used,), (used,)]
        assert shown_to_another_client(direct_or_pooled, "synchronous_commit") == theirs
