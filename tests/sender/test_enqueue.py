"""`Outbox` in a host's own transactions."""

import asyncio
import json
import logging

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from receivers.sender import Outbox
from tests.sender.hosts import TOKEN, failed

TO = {"url": "https://mai.example/runs/1?sig=signature", "token": TOKEN}


def test_a_notice_shares_the_fate_of_the_hosts_transaction(host):
    with host.engine.connect() as connection:
        assert host.outbox.enqueue(connection, failed("undone"), **TO) == "queued"
        connection.rollback()
        assert host.outbox.enqueue(connection, failed("kept"), **TO) == "queued"
        assert host.outbox.enqueue(connection, failed("ok", state="done"), **TO) == "not_due"
        assert host.rows() == []
        connection.commit()
    assert [row.task_id for row in host.rows()] == ["kept"]


def test_the_first_ending_stands_and_the_transaction_goes_on(host):
    host.fail(TO["url"])
    with host.engine.begin() as connection:
        assert host.outbox.enqueue(connection, failed(state="cancelled"), **TO) == "waiting"
        connection.execute(host.tasks.insert().values(id="task_1"))
    assert [json.loads(row.body)["state"] for row in host.rows()] == ["failed"]


def test_what_cannot_be_sent_is_dead_and_the_task_still_ends(host, store):
    wrong = {
        "a": ({"url": None}, "the URL is empty"),
        "b": ({"url": "http://mai.example/\0\ud83d"}, "the URL has a space, a control"),
        "c": ({"url": "http://" + "h" * 9000}, "no valid host"),
        "d": ({"token": None}, "the token is empty"),
        "e": ({"token": "a\0b\n"}, "the token has a space, a control"),
    }
    with host.engine.begin() as connection:
        for task_id, (change, _) in wrong.items():
            ending = failed(task_id, summary="\0\ud83d")
            assert host.outbox.enqueue(connection, ending, **TO | change) == "dead"
    for row in host.rows():
        assert row.due_at is None and wrong.pop(row.task_id)[1] in row.last_error
    assert not wrong and store.enqueue(failed("a"), **TO) == "dead"


def test_orm_sessions(host):
    with Session(binds={host.outbox.table: host.engine}) as session, session.begin():
        host.outbox.enqueue(session, failed("bound"), **TO)
    scoped = scoped_session(sessionmaker(host.engine))
    host.outbox.enqueue(scoped, failed("undone"), **TO)
    scoped.rollback()
    host.outbox.enqueue(scoped, failed("scoped"), **TO)
    scoped.commit()
    assert [row.task_id for row in host.rows()] == ["bound", "scoped"]


def test_an_async_session(host):
    async def end_task():
        engine = create_async_engine(str(host.engine.url).replace("sqlite:", "sqlite+aiosqlite:"))
        async with AsyncSession(engine) as session, session.begin():
            with pytest.raises(TypeError, match="run_sync"):
                host.outbox.enqueue(session, failed(), **TO)
            assert await session.run_sync(host.outbox.enqueue, failed(), **TO) == "queued"
        await engine.dispose()

    asyncio.run(end_task())
    assert [row.token for row in host.rows()] == [TOKEN]


def test_an_engine_has_no_transaction_to_share(host):
    with pytest.raises(TypeError, match="not Engine"):
        host.outbox.enqueue(host.engine, failed(), **TO)


def test_the_hosts_log_and_errors_show_no_secret(host, caplog):
    with caplog.at_level(logging.INFO, "sqlalchemy.engine"), host.engine.connect() as connection:
        connection.exec_driver_sql("ALTER TABLE callback_outbox DROP COLUMN last_error")
        with pytest.raises(DBAPIError) as raised:
            host.outbox.enqueue(connection, failed(), **TO)
    for text in (caplog.text, str(raised.value)):
        assert "INSERT" in text and TOKEN not in text and "signature" not in text


def test_alembic_sees_the_table_once_and_then_no_change(host):
    def changes():
        with host.engine.connect() as connection:
            return compare_metadata(MigrationContext.configure(connection), host.metadata)

    assert Outbox(host.metadata).table is host.outbox.table and changes() == []
    host.outbox.table.drop(host.engine)
    assert [change[0] for change in changes()] == ["add_table", "add_index"]
