"""Every assumption, and the agreed rule under which the spec shows it."""

from receivers.contract import assumptions, receiver_rules
from receivers.contract.profile import Profile
from receivers.contract.rules import REJECTIONS

# A rule that is a rejection too is shown with the rejections.
ASSUMPTIONS = assumptions.ASSUMPTIONS | {
    id: clause for id, clause in receiver_rules.ASSUMED.items() if id not in REJECTIONS
}

# These agreed rules have a part that is assumed.
_WITHIN = {
    "token": ["business-token", "one-token"],
    "reason-kind": ["invented-kinds"],
    "task-id": ["letter-case", "empty-task-id", "business-task-id"],
    "send-on-task-state": ["no-transition"],
    "user-agent": ["default-user-agent"],
    "retry": ["retry-cases"],
}


def within_rules(profiles: list[Profile]) -> dict[str, list[str]]:
    """The ids of the assumptions to show under a rule, by the rule's id."""
    within = dict(_WITHIN)
    for profile in (each for each in profiles if not each.like):
        for rule in profile.rules:
            callback = profile.callbacks.get(rule.callback)
            ids = within[rule.id] = []
            if callback and callback.own_url == "assumed":
                ids.append("own-failed-url")
            if callback and callback.role != "notice" and profile.has_turn:
                ids.append("business-turn")
            if rule.effect == "event_only":
                ids.append("late-business")
                if profile.goes_by("mb"):
                    ids.append("late-recorded")
    return within
