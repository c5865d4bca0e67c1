"""What only PostgreSQL can show."""

import operator
import os
import secrets
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
from sqlalchemy import create_engine, event, make_url

from receivers.sender import SetupError, courier, open_outbox, work
from receivers.sender import database as database_module
from receivers.sender.queue import AttemptResult, Queue
from receivers.support.processes import process_group
from tests.conftest import POSTGRES
from tests.helpers import RECEIVERS, cli, eventually, invoke, request
from tests.postgres import Cluster
from tests.sender.hosts import QUICK, TOKEN, Host, answer, failed, row, unresponsive

pytestmark = pytest.mark.skipif(not POSTGRES, reason="RECEIVERS_TEST_POSTGRES is not set")
TO = {"url": "http://mai.example/", "token": TOKEN}
MAI = {"mai.example:80": 9}


@pytest.fixture
def role(host):
    """A new role with no privilege, and the URL that connects as it."""
    name = f"role_{secrets.token_hex(4)}"
    host.execute(f"CREATE ROLE {name} LOGIN")
    return name, host.url.replace("postgres@", f"{name}@")


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(database_module, "ANSWER_SECONDS", 1)
    monkeypatch.setattr(database_module, "LOCK_SECONDS", 0.2)
    monkeypatch.setattr(courier, "CALL_SECONDS", 1.5)
    monkeypatch.setattr(courier, "BEAT_SECONDS", 0.1)


@contextmanager
def uncommitted(host, statement):
    with host.engine.connect() as connection:
        connection.exec_driver_sql(statement)
        yield


def status(url):
    done = invoke("outbox", "status", "--database", url)
    return done.returncode, done.stdout + done.stderr


def test_a_role_that_may_only_insert_can_end_tasks_at_the_strictest_level(host, queue, role):
    host.execute(f"GRANT INSERT ON callback_intake TO {role[0]}")
    engine = create_engine(
        make_url(role[1]).set(drivername="postgresql+psycopg"), isolation_level="SERIALIZABLE"
    )
    long_id = secrets.token_hex(8000)
    with engine.begin() as first, engine.begin() as second:
        for connection in (first, second, first, second):
            host.outbox.enqueue(connection, failed(long_id), **TO)
            connection.exec_driver_sql("INSERT INTO callback_intake DEFAULT VALUES")
            queue.take_in_all()
    engine.dispose()
    queue.take_in_all()
    assert [(each.task_id, each.due_at is None) for each in host.rows()] == [
        ("", True),
        (long_id, False),
    ]


class TestLockedRows:
    def test_in_the_intake_only_its_own_run_waits(self, host, queue):
        host.insert(row("locked", summary="first"), row("locked", summary="later"), row("free"))
        with uncommitted(host, "SELECT FROM callback_intake WHERE summary = 'first' FOR UPDATE"):
            queue.take_in_all()
            assert [each.task_id for each in host.rows()] == ["free"]
        queue.take_in_all()
        assert len(host.rows()) == 2 and "first" in host.rows()[1].body

    def test_one_is_not_claimed_or_corrected(self, host, queue):
        host.fail(TO["url"], "free", "locked", caller_run_id="gwr_1")
        queue.take_in_all()
        with uncommitted(host, "SELECT FROM callback_queue WHERE task_id = 'locked' FOR UPDATE"):
            host.fail(TO["url"], "locked", "free", caller_run_id="gwr_1", token="corrected")
            queue.take_in_all()
            assert [each.callback.token for each in queue.exchange([], MAI, 60)[1]] == ["corrected"]
        queue.take_in_all()
        assert [each.token for each in host.rows()] == ["corrected"] * 2

    def test_its_outcome_is_recorded_later(self, host, queue):
        host.fail(TO["url"], "free", "locked")
        queue.take_in_all()
        outcomes = [
            AttemptResult(each.callback, True, 200, "") for each in queue.exchange([], MAI, 60)[1]
        ]
        with uncommitted(host, "SELECT FROM callback_queue WHERE task_id = 'locked' FOR UPDATE"):
            later, _ = queue.exchange(outcomes, MAI, 60)
            assert [each.task_id for each in host.rows()] == ["locked"]
        assert queue.exchange(later, MAI, 60) == ([], []) and host.is_empty()


@pytest.mark.usefixtures("short_waits")
class TestTrouble:
    @pytest.mark.parametrize("driver", [None, "psycopg", "pg8000"])
    def test_a_frozen_backend_is_left_behind(self, host, receiver, driver):
        """With a driver, the worker gets the host's own engine, which has no deadline."""
        mai, given = receiver(), host.url + "?application_name=worker"
        if driver:
            pytest.importorskip(driver)
            url = make_url(host.url).set(drivername=f"postgresql+{driver}")
            given = create_engine(url, connect_args={"application_name": "worker"})
        with host.working(given), ExitStack() as stack:
            eventually(lambda: host.execute("SELECT FROM callback_workers"))
            query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'worker' AND datname = current_database()"
            for (pid,) in host.execute(query):
                os.kill(pid, signal.SIGSTOP)
                stack.callback(os.kill, pid, signal.SIGCONT)
            host.fail(mai.url)
            eventually(lambda: mai.requests)

    def test_a_connection_that_has_become_read_only_is_replaced(self, host, store, receiver):
        mai, alter = receiver(), f"ALTER DATABASE {host.engine.url.database}"
        host.execute(f"{alter} SET default_transaction_read_only = on")
        with host.working():
            eventually(lambda: "cannot write: cannot execute" in str(store.health().problems))
            host.execute(f"{alter} RESET default_transaction_read_only")
            host.fail(mai.url)
            eventually(lambda: host.is_empty() and not store.health().problems)

    @pytest.mark.parametrize(
        "privilege",
        ["DELETE ON callback_intake", "INSERT ON callback_history", "UPDATE ON callback_workers"],
    )
    def test_status_quotes_a_missing_privilege_before_any_notice_needs_it(
        self, host, role, privilege
    ):
        host.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role[0]}")
        host.execute(f"REVOKE {privilege} FROM {role[0]}")
        with host.working(role[1]):
            said = f"permission denied for table {privilege.split()[-1]}"
            eventually(lambda: said in status(host.url)[1])
            assert status(host.url)[0] == 1 and "Start" not in status(host.url)[1]
            host.execute(f"GRANT {privilege} TO {role[0]}")
            eventually(lambda: status(host.url)[0] == 0)

    def test_behind_an_alter_table_status_ends_and_a_worker_obeys_sigterm(self, host):
        command = [*RECEIVERS, "outbox", "work", "--database", host.url]
        with uncommitted(host, "ALTER TABLE callback_queue ADD COLUMN new text"):
            code, said = status(host.url)
            assert code == 2 and "lock timeout" in said
            with process_group(command, stderr=subprocess.PIPE) as worker:
                assert b"Delivering" in worker.stderr.readline()
                worker.terminate()
                assert worker.wait(20) == 0

    def test_row_level_security_is_refused_unless_the_url_opts_in(self, host, role):
        host.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role[0]}")
        host.execute(f"ALTER ROLE {role[0]} SET row_security = on")
        with host.working(role[1]):
            eventually(lambda: host.execute("SELECT FROM callback_workers"))
            host.execute("ALTER TABLE callback_intake ENABLE ROW LEVEL SECURITY")
            eventually(lambda: "row-level security" in status(host.url)[1])
        code, said = status(role[1])
        assert code == 2 and "row-level security" in said
        with pytest.raises(SetupError, match="row-level security"):
            work(role[1])
        assert "0 pending" in status(role[1] + "?options=-crow_security%3Don")[1]

    def test_a_thread_waits_for_a_database_that_is_down_or_a_standby(self, receiver, caplog):
        mai, stop = receiver(), threading.Event()
        with Cluster("-c fsync=off") as cluster:
            host = Host(f"{cluster.url}/postgres")
            host.metadata.create_all(host.engine)
            host.fail(mai.url)
            cluster.crash()
            url = host.url.replace("postgresql:", "postgresql+asyncpg:") + "?ssl=prefer"
            worker = threading.Thread(target=work, args=(url, stop), kwargs={"policy": QUICK})
            worker.start()
            try:
                eventually(lambda: "failed" in caplog.text)
                assert cli("outbox", "work", "--database", host.url).returncode == 2
                (cluster.folder / "standby.signal").touch()
                cluster.start()
                eventually(lambda: "standby" in caplog.text)
                code, said = status(host.url)
                assert code == 2 and "standby" in said
                host.engine.dispose()
                host.execute("SELECT pg_promote()")
                eventually(lambda: mai.requests)
            finally:
                stop.set()
                worker.join()
                host.engine.dispose()


@pytest.mark.parametrize("analysed_with", [0, 300, 10_000])
def test_a_worker_reads_no_backlog_whatever_the_statistics_say(host, analysed_with):
    """A queue is usually empty when it is analysed, and then an outage fills it."""

    def fill(count):
        numbers = f"FROM generate_series(1, {count}) n"
        columns = "task_id, task_key, kind, destination, url, body, created_at, attempts"
        values = "n, n, 'notice', 'mai.example:80', '', '', 0, 0"
        host.execute(
            f"INSERT INTO callback_queue ({columns}, token, body_key, due_at) SELECT {values}, '', 0, n {numbers}"
        )
        host.execute(
            f"INSERT INTO callback_history ({columns}, address, ended_at) SELECT {values}, '', 9e9 {numbers}"
        )
        host.execute(f"INSERT INTO callback_intake (task_id, state) SELECT n, 'failed' {numbers}")

    def count_rows_read(connection, *_):
        query = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ 'callback_'"
        readings.append(connection.connection.driver_connection.execute(query).fetchone()[0])

    names = ", ".join(table.name for table in host.tables)
    for table in host.tables:
        host.execute(f"ALTER TABLE {table.name} SET (autovacuum_enabled = off)")
    fill(analysed_with)
    if analysed_with < 1000:
        for table in host.tables:
            host.execute(table.delete())
    host.execute(f"ANALYZE {names}")
    if analysed_with < 1000:
        fill(10_000)

    readings = []
    with open_outbox(host.url) as store:
        with store.database.connect() as connection:
            for moment in ("before_cursor_execute", "after_cursor_execute"):
                event.listen(connection.engine, moment, count_rows_read)
        queue = Queue(store.database)
        assert queue.take_in()[:2] == (500, True) and queue.destinations()["mai.example:80"] < 0
        first, second, *others = (
            each.callback for each in queue.exchange([], {"mai.example:80": 100}, 60)[1]
        )
        outcomes = [AttemptResult(each, True, 200, "") for each in others]
        queue.exchange(
            [
                *outcomes,
                AttemptResult(first, False, 503, "", 1),
                AttemptResult(second, False, 422, ""),
            ],
            MAI,
            60,
        )
        queue.tidy()
    assert 500 <= max(map(operator.sub, readings[1::2], readings[::2])) < 1500


def test_no_row_is_locked_during_a_request(host, receiver):
    def look(handler):
        locked.extend(host.execute(host.tables.queue.select().with_for_update(nowait=True)))
        answer(200)(handler)

    locked = []
    host.fail(receiver(look).url)
    with host.working():
        eventually(host.is_empty)
    assert [each.attempts for each in locked] == [1]


def test_any_date_style_time_zone_and_schema(database, receiver):
    host, mai = Host(database, schema="Platform"), receiver(answer(503), answer(200))
    with host.engine.begin() as connection:
        alter = f"ALTER DATABASE {host.engine.url.database} SET"
        connection.exec_driver_sql(f"{alter} DateStyle = 'German, DMY'")
        connection.exec_driver_sql(f"{alter} TimeZone = 'Pacific/Chatham'")
        connection.exec_driver_sql(f"{alter} default_transaction_isolation = 'serializable'")
    assert invoke("outbox", "init", "--database", database, "--schema", "Platform").returncode == 0
    assert invoke("outbox", "init", "--database", database).returncode == 2
    host.fail(mai.url)
    with pytest.raises(SetupError, match=r'in the schema "Platform"'):
        open_outbox(database)
    with open_outbox(database, schema="Platform") as store:
        [notice] = store.undelivered()
        assert abs(notice.due_at - time.time()) < 60 and 0 <= store.health().oldest < 60
    with host.working(schema="Platform"):
        eventually(host.is_empty)
    host.engine.dispose()
    assert len(mai.requests) == 2


def test_every_run_closes_despite_an_outage_a_kill_and_a_database_crash(new_run, client, receiver):
    """The workers are the real command, with its default waits and lease."""

    def forward(handler):
        sent = next(each for each in gateway.requests if each.target == handler.path)
        headers = {"Authorization": sent.headers["Authorization"]}
        answer(request("POST", client.url + handler.path, sent.body, headers).status)(handler)

    def end_tasks(runs):
        for run in runs:
            url = run.callbacks["platform_terminal"].replace(client.url, gateway.url)
            with host.engine.begin() as connection:
                connection.execute(host.tasks.insert().values(id=run.task_id))
                host.outbox.enqueue(connection, failed(run.task_id), url=url, token=run.token)

    def start_worker():
        command = [*RECEIVERS, "outbox", "work", "--database", host.url]
        worker = stack.enter_context(process_group(command, stderr=subprocess.PIPE))
        assert b"Delivering" in worker.stderr.readline()
        return worker

    runs, gateway = [new_run(profile) for profile in ["mai", "mb"] * 15], receiver(unresponsive)
    with Cluster() as cluster, ExitStack() as stack:
        host = Host(f"{cluster.url}/postgres")
        host.metadata.create_all(host.engine)
        end_tasks(runs[:10])
        doomed = start_worker()
        eventually(lambda: len(gateway.requests) >= 10)
        gateway.replies[:] = [answer(503)]
        survivor = start_worker()
        doomed.kill()  # It holds ten notices.

        end_tasks(runs[10:20])
        eventually(lambda: len(gateway.requests) >= 30)
        cluster.crash()
        next(line for line in survivor.stderr if b"The database" in line)
        cluster.start()
        host.engine.dispose()
        end_tasks(runs[20:])
        gateway.replies[:] = [forward]

        eventually(host.is_empty, 60)
        assert {client.get_run(run.id).closed_by for run in runs} == {"platform_terminal"}
        assert cli("outbox", "status", "--database", host.url).returncode == 0
        survivor.terminate()
        assert survivor.wait(30) == 0
        host.engine.dispose()
