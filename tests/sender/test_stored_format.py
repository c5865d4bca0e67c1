"""Hosts have this table in production. The dumps in databases/ are frozen: never edit one."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func

from receivers.sender import open_outbox
from tests.helpers import eventually
from tests.sender.hosts import Host


def restore(host):
    dump = (Path(__file__).parent / "databases" / f"1.{host.engine.name}.sql").read_text()
    if host.engine.name == "sqlite":
        with closing(sqlite3.connect(host.engine.url.database)) as connection:
            connection.executescript(dump)
    else:
        import psycopg

        with psycopg.connect(host.url) as connection:
            connection.execute(dump)


def test_an_outbox_of_the_first_format_is_read_and_delivered(database, receiver):
    host, mai = Host(database), receiver()
    restore(host)
    host.tasks.create(host.engine)
    with host.engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), host.metadata) == []
        url = func.replace(host.outbox.table.c.url, "http://127.0.0.1:1", mai.url)
        connection.execute(host.outbox.table.update().values(url=url))

    with open_outbox(database) as store:
        assert [(each.task_id, each.attempts, each.last_error) for each in store.notices()] == [
            ("dead", 1, "401 Unauthorized"),
            ("held", 1, None),
            ("new", 0, None),
            ("retried", 1, "503 Service Unavailable"),
        ]
        assert all(abs(each.created_at - 1_780_000_000) < 60 for each in store.notices())
    host.fail(mai.url, "today")
    with host.working():
        eventually(lambda: [row.task_id for row in host.rows()] == ["dead"])
    host.engine.dispose()

    assert sorted(mai.task_ids) == ["held", "new", "retried", "today"]
    held = mai.requests[mai.task_ids.index("held")]
    assert held.target == "/held?sig=a%2Fb"
    assert held.headers["Authorization"] == "Bearer token-of-held"
    assert json.loads(held.body)["terminal_summary"] == "磁盘已满"
