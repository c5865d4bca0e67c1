"""What this project chose where the teams' agreement says nothing."""

from receivers.conformance.receiver import rules
from receivers.contract.profile import Profile
from receivers.contract.rules import Clause

_SENTENCES = {
    "paths": "The path of every callback is our choice.",
    "own-failed-url": "An agent's own failure goes to Mai at a URL of its own, and not to the URL "
    "of the result.",
    "reply-body": "The body of every reply, accepted or refused, is our own. A sender should "
    "rely only on the status code.",
    "one-token": "One token serves all of a run's callbacks.",
    "utf-8": "A body is encoded in UTF-8.",
    "business-task-id": "A business body's task_id is checked only if it is there and is not null.",
    "check-order": "A callback is checked in the order of the list of rejections.",
    "retry-cases": "It is agreed that a sender retries. Which failures it retries after is our "
    "reading.",
    "no-transition": "If a job ends and its task has made no transition, the task is failed, or "
    "cancelled if the job was.",
    "default-user-agent": "check-sender warns of a User-Agent that is a library's default.",
}
ASSUMPTIONS = {
    **{id: Clause(id, "assumed", sentence) for id, sentence in _SENTENCES.items()},
    **rules.ASSUMED,  # check-receiver tests these.
}

# These agreed rules have a part that is assumed.
_WITHIN = {
    "token": ["business-token", "one-token"],
    "reason-kind": ["invented-kinds"],
    "task-id": ["letter-case", "business-task-id"],
    "send-on-task-state": ["no-transition"],
    "user-agent": ["default-user-agent"],
    "retry": ["retry-cases"],
}


def within_rules(profiles: list[Profile]) -> dict[str, list[Clause]]:
    """The assumptions to show under a rule, by the rule's id."""
    within = dict(_WITHIN)
    for profile in profiles:
        for rule in profile.rules:
            callback = profile.callbacks.get(rule.callback)
            ids = within[rule.id] = []
            if callback and callback.own_url == "assumed":
                ids.append("own-failed-url")
            if callback and callback.role != "notice" and profile.has_turn:
                ids.append("business-turn")
            if rule.effect == "event_only" and profile.goes_by("mb"):
                ids += ["late-business", "late-recorded"]
    return {rule_id: [ASSUMPTIONS[id] for id in ids] for rule_id, ids in within.items()}
