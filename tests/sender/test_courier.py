"""Workers, in this process, on a real database."""

from dataclasses import replace
from pathlib import Path

import pytest

from receivers.sender import Policy, courier
from receivers.sender.store import Outcome
from tests.helpers import eventually
from tests.sender.hosts import QUICK, TOKEN, answer, hang_up, mute


def dead(host):
    return [row for row in host.rows() if row.due_at is None]


def many(count, prefix="task"):
    return [f"{prefix}_{number:03}" for number in range(count)]


def test_a_notice_outlasts_trouble_and_then_its_token_is_erased(host, receiver):
    mai = receiver(answer(503), hang_up, answer(429, Retry_After=1), answer(204))
    host.fail(mai.url)
    with host.working(host.engine):
        eventually(lambda: not host.rows())
    assert len(mai.requests) == 4 and len({request.body for request in mai.requests}) == 1
    assert mai.requests[3].at - mai.requests[2].at >= 0.99
    if host.engine.name == "sqlite":
        assert TOKEN.encode() not in Path(host.engine.url.database).read_bytes()


@pytest.mark.parametrize("reply", [answer(400), answer(422)], ids=["400", "422"])
def test_a_refused_notice_is_kept_until_it_is_resent(host, store, receiver, reply):
    mai = receiver(reply, answer(200))
    host.fail(mai.url, "refused")
    with host.working():
        [row] = eventually(lambda: dead(host))
        assert (row.token, row.attempts) == (TOKEN, 1)
        host.fail(mai.url, "next")  # The destination is not disabled.
        eventually(lambda: len(host.rows()) == 1)
        store.resend(["refused"])
        eventually(lambda: not host.rows())
    assert mai.task_ids == ["refused", "next", "refused"]


def test_the_72_hours_count_from_the_first_attempt_and_a_resend_renews_them(host, store, receiver):
    def is_retried():
        attempts = host.rows()[0].attempts
        eventually(lambda: host.rows()[0].attempts > attempts + 1 or dead(host))
        return not dead(host)

    host.fail(receiver(answer(503)).url)
    host.pass_time(100 * 3600)
    with host.working():
        assert is_retried()
        host.pass_time(71.9 * 3600)
        assert is_retried()
        host.pass_time(0.1 * 3600)
        assert "out of time" in eventually(lambda: dead(host))[0].last_error
        store.resend(dead=True)
        assert is_retried()


def test_a_host_that_is_not_allowed_gets_no_request(host, receiver):
    mai, other = receiver(), receiver()
    host.fail(mai.url, "allowed")
    host.fail(other.url, "other")
    with host.working(allowed_hosts=[f"127.0.0.1:{mai.server_port}"]):
        eventually(lambda: dead(host) and len(host.rows()) == 1)
    assert "not an allowed host" in dead(host)[0].last_error and not other.requests


def test_a_mute_receiver_holds_up_no_other_and_a_stop_releases_its_notices(
    host, store, receiver, monkeypatch
):
    monkeypatch.setattr(courier, "_FINISH_SECONDS", 0.1)
    silent, mb = receiver(mute), receiver()
    host.fail(silent.url, *many(courier.PER_DESTINATION + 20))
    with host.working():
        eventually(lambda: len(silent.requests) == courier.PER_DESTINATION)
        host.fail(mb.url, "other")
        eventually(lambda: "other" not in [row.task_id for row in host.rows()])
        assert not any(row.last_error for row in host.rows())  # No attempt has ended yet.
    assert len(silent.requests) == courier.PER_DESTINATION
    assert len(store.exchange([], {host.rows()[0].destination: 999}, 60)) == len(host.rows())


def test_a_backlog_does_not_flood_a_receiver_that_is_down(host, receiver, monkeypatch):
    monkeypatch.setattr(courier, "PER_DESTINATION", 2)
    down = receiver(answer(503))
    host.fail(down.url, *many(30))
    with host.working(policy=Policy(first_wait=0.2)):
        eventually(lambda: len(down.requests) > 6)
    claimed = sorted(row.first_attempt_at for row in host.rows() if row.attempts)
    assert claimed[6] - claimed[0] > 0.55


def test_workers_share_a_backlog_and_send_each_notice_once(host, receiver):
    hosts = [receiver(), receiver(), receiver()]
    for each in hosts:
        host.fail(each.url, *many(110, each.server_port))
    with host.working(), host.working(), host.working():
        eventually(lambda: not host.rows())
    for each in hosts:
        assert sorted(each.task_ids) == many(110, each.server_port)


def test_a_lease_runs_out_and_then_its_holder_changes_nothing(host, store):
    host.fail("http://mai.example/")
    wanted = {"mai.example:80": 9}
    [first] = store.exchange([], wanted, Policy().lease)
    assert store.exchange([], wanted, 60) == [] and store.destinations()["mai.example:80"] > 0
    host.pass_time(30)
    [second] = store.exchange([], wanted, 60)
    store.exchange([Outcome(first, "401"), Outcome(first)], {}, 60)
    assert [row.lease for row in host.rows()] == [second.lease]


def test_a_worker_outlives_trouble_with_its_database(host, receiver, caplog):
    def rename(old, new):
        with host.engine.begin() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    def take_the_table_away(handler):
        rename("callback_outbox", "away")
        answer(200)(handler)

    mai = receiver(take_the_table_away)
    host.fail(mai.url)
    with host.working(policy=replace(QUICK, timeout=600)):
        eventually(lambda: "failed" in caplog.text)
        rename("away", "callback_outbox")
        eventually(lambda: not host.rows())
    assert len(mai.requests) == 1  # It remembered the outcome that it could not record.
