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
REPLY_TIMEOUT = 15  # The most seconds that a sender should wait for a reply.


def callback_for(role: Role, roles: Mapping[str, Role]) -> str | None:
    """The name of the callback with this role: for example, `delivery_result` on Mai."""
    return next((name for name, its_role in roles.items() if its_role == role), None)


def is_retryable(http_status: int) -> bool:
    """The rule `retry`: after these replies, a sender tries again."""
    return http_status >= 500 or http_status in (408, 429)


class Clause(NamedTuple):
    id: str
    mark: Mark
    sentence: str


def _clauses(mark: Mark, sentences: dict[str, str]) -> dict[str, Clause]:
    return {id: Clause(id, mark, sentence) for id, sentence in sentences.items()}


RED_LINES = _clauses(
    "agreed",
    {
        "token": "Authenticate with the run's own callback token.",
        "state": "Send the task's own final state: failed or cancelled.",
        "reason-kind": "Send a terminal_reason_kind from the receiver's closed set.",
        "task-id": "Send the task's own id, exactly.",
    },
)

SENDER_RULES = {
    **_clauses(
        "agreed",
        {
            "send-on-task-state": "Send platform_terminal whenever the task ends failed or "
            "cancelled, whatever the job or the exit code says.",
            "never-suppress": "Send platform_terminal even if the agent ended the task itself, or "
            "has already sent a business callback.",
            "silent-on-success": "Send no platform_terminal for a task that is done.",
            "diagnostics": "Fill terminal_actor, terminal_event_type, terminal_summary and "
            "runner_status, each with non-empty text. When the agent fails its own task, they are "
            "agent, transition.fail, its summary, and success if it then exits 0.",
            "user-agent": "Send a non-empty User-Agent.",
            "retry": "Try again after any 5xx, 408 or 429, or when no reply came, for long enough "
            "to outlast an outage. That a sender retries is agreed, and these cases are assumed.",
        },
    ),
    **RED_LINES,
    **_clauses(
        "assumed",
        {
            "diagnostic-words": "A platform may use its own words in the diagnostics. Do not say "
            "agent, transition.fail or success where it is untrue.",
            "retry-manners": "Use backoff and jitter. Send the same body each time. Honour "
            "Retry-After. Stop on a 4xx other than 408 and 429. Do not follow a redirect.",
            "timeout": f"Stop waiting for a reply after at most {REPLY_TIMEOUT} s.",
            "isolation": "Let no receiver's trouble hold up another run's notice.",
            "survive-restart": "Deliver a notice that is due even if the sender crashes: before "
            "the first attempt, during one, or between two.",
            "payload": "Send type, callback_kind and caller_run_id, and a run_id that is neither "
            "the job's id nor the task's.",
            "no-secrets": "Put no token in a body.",
            "callback-url": "Post to the callback's URL as it was given, with its query.",
            "body-limit": "Keep a notice under 1 MiB, which is nginx's default limit. Cut a long "
            "summary.",
        },
    ),
}

WARNINGS = _clauses(
    "assumed",
    {
        "missing_user_agent": "A callback should carry a User-Agent.",
        "content_type_not_json": "The Content-Type should be JSON.",
        "trailing_slash": "The URL should have no trailing slash. Such a request is served, not "
        "redirected.",
        "doubled_slash": "The path should start with one slash, not two.",
        "missing_diagnostics": "No diagnostic should be absent or null.",
        "non_string_diagnostics": "Each diagnostic should be a string.",
        "token_in_body": "A body should hold no token. One that does is stored with it masked.",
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
    "invalid_state": ErrorCode(422, "state is not failed or cancelled.", "state"),
    "unknown_reason_kind": ErrorCode(
        422, "terminal_reason_kind is outside the closed set.", "reason-kind"
    ),
    "task_not_bound": ErrorCode(503, "The run has no task id yet."),
    "task_id_mismatch": ErrorCode(409, "task_id is not exactly the run's task id.", "task-id"),
}
