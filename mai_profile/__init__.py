"""Mai's receiver. Only a terminal status deduplicates, and it does so in both directions."""

from importlib.resources import files

from receivers.protocol.contract import Status
from receivers.protocol.profile import ANY, UNCHANGED, Profile, Rule

OPEN: tuple[Status, ...] = ("running", "partial")
CLOSED: tuple[Status, ...] = ("done", "failed")

# fmt: off
RULES = [
    #    id              from    callback             to         effect        mark
    Rule("mai-update",   OPEN,   "delivery_update",   "partial", "updated",    "agreed"),
    Rule("mai-result",   OPEN,   "delivery_result",   "done",    "closed",     "agreed"),
    Rule("mai-failed",   OPEN,   "failed",            "failed",  "closed",     "agreed"),
    Rule("mai-platform", OPEN,   "platform_terminal", "failed",  "closed",     "agreed"),
    Rule("mai-late",     CLOSED, ANY,                 UNCHANGED, "event_only", "agreed"),
]
# fmt: on

PROFILE = Profile(
    name="mai",
    title="Mai",
    callbacks={
        "delivery_update": "business_update",
        "delivery_result": "business_terminal",
        "failed": "business_terminal",
        "platform_terminal": "platform_terminal",
    },
    rules=RULES,
    has_turn=False,
    red_lines="assumed",  # they are MB's; that Mai enforces them too is our guess
    scenarios=files(__name__) / "scenarios",
)
