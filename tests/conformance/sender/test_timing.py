"""Senders that send late, retry slowly, or hang."""

import pytest

from receivers.client import Client


def gaps(result):
    return " ".join(f"{gap.what}. {gap.how}" for gap in result.not_checked)


def test_without_settle_a_late_sender_fails_and_is_told_of_the_flag(play):
    result = play("background lag=60", "63e5")
    assert result.verdict(strict=False) == "failed" and "pass --settle" in result.timeline[-1]


def test_a_notice_that_lands_just_after_the_reading_does_not_confuse_the_verdict(play, monkeypatch):
    read = Client.events

    def read_and_let_it_land(client, run_id):
        events = read(client, run_id)
        assert client.wait(run_id, 60).closed
        return events

    monkeypatch.setattr(Client, "events", read_and_let_it_land)
    result = play("background lag=1", "runner-crash")
    told = [(finding.clause.id, finding.check) for finding in result.findings]
    # On a busy machine the notice may land first, and then there is nothing to report.
    assert told in (
        [],
        [("send-on-task-state", each) for each in ("notice-accepted", "run-closed")],
    )


@pytest.mark.parametrize("name", ["63e5", "retry-503-twice", "retry-drop-after", "success"])
def test_settle_keeps_the_sender_alive_and_ends_with_the_verdict(play, name):
    result = play("background lag=0.2", name, settle=3600)
    assert result.verdict(strict=True) == "passed" and not result.not_checked, result


@pytest.mark.parametrize(
    ("mistake", "name", "rule"),
    [("ignores-cancel", "user-cancel", "send-on-task-state"), ("backoff=", "retry-502", "retry")],
)
def test_what_does_not_come_within_settle_is_missing(play, mistake, name, rule):
    result = play(mistake, name, settle=0.2)
    assert result.broken() == [rule] and "--settle 0.2" in result.timeline[-1]


@pytest.mark.parametrize(
    ("mistake", "name", "rule"),
    [
        ("late-notice after=0.3", "success", "silent-on-success"),
        ("retries-409 backoff=0.3", "permanent-409", "retry-manners"),
    ],
)
def test_by_default_what_must_not_come_is_watched_for_as_long_as_settle(play, mistake, name, rule):
    assert play(f"background {mistake}", name, settle=3600, quiet_period=None).broken() == [rule]


def test_a_success_is_watched_even_without_settle(play):
    result = play("background late-notice after=0.3", "success", quiet_period=None)
    assert "no-notice" in [finding.check for finding in result.findings]


def test_a_second_notice_is_judged_during_the_quiet_period(play):
    result = play("background contradicts after=0.2", "63e5", settle=60, quiet_period=2)
    assert result.broken() == ["state"]


def test_under_settle_endless_retries_are_caught_and_bounded_ones_pass(play):
    assert play(
        "background endless backoff=0.02", "retry-outage", settle=60, quiet_period=60
    ).broken() == ["retry-manners"]
    result = play("background backoff=0.02,0.02", "retry-outage", settle=60)
    assert not result.findings and not result.not_checked


def test_retries_too_slow_to_see_the_end_of_are_not_checked(play):
    result = play("background backoff=1.1,300", "retry-outage", settle=3)
    assert not result.findings and "retries ever stop" in gaps(result)


def test_a_backoff_that_hides_retry_after_is_not_checked(play):
    result = play("ignores-retry-after backoff=2.6", "retry-after-503")
    assert not result.findings and "Retry-After is honoured" in gaps(result)


def test_an_adapter_that_falls_silent_and_hangs_is_an_error(play):
    result = play("hangs backoff=0.02", "retry-outage", timeout=3)
    assert "still running after 3 s" in result.error


def test_an_adapter_that_is_still_retrying_at_the_timeout_is_warned(play):
    result = play("endless backoff=0.4", "retry-outage", timeout=3)
    assert (
        result.verdict(strict=False) == "warned" and "still trying" in result.findings[0].happened
    )


def test_a_backoff_longer_than_the_outage_is_not_checked_and_a_value_is_offered(play):
    result = play("no-retry-on-refusal backoff=0.5,1", "retry-refused", outage=0.05)
    assert not result.findings and "A refused connection" in gaps(result)
    assert "Pass --outage" in gaps(result)


def test_a_sender_that_outlasts_the_outage_is_checked(play):
    results = (play("backoff=0.03,0.7", "retry-refused", outage=0.6) for _ in range(10))
    result = next(each for each in results if not each.not_checked)
    assert result.verdict(strict=True) == "passed" and "refused connections" in result.timeline[-1]


def test_a_sender_that_spends_its_attempts_during_the_outage_does_not_fail(play):
    result = play("backoff=0.05,0.1,0.3", "retry-refused", outage=30)
    assert result.verdict(strict=True) == "passed"
