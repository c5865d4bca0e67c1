import json

import pytest

from receivers.sender import adapter
from tests.helpers import cli
from tests.sender.hosts import TOKEN, answer, unresponsive

FAILS = {"event": "job.failed"}


def script(story, url="http://127.0.0.1:1/", **changes):
    caller = {"caller_run_id": "gwr_1", "token": TOKEN, "callbacks": {"platform_terminal": url}}
    document = {"version": 2, "task": {"task_id": "task_1"}, "caller": caller, "story": story}
    return json.dumps(document | changes)


@pytest.mark.parametrize(
    ("when", "first_reply", "requests"),
    [
        ("before-send", answer(200), 1),
        ("during-send", unresponsive, 2),
        ("between-attempts", answer(503), 2),
    ],
)
def test_the_courier_is_really_killed_and_the_notice_arrives(receiver, when, first_reply, requests):
    mai = receiver(first_reply, answer(200))
    story = script([FAILS, {"event": "sender.crash", "when": when}], mai.url)
    done = cli("reference-sender", input=story)
    assert (done.returncode, done.stderr) == (0, f"The courier was killed ({when}).\n")
    assert mai.task_ids == ["task_1"] * requests


def test_a_task_that_is_done_costs_no_heavy_import():
    story = script([{"event": "transition.complete", "actor": "agent"}, FAILS])
    done = cli("reference-sender", input=story, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and "msgspec" in done.stderr
    assert "aiohttp" not in done.stderr and "sqlalchemy" not in done.stderr


@pytest.mark.parametrize(
    ("story", "changes"),
    [
        ([{"event": "job.paused"}, FAILS], {}),
        ([FAILS, {"event": "sender.crash", "when": "at-dawn"}], {}),
        ([FAILS], {"version": 99}),
    ],
    ids=["event", "value", "version"],
)
def test_a_story_from_a_newer_check_is_skipped(story, changes):
    assert cli("reference-sender", input=script(story, **changes)).returncode == 77


@pytest.mark.parametrize(
    ("story", "changes", "words"),
    [
        ([], {}, "must end with exactly one of"),
        ([FAILS, FAILS], {}, "must end with exactly one of"),
        ([FAILS, {"event": "transition.fail", "actor": "user"}], {}, "must end with"),
        ([{"event": "transition.fail"}, FAILS], {}, "needs an `actor`"),
        ([{"event": "agent.callback"}, FAILS], {}, "needs a `callback`"),
        ([{"event": "agent.callback", "callback": "nope"}, FAILS], {}, 'no URL for "nope"'),
        ([FAILS, {"event": "sender.crash"}], {}, "needs a `when`"),
        ([{"event": "sender.crash", "when": "before-send"}, FAILS], {}, "must be the last"),
        ([{"event": "sibling.started"}, FAILS], {}, "needs a `task`"),
        ([{"event": "job.lost"}], {"version": 1}, "needs `version` 2"),
        ([FAILS], {"task": {"task_id": ""}}, "task.task_id"),
        ([FAILS], {"task": {"task_id": "\ud83d"}}, "task.task_id"),
    ],
)
def test_a_malformed_story_is_refused_with_its_cause(story, changes, words):
    with pytest.raises(adapter.BadScript) as raised:
        adapter.read(script(story, **changes).encode())
    assert words in str(raised.value)


def test_the_command_exits_2_without_a_story():
    done = cli("reference-sender", input="")
    assert done.returncode == 2 and "holds no story" in done.stderr
