"""The contract's wire names, closed sets and rules, as data. State rules live in the profiles.

An *agreed* rule was settled by Mai, MB and Tobatsu. An *assumed* one is this project's choice.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Mark = Literal["agreed", "assumed"]
Status = Literal["running", "partial", "done", "failed"]
Effect = Literal["updated", "closed", "event_only", "rejected"]
Role = Literal["update", "result", "failed", "notice"]

INITIAL_STATUS: Status = "running"
TERMINAL_STATUSES = ("done", "failed")
ACCEPTED_EFFECTS = ("updated", "closed", "event_only")

# Behaviour follows a callback's role and never its name. This is its `callback_kind` on the wire.
CALLBACK_KINDS: dict[Role, str] = {
    "update": "business_update",
    "result": "business_terminal",
    "failed": "business_terminal",
    "notice": "platform_terminal",
}
# The notice has the one fixed name, because adapters look its URL up under this key.
PLATFORM_TERMINAL = "platform_terminal"
PLATFORM_TERMINAL_TYPE = "tobatsu.platform_terminal"
REQUIRED_FIELDS = ("task_id", "state", "terminal_reason_kind")
DIAGNOSTIC_FIELDS = ("terminal_actor", "terminal_event_type", "terminal_summary", "runner_status")
STATES = ("failed", "cancelled")
REASON_KIND = "terminal_without_agent_completion"  # The one known member of the closed set.

MAX_BODY = 16 * 1024 * 1024
MAX_NESTING = 200
MAX_VALUES = 500_000  # In one body. A parsed value can take 200 bytes of memory.


def callback_for(role: Role, roles: Mapping[str, Role]) -> str | None:
    """The name of the callback with this role: for example, `delivery_result` on Mai."""
    return next((name for name, its_role in roles.items() if its_role == role), None)


class Clause(NamedTuple):
    id: str
    mark: Mark
    sentence: str


def clauses(mark: Mark, sentences: dict[str, str]) -> dict[str, Clause]:
    return {id: Clause(id, mark, sentence) for id, sentence in sentences.items()}


RED_LINES = clauses(
    "agreed",
    {
        "token": "Authenticate with the run's own callback token.",
        "state": "Send the task's own final state: failed or cancelled.",
        "reason-kind": "Send a terminal_reason_kind from the receiver's closed set.",
        "task-id": "Send the task's own id, exactly.",
    },
)

WARNINGS = clauses(
    "assumed",
    {
        "missing_user_agent": "A callback should carry a User-Agent.",
        "content_type_not_json": "The Content-Type should be JSON.",
        "trailing_slash": "The URL should end as it was given, with no slash added or removed. "
        "Such a request is served, not redirected.",
        "doubled_slash": "The path should start with one slash, not two.",
        "missing_diagnostics": "No diagnostic should be absent or null.",
        "non_string_diagnostics": "Each diagnostic should be a string.",
        "token_in_body": "A body should hold no token. The run's own token is masked "
        "before the body is stored.",
        "route_mismatch": "type, callback_kind and caller_run_id should agree with the route.",
    },
)


class ErrorCode(NamedTuple):
    status: int
    when: str
    red_line: str | None = None

    @property
    def mark(self) -> Mark:
        return "agreed" if self.red_line else "assumed"


# In the order in which they are checked.
REJECTIONS = {
    "unknown_run": ErrorCode(404, "This profile has no such run."),
    "unknown_callback": ErrorCode(404, "This profile has no such callback."),
    "missing_token": ErrorCode(401, "The request has no bearer token.", "token"),
    "invalid_token": ErrorCode(401, "The token is not this run's own.", "token"),
    "body_too_large": ErrorCode(
        413,
        f"The body is over the size limit, chunked or not, or holds over {MAX_VALUES:,} values.",
    ),
    "unsupported_encoding": ErrorCode(415, "The Content-Encoding is not identity."),
    "malformed_json": ErrorCode(
        400, f"The body is not JSON in UTF-8, or is nested more than {MAX_NESTING} deep."
    ),
    "invalid_payload": ErrorCode(
        422,
        "The body is not an object, or a required field is missing, null or not a string, or the "
        "body matches no callback at this URL.",
    ),
    "notice_on_business_route": ErrorCode(
        422,
        "The type or callback_kind of a business callback says that it is a notice, or a result "
        "or an update has neither field and has the notice's terminal_reason_kind. Accepting it "
        "could close a failed task's run as done.",
    ),
    "invalid_state": ErrorCode(422, "state is not failed or cancelled.", "state"),
    "unknown_reason_kind": ErrorCode(
        422, "terminal_reason_kind is outside the closed set.", "reason-kind"
    ),
    "task_not_bound": ErrorCode(503, "The run has no task id yet."),
    "task_id_mismatch": ErrorCode(409, "task_id is not exactly the run's task id.", "task-id"),
}
