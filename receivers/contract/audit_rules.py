"""What the audit expects of a task and its run, beyond the rules for a sender."""

from receivers.contract.rules import clauses

AUDIT_RULES = clauses(
    "assumed",
    {
        "result-when-done": "A task that is done has delivered its result.",
        "open-until-end": "A task ends as soon as its run is closed.",
        "run-has-task": "Every open run has a task that can close it.",
        "task-ends": "Every task ends within a limited time.",
    },
)
