"""What a day is made of, and that it shows mistakes that need two tasks.

benchmarks/sender_check.py plays a day against every such mistake of the test platform.
"""

import json
import re
import shlex
from functools import cache

import pytest

from receivers.conformance.sender.busy_day import drawing, judging
from receivers.conformance.sender.deadlines import Timing
from receivers.conformance.sender.trace import RecordedRequest, Trace
from receivers.contract import samples
from receivers.contract.story import Caller, TaskIds
from receivers.support import minted
from tests.conformance.sender.conftest import check, service
from tests.helpers import PROFILES

QUICKLY = ["--only=busy-day", "--outage=0.2", "--settle=60", "--quiet-period=0"]


@cache
def day(seed):
    return drawing.draw(seed, list(PROFILES.values()))


def shape(tasks):
    return [(task.scenario, task.profile.name, task.token_length) for task in tasks]


def test_a_seed_always_draws_the_same_day_and_another_seed_does_not():
    assert shape(day(1)) == shape(drawing.draw(1, list(PROFILES.values()))) != shape(day(2))


@pytest.mark.parametrize("seed", range(5))
def test_every_day_has_ordinary_stories_and_every_condition(seed):
    tasks = day(seed)
    assert not any(task.scenario.features for task in tasks)
    due = [task.scenario.expected(task.profile).notice for task in tasks]
    assert due.count("abandoned") == 1 and due.count("accepted") > 24 and "none" in due
    delivered = [task for task, notice in zip(tasks, due, strict=True) if notice == "accepted"]
    assert max(task.token_length or 0 for task in delivered) == 2000
    summaries = [
        task.scenario.prediction(task.profile).ended_by.summary or "" for task in delivered
    ]
    assert any("\0" in each for each in summaries)
    assert {each.index("😀") % 2 for each in summaries if each.count("😀") > 100_000} == {0, 1}
    pairs = [(task, first) for task in tasks if (first := task.shares_run_id_with)]
    assert {(one.succeeds, other.succeeds) for one, other in pairs} >= {(False, False), (True, False), (False, True)}  # fmt: skip
    assert all(one.number > other.number and one.profile != other.profile for one, other in pairs)
    # Even a slow adapter starts the second task before the first one's outage is over.
    assert all(one.number - other.number < 8 for one, other in pairs if other.network == "outage")


def traces_of(*tasks):
    return {
        task: Trace(
            scenario=task.scenario,
            profile=task.profile,
            task=TaskIds(f"task_{task.number}_id"),
            caller=Caller(caller_run_id=f"gwr_{task.number}_id", token=minted.mint(), callbacks={}),
            service_token="the-service-token",
            is_in_busy_day=True,
        )
        for task in tasks
    }


def test_a_notice_with_another_tasks_summary_is_wrong_and_both_tasks_are_shown():
    one, other = [task for task in day(1) if task.transitions == [("cancel", "user")]][:2]
    traces = traces_of(one, other)
    body = samples.notice("task", "gwr") | {"terminal_summary": f"{other.mark} it ended"}
    traces[one].requests = [
        RecordedRequest(arrived=1, target="/", headers={}, body=json.dumps(body).encode(), callback="platform_terminal", status=200, applied=True)
    ]  # fmt: skip
    _, result = judging.judge(traces, Timing(), 0)
    assert ("own-summary", "wrong") in {(each.check, each.harm) for each in result.findings}
    assert f"A request for task {one.number} had task {other.number}'s summary." in result.timeline


def test_a_missing_notice_is_shown_with_the_other_task_that_has_its_run_id():
    second = next(task for task in day(1) if task.shares_run_id_with and not task.succeeds)
    traces = traces_of(second, first := second.shares_run_id_with)
    traces[second].caller.caller_run_id = traces[first].caller.caller_run_id
    _, result = judging.judge(traces, Timing(), 0)
    assert f"Another caller gave task {first.number} the same caller_run_id." in result.timeline


def test_a_finding_that_many_tasks_share_is_told_once_with_one_timeline():
    failing = [task for task in day(1) if task.network == "outage"]
    _, result = judging.judge(traces_of(*failing), Timing(), 0)
    [finding] = [each for each in result.findings if each.clause.id == "isolation"]
    assert finding.harm == "lost" and finding.happened.startswith("Task 3 (and 9 more tasks): ")
    assert [line[:6] for line in result.timeline if line.startswith("Task")] == ["Task 3"]


def test_a_token_that_is_kept_for_each_host_fails_with_both_tasks_and_a_replay_command():
    with service("token-per-host backoff=0.1,0.3,0.3") as adapter:
        done = check(*QUICKLY, "--seed=7", "--strict", command=adapter)
    assert done.returncode == 1 and "A token leaks" in done.stdout
    assert "A request for task 2 had task 1's token." in done.stdout
    assert re.findall(r"^ *Task (\d+) \(m", done.stdout, re.MULTILINE) == ["2", "1"]
    assert "cbt_" not in done.stdout
    replay = shlex.split(re.search("Rerun: (.*)", done.stdout)[1])
    assert replay[replay.index("--seed") + 1] == "7" and "--profile" not in replay


def test_a_day_goes_on_without_a_rare_story_and_names_a_token_that_was_cut():
    skip = """s=$(cat); case $s in *'cancel", "actor": "platform'*) exit 77;; esac"""
    with service("short-token-column backoff=0.1,0.3,0.3") as adapter:
        command = ["bash", "-c", f'{skip}; printf %s "$s" | "$@"', "-", *adapter]
        done = check(*QUICKLY, command=command)
    assert done.returncode == 1 and "characters to 1,024" in done.stdout
    assert "A token leaks" not in done.stdout
    assert "A transition.cancel by the platform (1 case). The adapter skipped" in done.stdout
