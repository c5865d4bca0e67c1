import json

import pytest

from receivers.sender import adapter
from tests.helpers import cli

FAILS = {"event": "job.failed"}


def script(run, story, **changes):
    return {
        "version": 2,
        "task": {"task_id": run.task_id},
        "caller": {"caller_run_id": run.id, "token": run.token, "callbacks": run.callbacks},
        "story": story,
    } | changes


@pytest.mark.parametrize("when", ["before-send", "between-attempts"])
def test_the_courier_is_really_killed_and_the_notice_arrives(new_run, client, when):
    run = new_run(faults=[{"status": 503}])
    story = script(run, [FAILS, {"event": "sender.crash", "when": when}])
    done = cli("reference-sender", input=json.dumps(story))
    assert (done.returncode, done.stderr) == (0, f"The courier was killed ({when}).\n")
    assert [event.http_status for event in client.events(run.id)] == [503, 200]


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
def test_a_malformed_story_is_refused_with_its_cause(new_run, story, changes, words):
    with pytest.raises(adapter.BadScript) as raised:
        adapter.read(json.dumps(script(new_run(), story, **changes)).encode())
    assert words in str(raised.value)


def test_the_command_exits_2_without_a_story():
    done = cli("reference-sender", input="")
    assert done.returncode == 2 and "holds no story" in done.stderr
