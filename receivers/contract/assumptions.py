"""What this project chose where the agreement says nothing, and no check reports by name."""

from receivers.contract.rules import clauses

ASSUMPTIONS = clauses(
    "assumed",
    {
        "paths": "The path of every callback is our choice.",
        "own-failed-url": "An agent's own failure goes to Mai at a URL of its own, and not to the "
        "URL of the result.",
        "reply-body": "The body of every reply, accepted or refused, is our own. A sender should "
        "rely only on the status code.",
        "one-token": "One token serves all of a run's callbacks.",
        "utf-8": "A body is encoded in UTF-8.",
        "business-task-id": "A business body's task_id is checked only if it is there and is not "
        "null.",
        "empty-task-id": "A notice gets 409 if its task_id is empty, and 422 if it is null or "
        "absent. For MB, only these codes are assumed: it is agreed that the run must not close.",
        "check-order": "A callback is checked in the order of the list of rejections.",
        "retry-cases": "It is agreed that a sender retries. We chose the failures after which it "
        "must.",
        "no-transition": "If a job ends and its task has made no transition, the task is failed, "
        "or cancelled if the job was.",
        "default-user-agent": "check-sender warns of a User-Agent that is a library's default.",
    },
)
