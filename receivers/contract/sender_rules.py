"""The rules for a platform that sends callbacks."""

from receivers.contract.rules import RED_LINES, clauses

REPLY_TIMEOUT = 15  # The most seconds that a sender should wait for a reply.
# These replies are a verdict on the body, so the same body would be refused again.
FINAL_REFUSALS = (400, 410, 413, 415, 422)


def is_retryable(http_status: int) -> bool:
    """The rule `retry`: after these replies, a sender must try again."""
    return http_status >= 500 or http_status in (408, 429)


def is_doubtful(http_status: int) -> bool:
    """The rule `retry-doubtful`: these replies may pass, as a 404 during a deploy does."""
    return http_status >= 300 and not (is_retryable(http_status) or http_status in FINAL_REFUSALS)


SENDER_RULES = {
    **clauses(
        "agreed",
        {
            "send-on-task-state": "Send platform_terminal whenever the task ends failed or "
            "cancelled, whatever the job or the exit code says.",
            "never-suppress": "Send platform_terminal even if the agent ended the task itself, or "
            "has already sent a business callback.",
            "silent-on-success": "Send no platform_terminal for a task that is done.",
            "diagnostics": "Fill terminal_actor, terminal_event_type, terminal_summary and "
            "runner_status, each with non-empty text. When the agent fails its own task, they are "
            "agent, transition.fail and its summary, in which a NUL or half an emoji may be "
            "replaced or dropped. If it then exits 0, runner_status is not failed.",
            "user-agent": "Send a non-empty User-Agent.",
            "retry": "Try again after any 5xx, 408 or 429, or when no reply came, for long enough "
            "to outlast an outage. That a sender retries is agreed, and these cases are assumed.",
        },
    ),
    **RED_LINES,
    **clauses(
        "assumed",
        {
            "diagnostic-words": "A platform may use its own words in the diagnostics. Say agent or "
            "success only where it is true. After exit 0, runner_status is success, or running or "
            "unknown if the notice left before the job ended.",
            "retry-doubtful": "Also try again after a 3xx, or a 4xx other than 400, 410, 413, 415 "
            "and 422. A proxy answers 404 during a deploy, and MB may answer 409 before it has "
            "stored the task's id.",
            "retry-manners": "Use backoff and jitter. Send an equal JSON body each time. Honour "
            "Retry-After. Stop after 400, 410, 413, 415 or 422. Follow no redirect to another "
            "origin.",
            "timeout": f"Stop waiting for a reply after at most {REPLY_TIMEOUT} s.",
            "isolation": "Trouble with one receiver, or with one run, must not hold up another "
            "run's notice.",
            "survive-restart": "Deliver a notice that is due even if the sender crashes: before "
            "the first attempt, during one, or between two.",
            "payload": "Send type, callback_kind and caller_run_id, and a run_id that is neither "
            "the job's id nor the task's.",
            "no-secrets": "Put no token in a body or a log.",
            "callback-url": "Post to the callback's URL as it was given, with its query.",
            "body-limit": "Keep a notice under 1 MiB, which is nginx's default limit. Cut a long "
            "summary.",
        },
    ),
}

# This one is for the adapter that check-sender starts, and not for the platform behind it.
ADAPTER_RULES = clauses(
    "assumed", {"story": "The adapter posts each agent.callback of the story, and no other."}
)
