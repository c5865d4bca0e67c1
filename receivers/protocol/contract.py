"""The contract's wire names, closed sets and rules, as data. State rules live in the profiles.

An *agreed* rule was settled by Mai, MB and Tobatsu. An *assumed* one is this project's choice.
"""

from collections.abc import Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Literal, NamedTuple

Mark = Literal["agreed", "assumed"]
Status = Literal["running", "partial", "done", "failed"]
Effect = Literal["updated", "closed", "event_only", "rejected", "faulted"]
CallbackKind = Literal["business_update", "business_terminal", "platform_terminal"]
Diagnosis = Literal["closed", "nothing_arrived", "updates_only", "all_rejected"]

INITIAL_STATUS: Status = "running"
TERMINAL_STATUSES = ("done", "failed")
ACCEPTED_EFFECTS = ("updated", "closed", "event_only")

PLATFORM_TERMINAL = "platform_terminal"
PLATFORM_TERMINAL_TYPE = "tobatsu.platform_terminal"
REQUIRED_FIELDS = ("task_id", "state", "terminal_reason_kind")
DIAGNOSTIC_FIELDS = ("terminal_actor", "terminal_event_type", "terminal_summary", "runner_status")
STATES = ("failed", "cancelled")
REASON_KIND = "terminal_without_agent_completion"  # the closed set's one known member

MAX_BODY = 16 * 1024 * 1024
MAX_NESTING = 200
REPLY_TIMEOUT = 15  # The most seconds that a sender should wait for a reply.

DIAGNOSES: dict[Diagnosis, str] = {
    "closed": "The run is closed.",
    "nothing_arrived": "No callback has arrived.",
    "updates_only": "Only updates have arrived, and an update never closes a run.",
    "all_rejected": "Something was refused or faulted, and nothing that closes a run was accepted.",
}


def result_callback(callbacks: Iterable[str]) -> str:
    """Which of a run's callbacks reports success: `delivery_result` on Mai, `result` on MB."""
    return next((name for name in callbacks if name.endswith("result")), "result")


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
            "never-suppress": "Send it even after an agent's own terminal transition, or any "
            "business callback.",
            "silent-on-success": "Send none for a task that is done.",
            "diagnostics": "Fill terminal_actor, terminal_event_type, terminal_summary and "
            "runner_status with what happened.",
            "user-agent": "Send a non-empty User-Agent.",
            "retry": "Try again after any 5xx, or when no reply came: the connection was refused, "
            "lost or timed out.",
        },
    ),
    **RED_LINES,
    **_clauses(
        "assumed",
        {
            "retry-manners": "Bound the retries, with backoff and jitter; send the same body each "
            "time; honour Retry-After; also retry 408 and 429; stop on other 4xx; follow no "
            "redirect.",
            "timeout": f"Stop waiting for a reply after at most {REPLY_TIMEOUT} s.",
            "survive-restart": "Deliver a notice that is due even if the sender crashes, before "
            "the first attempt or between two.",
            "payload": "Send type, callback_kind and caller_run_id, and a run_id that is neither "
            "the job's id nor the task's.",
            "no-secrets": "Put no token in a body.",
        },
    ),
}

WARNINGS = _clauses(
    "assumed",
    {
        "missing_user_agent": "A callback should carry a User-Agent.",
        "content_type_not_json": "The Content-Type should be JSON.",
        "trailing_slash": "The URL should have no trailing slash. It is served in place.",
        "missing_diagnostics": "No diagnostic should be absent or null.",
        "non_string_diagnostics": "Each diagnostic should be a string.",
        "route_mismatch": "type, callback_kind and caller_run_id should agree with the route.",
    },
)


class Refusal(NamedTuple):
    status: int
    when: str
    red_line: str | None = None

    @property
    def mark(self) -> Mark:
        return "agreed" if self.red_line else "assumed"


# In the order in which they are checked.
REJECTIONS = {
    "unknown_run": Refusal(404, "No such run in this profile."),
    "unknown_callback": Refusal(404, "No such callback in this profile."),
    "missing_token": Refusal(401, "No bearer token.", "token"),
    "invalid_token": Refusal(401, "Not this run's own token.", "token"),
    "body_too_large": Refusal(413, "The body is over the size limit, chunked or not."),
    "unsupported_encoding": Refusal(415, "A Content-Encoding other than identity."),
    "malformed_json": Refusal(400, f"Not JSON, or nested more than {MAX_NESTING} deep."),
    "invalid_payload": Refusal(
        422, "Not an object, or a required field is missing, null or not a string."
    ),
    "invalid_state": Refusal(422, "state is not failed or cancelled.", "state"),
    "unknown_reason_kind": Refusal(
        422, "terminal_reason_kind is outside the closed set.", "reason-kind"
    ),
    "task_not_bound": Refusal(503, "The run has no task id yet."),
    "task_id_mismatch": Refusal(409, "task_id is not exactly the run's task id.", "task-id"),
}

# This project's own errors, which the protocol knows nothing of.
OWN_ERRORS = {
    "bad_request": Refusal(400, "The request is not valid HTTP."),
    "admin_token_required": Refusal(401, "The admin token is missing or wrong."),
    "forbidden_host": Refusal(403, "Without an admin token, only a loopback Host is answered."),
    "cross_site_form": Refusal(403, "A form was posted from another site."),
    "unknown_route": Refusal(404, "Nothing is served at this path."),
    "unknown_event": Refusal(404, "The run has no such event, or its body was not kept."),
    "method_not_allowed": Refusal(405, "The path does not take this method."),
    "run_exists": Refusal(409, "The run id is in use."),
    "task_id_locked": Refusal(409, "The task id cannot change once a callback was accepted."),
    "unsupported_media_type": Refusal(415, "The control API takes only JSON content types."),
    "invalid_request": Refusal(422, "A field or parameter of a control call is wrong."),
    "drop_unsupported": Refusal(422, "This WSGI server cannot drop a connection."),
    "internal_error": Refusal(500, "A fault in the receivers. Their log has the traceback."),
    "injected_fault": Refusal(503, "One of the run's faults answered, with its own status."),
    "overloaded": Refusal(503, "Too many waits, delays, large bodies or writes at once."),
    "database_unavailable": Refusal(503, "The database is down, locked or full."),
}

ERRORS = REJECTIONS | OWN_ERRORS


class Flaw(NamedTuple):
    """One of the faults that a 422 lists."""

    code: str
    field: str | None
    detail: str


class Rejection(Exception):
    """A refusal. `detail` says what was sent, what is allowed and how to mend it."""

    def __init__(
        self,
        code: str,
        detail: str,
        *,
        flaws: Sequence[Flaw] = (),
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        refusal = ERRORS[code]
        self.code = code
        self.detail = detail
        self.flaws = flaws or ([Flaw(code, None, detail)] if refusal.status == 422 else [])
        self.status = status or refusal.status
        self.rule = refusal.red_line or code
        self.mark = refusal.mark
        self.note: str | None = None
        if headers is None:
            headers = {"Retry-After": "1"} if self.status == 503 else {}
        self.headers = dict(headers)

    def __str__(self) -> str:
        return f"{self.status} {self.code} ({self.mark}): {self.detail}"

    @classmethod
    def listing(cls, flaws: Sequence[Flaw]) -> "Rejection":
        """A 422 under its first fault's code, which lists them all."""
        return cls(flaws[0].code, " ".join(flaw.detail for flaw in flaws), flaws=flaws)

    @property
    def title(self) -> str:
        if self.code == "bad_request":
            return HTTPStatus(self.status).phrase
        return self.code.replace("_", " ").capitalize().replace("json", "JSON")


class SetupError(Exception):
    """The receivers cannot start. The message is one line that names the cause."""
