"""The deadlines, and the rules about time, on traces that are written out. Nothing here waits."""

import json

import pytest

from receivers.conformance.sender import deadlines, rules
from receivers.conformance.sender.deadlines import Timing
from receivers.conformance.sender.trace import RecordedRequest, Trace
from receivers.contract import samples
from receivers.contract.story import Caller, TaskIds
from tests.conformance.sender.conftest import SCENARIOS
from tests.helpers import PROFILES

WORDS = {"terminal_actor": "worker", "terminal_event_type": "run.died", "runner_status": "killed"}
BODY = json.dumps(samples.notice("task_1", "gwr_1") | WORDS).encode()


def attempt(arrived, status=200, *, ended=None, **more):
    return RecordedRequest(
        arrived=arrived,
        ended=ended or arrived,
        target="/notice",
        headers={"user-agent": "platform/1"},
        body=BODY,
        callback="platform_terminal",
        status=status,
        applied=status == 200,
        fault=None if status == 200 else "on purpose",
        **more,
    )


def trace(name, *requests, **more):
    return Trace(
        scenario=SCENARIOS[name],
        profile=PROFILES["mb"],
        task=TaskIds("task_1"),
        caller=Caller(caller_run_id="gwr_1", token="the-runs-token", callbacks={}),
        service_token="the-service-token",
        requests=list(requests),
        **more,
    )


@pytest.mark.parametrize(
    ("recorded", "seconds"),
    [
        (trace("63e5"), 115),
        (trace("isolation-mute"), 115),
        (trace("worker-lost"), 135),
        (trace("restart-before-send"), 135),
        (trace("retry-502"), 135),
        (trace("retry-503-twice", attempt(101, 503), attempt(106, 503)), 141),
        (trace("retry-404", attempt(101, 404)), 116),
        (trace("63e5", queue_moved_at=108), 123),
        (trace("63e5", queue_moved_at=130), 135),
        (trace("isolation-mute", queue_moved_at=108), 115),
        (trace("63e5", may_queue=True), 135),
        (trace("retry-429", attempt(101, 429, retry_after=3)), 139),
        (trace("retry-outage", attempt(101, 500), attempt(109, 500), outage_ends=111), 146),
        (trace("retry-no-reply", attempt(101, None, ended=116)), 136),
        (trace("restart-during-send", attempt(90, None)), 135),
    ],
    ids=lambda each: getattr(getattr(each, "scenario", None), "title", each),
)
def test_the_deadline_when_the_adapter_exited_at_100(recorded, seconds):
    assert deadlines.is_anything_due(recorded)
    assert deadlines.deadline(recorded, Timing(), 100, has_exited=True) == seconds
    assert deadlines.deadline(recorded, Timing(settle=0), 100, has_exited=True) == 100


def test_a_longer_settle_is_also_the_time_for_a_retry():
    recorded = trace("retry-502", attempt(101, 502))
    assert deadlines.deadline(recorded, Timing(settle=60), 100, has_exited=True) == 161


@pytest.mark.parametrize(("name", "status"), [("63e5", 200), ("63e5", 422), ("permanent-4xx", 400)])
def test_a_final_reply_ends_the_wait(name, status):
    assert not deadlines.is_anything_due(trace(name, attempt(1, status)))


@pytest.mark.parametrize(
    ("name", "seconds"), [("success", 15), ("permanent-4xx", 15), ("63e5", 5), ("retry-502", 0)]
)
def test_how_long_a_case_watches_for_what_must_not_come(name, seconds):
    assert deadlines.quiet_seconds(trace(name), Timing()) == seconds
    assert deadlines.quiet_seconds(trace(name), Timing(settle=0)) == 0
    assert deadlines.quiet_seconds(trace(name), Timing(quiet_period=2)) == 2


@pytest.mark.parametrize(
    ("name", "requests", "found"),
    [
        ("retry-no-reply", [attempt(0, None, ended=15.5), attempt(20)], []),
        ("retry-no-reply", [attempt(0, None, ended=30), attempt(10)], []),
        ("retry-no-reply", [attempt(0, None, ended=30), attempt(31)], [("timeout", None)]),
        ("retry-no-reply", [attempt(0, None, ended=10)], [("retry", "lost")]),
        ("retry-no-reply", [attempt(0, None, ended=35)], [("timeout", "lost"), ("timeout", None)]),
        ("retry-503-twice", [attempt(1, 503), attempt(5, 503), attempt(35)], []),
        ("retry-503-twice", [attempt(1, 503), attempt(1.01, 503), attempt(1.02)], [("retry-manners", None)]),
        ("retry-429", [attempt(1, 429, retry_after=3), attempt(4)], []),
        ("retry-429", [attempt(1, 429, retry_after=3), attempt(3)], [("retry-manners", None)]),
        ("permanent-4xx", [attempt(1, 400, hung_up=True), attempt(2)], []),
    ],
)  # fmt: skip
def test_the_rules_about_time(name, requests, found):
    findings = rules.judge(trace(name, *requests), Timing())
    assert [(each.clause.id, each.harm) for each in findings] == found


@pytest.mark.parametrize(
    ("recorded", "is_advised"),
    [
        (trace("63e5"), True),
        (trace("worker-lost"), True),
        (trace("retry-502", attempt(1, 502)), False),
        (trace("restart-during-send", attempt(1, None)), False),
        (trace("retry-refused-at-first", outage_ends=10), False),
        (trace("isolation-down"), False),
        (trace("63e5", is_in_busy_day=True), False),
    ],
)
def test_a_longer_settle_is_advised_only_if_the_sender_may_just_be_slow(recorded, is_advised):
    findings = rules.judge(recorded, Timing())
    assert {"--settle" in each.happened for each in findings} == {is_advised}
