"""Workers, in this process, on a real database."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from receivers.sender import Policy, SetupError, courier, intake, places, rows, work
from receivers.sender.queue import AttemptResult
from tests.helpers import eventually
from tests.sender.hosts import QUICK, TOKEN, answer, failed, hang_up, many, row, unresponsive


def test_a_notice_outlasts_trouble_and_then_its_token_and_query_are_erased(host, receiver):
    replies = answer(503), hang_up, answer(404), answer(307), answer(429, Retry_After=1)
    mai = receiver(*replies, answer(200, f"thanks {TOKEN}\nmore".encode()))
    url = f"{mai.url}/a?sig=signature"
    host.fail(url, summary=f"POST {url} with {TOKEN}, sig=signature")
    with host.working(host.engine):
        eventually(host.is_empty)
    assert len(mai.requests) == 6 and len({request.body for request in mai.requests}) == 1
    assert mai.requests[5].at - mai.requests[4].at >= 0.99
    [kept] = host.rows("history")
    assert (kept.attempts, kept.last_status, kept.last_outcome) == (
        6,
        200,
        "200 OK: thanks <token>",
    )
    stored = str(kept)
    if host.engine.name == "sqlite":
        stored = Path(host.engine.url.database).read_text("latin-1")
    assert TOKEN not in stored and "signature" not in stored


def test_a_refused_notice_is_kept_until_it_is_resent(host, store, receiver):
    mai = receiver(answer(422), answer(200))
    host.fail(mai.url, "refused")
    with host.working():
        [dead] = eventually(host.dead)
        assert (dead.token, dead.attempts) == (TOKEN, 1)
        host.fail(mai.url, "next")  # The destination is not disabled.
        eventually(lambda: host.rows("history"))
        store.resend(["refused"])
        eventually(host.is_empty)
    assert mai.task_ids == ["refused", "next", "refused"]


def test_a_runs_rows_meet_what_the_database_remembers(host, receiver):
    def add(**columns):
        host.fail(mai.url, "x" * 9000, **columns)
        eventually(host.is_empty)
        return [
            (each.json["terminal_summary"], each.headers["Authorization"][7:])
            for each in mai.requests
        ]

    mai = receiver()
    with host.working():
        assert add(caller_run_id="gwr_1", summary="first") == [("first", TOKEN)]
        assert add(caller_run_id="gwr_1", summary="again")[1:] == []
        assert add(caller_run_id="gwr_1", token="corrected")[1:] == [("first", "corrected")]
        assert add(caller_run_id="gwr_2", summary="rerun")[2:] == [("rerun", TOKEN)]
        assert add(caller_run_id="gwr_3", state="done")[3:] == []
        assert add(caller_run_id="gwr_3")[3:] == []


def test_a_correction_overtakes_an_attempt_that_hangs(host, receiver, monkeypatch):
    monkeypatch.setattr(courier, "_FINISH_SECONDS", 0.1)
    wrong, right = receiver(unresponsive), receiver()
    host.fail(wrong.url, caller_run_id="gwr_1")
    with host.working():
        eventually(lambda: wrong.requests)
        host.fail(right.url, caller_run_id="gwr_1")
        eventually(host.is_empty, 10)
    assert right.requests[0].body == wrong.requests[0].body


def test_a_notice_waits_for_runner_status_but_not_for_ever(host, receiver, monkeypatch):
    monkeypatch.setattr(intake, "RUNNER_STATUS_SECONDS", 600)
    mai = receiver()
    host.fail(mai.url, "ends", "hangs", runner_status=None)
    with host.working():
        eventually(host.rows)
        host.fail(mai.url, "ends", runner_status="success")
        eventually(lambda: host.rows("history"))
        host.pass_time(600)
        eventually(host.is_empty)
    said = [(each.task_id, each.json["runner_status"]) for each in mai.requests]
    assert said == [("ends", "success"), ("hangs", "unknown")]


def test_a_result_is_retried_and_never_cut(host, receiver, caplog):
    mai, body = receiver(answer(503), answer(200)), f'{{ "n": 1.50, "text": "{"失败" * 400_000}" }}'
    host.insert(row(url=mai.url, state=None, body=body), row("task_2", mai.url, body="[]"))
    with host.working():
        [kept] = eventually(lambda: host.rows("history"))
    assert [request.body for request in mai.requests] == [body.encode()] * 2
    assert (kept.kind, kept.body) == ("business", "")
    assert [each.task_id for each in host.dead()] == ["task_2"]
    assert "of task_2 for 127.0.0.1" in caplog.text and "not a JSON object" in caplog.text


def test_a_huge_summary_is_not_read_whole_and_no_part_of_a_token_is_left(host, queue):
    token = "t0ken" * 400
    host.fail("http://mai.example/", "plain", summary=f"START{'失' * 2_000_000}END")
    host.fail("http://mai.example/", "tokens", summary=f"START{token * 500}END", token=token)
    queue.take_in_all()
    plain, tokens = (json.loads(each.body)["terminal_summary"] for each in host.rows())
    assert plain.startswith("START失") and plain.endswith("失END") and "was cut" in plain
    assert "was cut" in tokens and "t0" not in tokens and "0ken" not in tokens


def test_large_bodies_are_taken_a_few_at_a_time(host, queue):
    host.fail("http://mai.example/", *many(12), body=f'{{"a": "{"x" * 1_000_000}"}}')
    assert queue.take_in()[:2] == (3, True)
    queue.take_in_all()
    assert len(queue.exchange([], {"mai.example:80": 100}, 60)[1]) == 4


def test_repair_sends_again_what_a_maintenance_page_swallowed(host, store, receiver):
    mai = receiver()
    host.fail(mai.url, summary="first")
    with host.working():
        eventually(host.is_empty)
        assert store.repair(failed(summary="audit"), url=mai.url, token=TOKEN) == "queued"
        eventually(host.is_empty)
    assert [each.json["terminal_summary"] for each in mai.requests] == ["first", "first"]
    assert store.repair(failed("task_2"), url="ftp://mai.example", token=TOKEN) == "dead"


def test_the_history_is_kept_for_30_days(host, queue):
    host.fail("", "old", state="done")
    queue.take_in_all()
    host.pass_time(86_400)
    host.fail("", "recent", state="done")
    queue.take_in_all()
    host.pass_time(29.5 * 86_400)
    with host.working():
        eventually(lambda: [each.task_id for each in host.rows("history")] == ["recent"])


def test_the_72_hours_count_from_the_first_attempt_and_a_resend_renews_them(host, store, receiver):
    def is_retried():
        attempts = eventually(host.rows)[0].attempts
        eventually(lambda: host.rows()[0].attempts > attempts + 1 or host.dead())
        return not host.dead()

    host.fail(receiver(answer(503)).url)
    host.pass_time(100 * 3600)
    with host.working():
        assert is_retried()
        host.pass_time(71.9 * 3600)
        assert is_retried()
        host.pass_time(0.1 * 3600)
        assert "out of time" in eventually(host.dead)[0].last_outcome
        store.resend(dead=True)
        assert is_retried()


def test_a_host_that_is_not_allowed_gets_no_request(host, receiver):
    mai, other = receiver(), receiver()
    host.fail(mai.url, "allowed")
    host.fail(other.url, "other")
    with host.working(allowed_hosts=[f"127.0.0.1:{mai.server_port}"]):
        eventually(lambda: host.dead() and len(host.rows()) == 1)
    assert "not an allowed host" in host.dead()[0].last_outcome and not other.requests


def test_an_unresponsive_receiver_holds_up_no_other_and_a_stop_releases_its_notices(
    host, queue, receiver, monkeypatch
):
    monkeypatch.setattr(courier, "_FINISH_SECONDS", 0.1)
    silent, mb = receiver(unresponsive), receiver()
    host.fail(silent.url, *many(places.PER_DESTINATION + 20))
    with host.working():
        eventually(lambda: len(silent.requests) == places.PER_DESTINATION)
        host.fail(mb.url, "other")
        eventually(lambda: host.rows("history"))
        assert not any(each.last_outcome for each in host.rows())  # No attempt has ended yet.
    assert len(silent.requests) == places.PER_DESTINATION
    assert len(queue.exchange([], {host.rows()[0].destination: 999}, 60)[1]) == len(host.rows())


def test_a_backlog_does_not_flood_a_receiver_that_is_down(host, receiver, monkeypatch):
    monkeypatch.setattr(places, "PER_DESTINATION", 2)
    down = receiver(answer(503))
    host.fail(down.url, *many(30))
    with host.working(policy=Policy(first_wait=0.2)):
        eventually(lambda: len(down.requests) > 6)
    claimed = sorted(each.first_attempt_at for each in host.rows() if each.attempts)
    assert claimed[6] - claimed[0] > 0.55


def test_workers_share_a_backlog_and_send_each_runs_first_ending_once(host, receiver, monkeypatch):
    monkeypatch.setattr(rows, "PAGE", 25)
    hosts = [receiver(), receiver(), receiver()]
    for summary in ("first", "second"):
        for each in hosts:
            host.fail(each.url, *many(40, each.server_port), summary=summary)
    with host.working(), host.working(), host.working():
        eventually(host.is_empty)
    for each in hosts:
        assert sorted(each.task_ids) == many(40, each.server_port)
        assert {request.json["terminal_summary"] for request in each.requests} == {"first"}


def test_a_lease_runs_out_and_then_its_holder_changes_nothing(host, queue):
    host.fail("http://mai.example/")
    queue.take_in_all()
    wanted = {"mai.example:80": 9}
    _, [first] = queue.exchange([], wanted, Policy().lease)
    assert queue.exchange([], wanted, 60) == ([], []) and queue.destinations()["mai.example:80"] > 0
    host.pass_time(30)
    _, [second] = queue.exchange([], wanted, 60)
    for is_delivered in (False, True):
        assert queue.exchange([AttemptResult(first.callback, is_delivered, 0, "")], {}, 60) == (
            [],
            [],
        )
    assert [each.lease for each in host.rows()] == [second.callback.lease]


def test_a_worker_outlives_trouble_with_its_database_and_status_quotes_it(host, store, receiver):
    def take_the_table_away(handler):
        host.execute("ALTER TABLE callback_history RENAME TO away")
        answer(200)(handler)

    mai = receiver(take_the_table_away)
    host.fail(mai.url)
    with host.working(policy=replace(QUICK, timeout=600)):
        eventually(lambda: host.execute("SELECT 1 FROM callback_workers WHERE NOT is_working"))
        host.execute("ALTER TABLE away RENAME TO callback_history")
        [problem] = store.health().problems
        assert "is running, but fails" in problem and "callback_history" in problem
        eventually(lambda: host.is_empty() and not store.health().problems)
    assert len(mai.requests) == 1  # It remembered the outcome that it could not record.


def test_rows_that_were_damaged_by_hand_hold_up_no_other(host, store, queue, receiver):
    dead = {
        "body = 'oops'": "not a JSON object",
        "url = ''": "URL is empty",
        "due_at = 1e300": "due_at",
    }
    harmless = ["attempts = 2147483647", "created_at = -1e300", "first_attempt_at = 1e300"]
    if host.engine.name == "sqlite":
        dead |= {
            "token = x'ff00'": "the token has",
            "body = CAST(x'ff' AS TEXT)": "JSON",
            "due_at = 'soon'": "due_at",
        }
        harmless += ["attempts = 'many'", "created_at = 'today'", "last_status = x'ff'"]
    else:
        dead |= {"due_at = 'NaN'": "due_at"}
        harmless += ["created_at = 'NaN'", "due_at = '-Infinity'", "first_attempt_at = 'NaN'"]
    mai = receiver()
    host.fail(mai.url, *dead, *harmless, "whole")
    queue.take_in_all()
    for damage in (*dead, *harmless):
        host.execute(f"UPDATE callback_queue SET {damage} WHERE task_id = :id", {"id": damage})
    assert len(list(store.undelivered())) == store.health().pending == len(dead) + len(harmless) + 1
    with host.working():
        eventually(lambda: store.health()[:2] == (0, len(dead)))
    assert sorted(mai.task_ids) == sorted([*harmless, "whole"])
    assert all(dead[each.task_id] in each.last_outcome for each in store.undelivered())


@pytest.mark.parametrize("given", ["url", "engine"])
def test_no_log_at_any_level_shows_a_token(host, receiver, caplog, given):
    mai = receiver(answer(503), answer(200))
    host.fail(f"{mai.url}/?sig=signature")
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "sqlalchemy.engine")
    with host.working(getattr(host, given)):
        eventually(lambda: "was delivered" in caplog.text)
    assert TOKEN not in caplog.text and "signature" not in caplog.text
    ours = [line for line in caplog.messages if "task_1" in line]
    assert len(ours) == 2 and all(f"127.0.0.1:{mai.server_port}" in line for line in ours)


def test_work_says_at_once_what_waiting_cannot_mend(host):
    engine = create_async_engine("sqlite+aiosqlite:///unused.db")
    for given in (engine, engine.sync_engine):
        with pytest.raises(SetupError, match=r"work\(engine.url\)"):
            work(given)
    host.metadata.drop_all(host.engine)
    with pytest.raises(SetupError, match="outbox init"):
        work(host.url)
