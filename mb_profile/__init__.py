"""MB's receiver. It has no update callback, and it looks only at the run's status."""

from receivers.contract.profile import ANY, UNCHANGED, Callback, Profile, Rule
from receivers.contract.rules import Status

OPEN: tuple[Status, ...] = ("running",)
CLOSED: tuple[Status, ...] = ("done", "failed")

# fmt: off
RULES = [
    #    id             from    callback             to         mark
    Rule("mb-result",   OPEN,   "result",            "done",    "agreed"),
    Rule("mb-failed",   OPEN,   "failed",            "failed",  "agreed"),
    Rule("mb-platform", OPEN,   "platform_terminal", "failed",  "agreed"),
    Rule("mb-late",     CLOSED, ANY,                 UNCHANGED, "agreed",
         "A late notice still gets a 2xx."),
]
# fmt: on

PROFILE = Profile(
    name="mb",
    title="MB",
    callbacks={
        "result": Callback("result"),
        "failed": Callback("failed"),
        "platform_terminal": Callback("notice"),
    },
    rules=RULES,
    # The turn closes with the run: agreed for platform_terminal, assumed for the other two.
    has_turn=True,
    red_lines="agreed",
)
