"""The model against expectations that were written out from the contract, without the model."""

import pytest

from receivers.contract.lifecycle import TaskEvent, predict
from tests.helpers import PROFILES

FAIL = TaskEvent("transition.fail", actor="agent")
CANCEL = TaskEvent("transition.cancel", actor="user")
COMPLETE = TaskEvent("transition.complete", actor="agent")
EXIT_0, EXIT_1, KILLED = (
    TaskEvent("job.succeeded"),
    TaskEvent("job.failed"),
    TaskEvent("job.cancelled"),
)
STATE, SUPPRESS = "send-on-task-state", "never-suppress"


def posts(callback):
    return TaskEvent("agent.callback", callback)


# fmt: off
WRITTEN_OUT = [
    # profile, story, task's state, ended by, runner_status, due by, run's status
    ("mai", [FAIL, EXIT_0], "failed", "transition.fail", "success", (STATE, SUPPRESS), "failed"),
    ("mb", [FAIL, EXIT_1], "failed", "transition.fail", "failed", (SUPPRESS,), "failed"),
    ("mb", [EXIT_0], "failed", "job.succeeded", "success", (STATE,), "failed"),
    ("mb", [KILLED], "cancelled", "job.cancelled", "cancelled", (STATE,), "failed"),
    ("mb", [TaskEvent("job.lost")], "failed", "job.lost", None, (STATE,), "failed"),
    ("mai", [CANCEL], "cancelled", "transition.cancel", None, (STATE,), "failed"),
    ("mb", [COMPLETE, EXIT_1], "done", "transition.complete", "failed", (), "running"),
    ("mb", [COMPLETE, CANCEL, KILLED], "done", "transition.complete", "cancelled", (), "running"),
    ("mb", [FAIL, COMPLETE, EXIT_0], "failed", "transition.fail", "success", (STATE, SUPPRESS), "failed"),
    ("mai", [posts("delivery_update"), COMPLETE, EXIT_0], "done", "transition.complete", "success", (), "partial"),
    ("mai", [posts("delivery_update"), EXIT_1], "failed", "job.failed", "failed", (SUPPRESS,), "failed"),
    ("mb", [posts("result"), CANCEL, KILLED], "cancelled", "transition.cancel", "cancelled", (SUPPRESS,), "done"),
    ("mb", [TaskEvent("job.retried"), TaskEvent("child.failed"), posts("result"), COMPLETE, EXIT_0], "done", "transition.complete", "success", (), "done"),
]
# fmt: on


@pytest.mark.parametrize("row", WRITTEN_OUT)
def test_the_model_predicts_what_the_contract_says(row):
    profile, story, *expected = row
    state, ended_by, *rest = predict(story, PROFILES[profile])
    assert [state, ended_by.event, *rest] == expected


def test_a_story_must_end_its_task():
    with pytest.raises(ValueError, match="ends the task"):
        predict([TaskEvent("job.retried")], PROFILES["mb"])
