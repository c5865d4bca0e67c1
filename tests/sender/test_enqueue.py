"""`Outbox` in a host's own transactions."""

import asyncio
import json
import logging
import uuid
from enum import Enum

import pytest
from sqlalchemy import Column, Integer, create_engine, inspect
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Session, scoped_session, sessionmaker

from tests.sender.hosts import TOKEN, failed

TO = {"url": "https://mai.example/runs/1?sig=signature", "token": TOKEN}


def task_ids(host):
    return [row.task_id for row in host.rows("intake")]


def test_a_row_is_committed_or_rolled_back_with_the_hosts_transaction(host):
    with host.engine.connect() as connection:
        assert host.outbox.enqueue(connection, failed("undone"), **TO) == "queued"
        connection.rollback()
        assert host.outbox.enqueue(connection, failed("kept"), **TO) == "queued"
        assert host.outbox.enqueue(connection, failed("ok", state="done"), **TO) == "not_due"
        with pytest.raises(ValueError, match="canceled"):
            host.outbox.enqueue(connection, failed(state="canceled"), **TO)
        assert task_ids(host) == []
        connection.commit()
    assert task_ids(host) == ["kept", "ok"]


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
            host.outbox.enqueue(connection, failed(task_id, summary="\0\ud83d"), **TO | change)
    for notice in store.undelivered():
        assert notice.state == "dead" and wrong.pop(notice.task_id)[1] in notice.last_outcome
    assert not wrong


def test_a_hosts_own_types_become_text(host):
    state = Enum("State", {"FAILED": "failed"}, type=str).FAILED
    ending = failed(uuid.UUID(int=1), run_id=7, state=state, summary=KeyError("k"))
    with host.engine.begin() as connection:
        host.outbox.enqueue(connection, ending, **TO)
    [row] = host.rows("intake")
    assert row.task_id == "00000000-0000-0000-0000-000000000001"
    assert (row.run_id, row.state, row.summary) == ("7", "failed", "'k'")


def test_a_business_callback_keeps_any_text(host):
    body = {"text": "失败\0\ud83d"}
    with host.engine.begin() as connection:
        host.outbox.enqueue_callback(connection, "a", body, **TO)
        host.outbox.enqueue_callback(connection, "b", '{ "n": 1.50 }', **TO)
    first, second = host.rows("intake")
    assert json.loads(first.body) == body and second.body == '{ "n": 1.50 }'


def test_orm_sessions(host):
    class Base(DeclarativeBase):
        metadata = host.metadata

    class Job(Base):
        __tablename__ = "jobs"
        id = Column(Integer, primary_key=True)

    class Elsewhere(DeclarativeBase):
        pass

    other = create_engine("sqlite://")
    for number, key in enumerate([host.outbox.table, host.tasks, Base, Job, inspect(Job)]):
        with Session(binds={Elsewhere: other, key: host.engine}) as session, session.begin():
            host.outbox.enqueue(session, failed(number), **TO)
    with pytest.raises(TypeError, match=r"outbox\.table: engine"):
        host.outbox.enqueue(Session(binds={Job: other, Base: host.engine}), failed(), **TO)
    scoped = scoped_session(sessionmaker(binds={Base: host.engine}))
    host.outbox.enqueue(scoped, failed("undone"), **TO)
    scoped.rollback()
    host.outbox.enqueue(scoped, failed("scoped"), **TO)
    scoped.commit()
    assert task_ids(host) == [*"01234", "scoped"]


def test_an_async_session(host):
    async def end_task():
        engine = create_async_engine(str(host.engine.url).replace("sqlite:", "sqlite+aiosqlite:"))
        async with AsyncSession(engine) as session, session.begin():
            with pytest.raises(TypeError, match="run_sync"):
                host.outbox.enqueue(session, failed(), **TO)
            assert await session.run_sync(host.outbox.enqueue, failed(), **TO) == "queued"
        await engine.dispose()

    asyncio.run(end_task())
    assert [row.token for row in host.rows("intake")] == [TOKEN]


def test_an_engine_has_no_transaction_to_share(host):
    with pytest.raises(TypeError, match="not Engine"):
        host.outbox.enqueue(host.engine, failed(), **TO)


def test_the_hosts_log_and_errors_show_no_secret(host, caplog):
    with caplog.at_level(logging.INFO, "sqlalchemy.engine"), host.engine.connect() as connection:
        connection.exec_driver_sql("ALTER TABLE callback_intake DROP COLUMN actor")
        with pytest.raises(DBAPIError) as raised:
            host.outbox.enqueue(connection, failed(summary=f"with {TOKEN}"), **TO)
    for text in (caplog.text, str(raised.value)):
        assert "INSERT" in text and TOKEN not in text and "signature" not in text
