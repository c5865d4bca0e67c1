"""What only PostgreSQL can show."""

import operator
import subprocess
import time
from contextlib import ExitStack

import pytest
from sqlalchemy import event

from receivers.sender import open_outbox
from receivers.sender.store import Outcome
from receivers.support.errors import SetupError
from receivers.support.processes import process_group
from tests.conftest import POSTGRES
from tests.helpers import RECEIVERS, at_once, cli, eventually, request
from tests.postgres import Cluster
from tests.sender.hosts import TOKEN, Host, answer, failed, mute

pytestmark = pytest.mark.skipif(not POSTGRES, reason="RECEIVERS_TEST_POSTGRES is not set")
TO = {"url": "http://mai.example/", "token": TOKEN}
MAI = {"mai.example:80": 9}


def test_one_task_ended_twice_at_once(host):
    def end(number):
        with host.engine.begin() as connection:
            result = host.outbox.enqueue(connection, failed(), **TO)
            connection.execute(host.tasks.insert().values(id=str(number)))
            time.sleep(0.1)
        return result

    assert sorted(at_once(end, range(4))) == ["queued", "waiting", "waiting", "waiting"]


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_worker_does_not_break_a_hosts_stricter_transaction(host, store, level):
    store.enqueue(failed(), **TO)
    with host.engine.execution_options(isolation_level=level).begin() as connection:
        connection.execute(host.tasks.insert().values(id="task_1"))
        assert store.exchange([], MAI, 60)
        assert host.outbox.enqueue(connection, failed(), **TO) == "waiting"


def test_a_locked_notice_is_skipped(host, store):
    host.fail(TO["url"], "free", "locked")
    table = host.outbox.table
    with host.engine.begin() as connection:
        connection.execute(table.select().where(table.c.task_id == "locked").with_for_update())
        assert [notice.task_id for notice in store.exchange([], MAI, 60)] == ["free"]


@pytest.mark.parametrize("analysed_with", [0, 300, 20_000])
def test_a_worker_reads_no_backlog_whatever_the_statistics_say(host, analysed_with):
    """A queue is usually empty when it is analysed, and then an outage fills it."""
    fill = (
        "INSERT INTO callback_outbox (task_id, destination, url, token, body, created_at, due_at, "
        "attempts) SELECT n, 'mai.example:80', '', '', '', 0, n, 0 FROM generate_series(1, {}) n"
    )
    with host.engine.begin() as connection:
        connection.exec_driver_sql("ALTER TABLE callback_outbox SET (autovacuum_enabled = off)")
        connection.exec_driver_sql(fill.format(analysed_with))
        if analysed_with < 1000:
            connection.exec_driver_sql("DELETE FROM callback_outbox")
    with host.engine.begin() as connection:
        connection.exec_driver_sql("ANALYZE callback_outbox")
        if analysed_with < 1000:
            connection.exec_driver_sql(fill.format(20_000))

    def count_rows_read(connection, *_):
        query = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
        query += "WHERE relname ~ 'callback_outbox'"
        readings.append(connection.connection.driver_connection.execute(query).fetchone()[0])

    readings = []
    for moment in ("before_cursor_execute", "after_cursor_execute"):
        event.listen(host.engine, moment, count_rows_read)
    with open_outbox(host.engine) as store:
        assert store.destinations()["mai.example:80"] < 0
        held = store.exchange([], {"mai.example:80": 100}, 60)
        outcomes = [*map(Outcome, held[2:]), Outcome(held[0], "503", 1), Outcome(held[1], "401")]
        store.exchange(outcomes, MAI, 60)
    assert 100 <= max(map(operator.sub, readings[1::2], readings[::2])) < 1000


def test_no_transaction_is_open_during_a_request(host, receiver):
    def look(handler):
        with host.engine.connect() as connection:
            connection.execute(host.outbox.table.select().with_for_update(nowait=True))
            query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
            query += "AND pid <> pg_backend_pid() AND backend_xid IS NOT NULL"
            writers.append(connection.exec_driver_sql(query).scalar())
        answer(200)(handler)

    writers = []
    host.fail(receiver(look).url)
    with host.working():
        eventually(lambda: not host.rows())
    assert writers == [0]


def test_any_date_style_time_zone_and_schema(database, receiver):
    host, mai = Host(database, schema="Platform"), receiver(answer(503), answer(200))
    with host.engine.begin() as connection:
        alter = f"ALTER DATABASE {host.engine.url.database} SET"
        connection.exec_driver_sql(f"{alter} DateStyle = 'German, DMY'")
        connection.exec_driver_sql(f"{alter} TimeZone = 'Pacific/Chatham'")
        connection.exec_driver_sql(f"{alter} default_transaction_isolation = 'serializable'")
        connection.exec_driver_sql('CREATE SCHEMA "Platform"')
    host.engine.dispose()
    host.metadata.create_all(host.engine)
    host.fail(mai.url)
    with pytest.raises(SetupError, match=r'in the schema "Platform"'):
        open_outbox(database)
    with open_outbox(database, schema="Platform") as store:
        [notice] = store.notices()
        assert abs(notice.due_at - time.time()) < 60 and 0 <= store.health().oldest < 60
    with host.working(schema="Platform"):
        eventually(lambda: not host.rows())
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

    runs, gateway = [new_run(profile) for profile in ["mai", "mb"] * 15], receiver(mute)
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

        eventually(lambda: not host.rows(), 60)
        assert {client.get_run(run.id).closed_by for run in runs} == {"platform_terminal"}
        assert cli("outbox", "status", "--database", host.url).returncode == 0
        survivor.terminate()
        assert survivor.wait(30) == 0
        host.engine.dispose()
