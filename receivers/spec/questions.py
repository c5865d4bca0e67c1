"""Each assumption, as a question. A test holds these to the rules that are marked assumed."""

from typing import NamedTuple

from receivers.protocol.contract import (
    MAX_BODY,
    MAX_NESTING,
    REASON_KIND,
    RED_LINES,
    REPLY_TIMEOUT,
    WARNINGS,
)


class Question(NamedTuple):
    text: str
    rules: tuple[str, ...] = ()


QUESTIONS = [
    Question(f"Does your closed set hold any reason kind besides {REASON_KIND}?", ("reason-kind",)),
    Question("Does Mai enforce MB's four red lines?", tuple(RED_LINES)),
    Question(
        "Do MB's result and failed close the turn too, and only once?", ("mb-result", "mb-failed")
    ),
    Question(
        "What are your callback paths, and is an unknown run or callback a 404?",
        ("unknown_run", "unknown_callback"),
    ),
    Question("Is an accepted callback, a late one included, answered with exactly 200?"),
    Question(
        "Are task_id, state and terminal_reason_kind required, and nothing else?",
        ("invalid_payload",),
    ),
    Question("Do you check in this order, and check a closed run as you do an open one?"),
    Question(
        f"Do you refuse a body over {MAX_BODY >> 20} MiB, a compressed one, and JSON that is "
        f"broken or nested over {MAX_NESTING} deep, with 413, 415 and 400?",
        ("body_too_large", "unsupported_encoding", "malformed_json"),
    ),
    Question(
        "Does a callback that beats its task id get 503 and Retry-After?", ("task_not_bound",)
    ),
    Question("Do you check a business body's task_id, and only when it has one?", ("task-id",)),
    Question("Do you accept everything that passes here with a warning?", tuple(WARNINGS)),
    Question("Do you mind an HTTP library's default User-Agent?", ("user-agent",)),
    Question("Are these the retry manners that you want of a sender?", ("retry-manners",)),
    Question(f"Should a sender stop waiting for a reply after {REPLY_TIMEOUT} s?", ("timeout",)),
    Question("Must a notice that is due survive a crash of the sender?", ("survive-restart",)),
    Question("Do you rely on type, callback_kind, caller_run_id and run_id?", ("payload",)),
    Question("Do you store or log bodies, so that a token in one would leak?", ("no-secrets",)),
    Question(
        "When a job ends with no transition, is its task failed (cancelled, if the job was), "
        "with the actor platform and the job's event type?",
        ("send-on-task-state", "diagnostics"),
    ),
]
