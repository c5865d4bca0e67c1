"""MB's receiver. It has no update callback, and looks at nothing but the run's status."""

from importlib.resources import files

from receivers.protocol.contract import Status
from receivers.protocol.profile import ANY, UNCHANGED, Profile, Rule

OPEN: tuple[Status, ...] = ("running",)
CLOSED: tuple[Status, ...] = ("done", "failed")

# fmt: off
RULES = [
    #    id             from    callback             to         effect        mark
    Rule("mb-result",   OPEN,   "result",            "done",    "closed",     "agreed"),
    Rule("mb-failed",   OPEN,   "failed",            "failed",  "closed",     "agreed"),
    Rule("mb-platform", OPEN,   "platform_terminal", "failed",  "closed",     "agreed"),
    Rule("mb-late",     CLOSED, ANY,                 UNCHANGED, "event_only", "agreed"),
]
# fmt: on

PROFILE = Profile(
    name="mb",
    title="MB",
    callbacks={
        "result": "business_terminal",
        "failed": "business_terminal",
        "platform_terminal": "platform_terminal",
    },
    rules=RULES,
    # The turn closes with the run: agreed for platform_terminal, assumed for the other two.
    has_turn=True,
    red_lines="agreed",
    scenarios=files(__name__) / "scenarios",
)
