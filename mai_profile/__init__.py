"""Mai's receiver. Only a closed run ignores a callback, whichever callback closed it."""

from receivers.contract.profile import ANY, UNCHANGED, Callback, Profile, Rule
from receivers.contract.rules import Status

OPEN: tuple[Status, ...] = ("running", "partial")
CLOSED: tuple[Status, ...] = ("done", "failed")

# fmt: off
RULES = [
    #    id              from    callback             to         mark
    Rule("mai-update",   OPEN,   "delivery_update",   "partial", "agreed"),
    Rule("mai-result",   OPEN,   "delivery_result",   "done",    "agreed"),
    Rule("mai-failed",   OPEN,   "failed",            "failed",  "agreed"),
    Rule("mai-platform", OPEN,   "platform_terminal", "failed",  "agreed"),
    Rule("mai-late",     CLOSED, ANY,                 UNCHANGED, "agreed",
         "A late notice still gets a 2xx. A late callback is recorded, though an exact repeat may "
         "be recorded only once."),
]
# fmt: on

PROFILE = Profile(
    name="mai",
    title="Mai",
    callbacks={
        "delivery_update": Callback("update"),
        "delivery_result": Callback("result"),
        "failed": Callback("failed", own_url="assumed"),
        "platform_terminal": Callback("notice"),
    },
    rules=RULES,
    has_turn=False,
    red_lines="assumed",  # The red lines are MB's. We assume that Mai enforces them too.
)
