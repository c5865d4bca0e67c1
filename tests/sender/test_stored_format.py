"""Hosts have these tables in production. The dumps in databases/ are frozen: never edit one."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata, produce_migrations, render_python_code
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import func

from tests.helpers import eventually, invoke
from tests.sender.hosts import Host


@pytest.fixture
def host(database):
    """A platform with no outbox yet."""
    host = Host(database)
    host.tasks.create(host.engine)
    yield host
    host.engine.dispose()


def run_script(host, script):
    if host.engine.name == "sqlite":
        with closing(sqlite3.connect(host.engine.url.database)) as connection:
            connection.executescript(script)
    else:
        import psycopg

        with psycopg.connect(host.url) as connection:
            connection.execute(script)


def restore(host, version):
    dump = Path(__file__).parent / "databases" / f"{version}.{host.engine.name}.sql"
    run_script(host, dump.read_text())


def outbox(host, *words):
    return invoke("outbox", *words, "--database", host.url)


def with_init(host):
    assert outbox(host, "init").returncode == 0


def with_printed_sql(host):
    tables = sqlalchemy.inspect(host.engine).get_table_names()
    printed = outbox(host, "init", "--sql").stdout
    assert sqlalchemy.inspect(host.engine).get_table_names() == tables
    run_script(host, printed)


def with_autogenerate(host):
    with host.engine.begin() as connection:
        context = MigrationContext.configure(connection)
        steps = produce_migrations(context, host.metadata).upgrade_ops
        code = render_python_code(steps, migration_context=context)
        exec(f"if True:\n    {code}", {"sa": sqlalchemy, "op": Operations(context)})


def with_create_all(host):
    host.metadata.create_all(host.engine)


EACH_WAY = pytest.mark.parametrize(
    "upgrade", [with_init, with_printed_sql, with_autogenerate, with_create_all]
)


def differences(host):
    with host.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        return compare_metadata(context, host.metadata)


@EACH_WAY
def test_each_way_makes_the_same_tables_and_is_safe_to_repeat(host, upgrade):
    upgrade(host)
    host.fail("http://mai.example/")
    upgrade(host)
    [row] = host.rows("intake")
    assert differences(host) == [] and row.created_at > 1.7e9


def test_a_command_that_meets_the_first_format_names_the_step(host):
    restore(host, 1)
    for words in (["list"], ["status"], ["show", "a"], ["resend", "a"], ["drop", "a"]):
        done = outbox(host, *words)
        assert done.returncode == 2 and "older format" in done.stderr
        assert "receivers outbox init" in done.stderr


@EACH_WAY
def test_every_notice_of_the_first_format_survives(host, receiver, upgrade):
    mai, old = receiver(), host.tables.first_format
    restore(host, 1)
    host.execute(old.update().values(url=func.replace(old.c.url, "http://127.0.0.1:1", mai.url)))
    upgrade(host)
    assert differences(host) == []

    listed = json.loads(outbox(host, "list", "--json").stdout)
    assert [(each["task_id"], each["attempts"], each["last_error"]) for each in listed] == [
        ("dead", 1, "401 Unauthorized"),
        ("held", 1, None),
        ("new", 0, None),
        ("retried", 1, "503 Service Unavailable"),
    ]
    assert {each["created_at"] for each in listed} == {"2026-05-28T20:26:39Z"}
    assert "3 pending, 3 overdue, 1 dead" in outbox(host, "status").stdout
    assert "401 Unauthorized" in outbox(host, "show", "dead").stdout

    again = {"caller_run_id": "gwr_new", "token": "token-of-new", "summary": "later"}
    host.fail(f"{mai.url}/new?sig=a%2Fb", "new", **again)
    with host.working():
        eventually(lambda: [row.task_id for row in host.rows()] == ["dead"])
        assert outbox(host, "resend", "dead").returncode == 0
        eventually(host.is_empty)

    assert sorted(mai.task_ids) == ["dead", "held", "new", "retried"]
    for request in mai.requests:
        assert request.target == f"/{request.task_id}?sig=a%2Fb"
        assert request.headers["Authorization"] == f"Bearer token-of-{request.task_id}"
        assert request.json["terminal_summary"] == "磁盘已满"


def test_the_second_format_opens_whole(host, receiver):
    mai = receiver()
    restore(host, 2)
    assert differences(host) == []
    for table in (host.tables.intake, host.tables.queue):
        url = func.replace(table.c.url, "http://127.0.0.1:1", mai.url)
        host.execute(table.update().values(url=url))

    [delivered] = json.loads(outbox(host, "show", "delivered", "--json").stdout)
    assert (delivered["state"], delivered["last_reply"]) == ("delivered", "200 OK")
    assert "no notice was due" in outbox(host, "show", "done").stdout
    with host.working():
        eventually(lambda: len(mai.requests) == 4 and len(host.rows()) == 1)
    assert sorted(mai.task_ids) == ["held", "new", "result", "retried"]
    for request in mai.requests:
        assert request.headers["Authorization"] == f"Bearer token-of-{request.task_id}"
