"""Each assumption as a question for the team that can answer it. A test finds missing ones."""

from typing import NamedTuple

from receivers.contract.rules import MAX_BODY, MAX_NESTING, REASON_KIND, RED_LINES, WARNINGS
from receivers.contract.sender_rules import REPLY_TIMEOUT


class Question(NamedTuple):
    text: str
    rules: tuple[str, ...]


def _ask(text: str, *rules: str) -> Question:
    return Question(text, rules)


_FOR_BOTH_RECEIVERS = [
    _ask(
        "What is the path of each callback? Does an unknown run or callback get 404?",
        *("paths", "unknown_run", "unknown_callback"),
    ),
    _ask(
        f"Do you accept any `terminal_reason_kind` besides `{REASON_KIND}`?",
        "reason-kind",
        "invented-kinds",
        "configured-kinds",
    ),
    _ask("Does every accepted callback, even a late one, get exactly 200?", "accepted-200"),
    _ask("What is in the body of your reply, when you accept and when you refuse?", "reply-body"),
    _ask("Does a run read as closed as soon as you have sent the reply?", "read-after-reply"),
    _ask("Is a callback on disk before you send its 2xx?", "kept-after-crash"),
    _ask("Of the callbacks that arrive at once, does exactly one close the run?", "one-winner"),
    _ask("Does one token serve all of a run's callbacks, or has each its own?", "one-token"),
    _ask("Do you keep tokens out of every reply?", "no-token-in-reply"),
    _ask(
        "Do you accept a body that is chunked, arrives in pieces or has a `charset` parameter? Do "
        "you store its text as it was sent?",
        *("any-framing", "text-kept"),
    ),
    _ask("Which fields does the body of each business callback need?", "business-body"),
    _ask(
        "Does a business callback need the run's token? Do you check its `task_id`, and only when "
        "it has one?",
        *("business-token", "business-task-id"),
    ),
    _ask(
        "Does a notice need `task_id`, `state` and `terminal_reason_kind`, and no other field? "
        "May it have fields that you do not know, and may its summary be any text?",
        *("invalid_payload", "required-fields", "optional-fields", "unknown-fields", "any-text"),
    ),
    _ask(
        "Does a closed run record the callback that closed it, and that notice's diagnostics?",
        *("closing-record", "diagnostics-kept"),
    ),
    _ask(
        "Does a refused callback leave its run unchanged? Can a callback ever change another run?",
        *("refusal-changes-nothing", "other-runs"),
    ),
    _ask("Do you ever answer a correct callback with 429 or a 5xx in normal use?", "first-attempt"),
    _ask("Do you refuse a task id that differs only in letter case?", "letter-case"),
    _ask(
        "Does a callback get 503 and `Retry-After` if it arrives before you know its task id?",
        "task_not_bound",
    ),
    _ask(
        f"Must a body be a JSON object in UTF-8, nested at most {MAX_NESTING} levels deep? Which "
        "status code does any other body get?",
        *("utf-8", "json-object", "malformed_json"),
    ),
    _ask(
        f"What is the largest body that you accept? Our default is {MAX_BODY >> 20} MiB. Does a "
        "larger one get 413, and a compressed one 415?",
        *("body_too_large", "unsupported_encoding"),
    ),
    _ask(
        "In which order do you check a callback? Is it the same for a closed run?",
        *("check-order", "closed-runs-too"),
    ),
    _ask(
        "Do you accept a callback with no User-Agent or a library's default one, a Content-Type "
        "that is not JSON, an extra slash in its path, diagnostics that are missing or are not "
        "strings, or fields that disagree with its URL?",
        *WARNINGS,
        "default-user-agent",
    ),
    _ask(
        "Do you rely on `type`, `callback_kind`, `caller_run_id` or `run_id`?", "payload", "run-id"
    ),
    _ask("Do you store or log bodies, so that a token in one would leak?", "no-secrets"),
]

# Each list is complete by itself, so that it can be sent to its team as it is.
QUESTIONS = {
    "Mai": [
        _ask(
            "MB refuses a notice with a wrong token (401), `state` (422), `terminal_reason_kind` "
            "(422) or `task_id` (409). Do you refuse these too, with the same status codes?",
            *RED_LINES,
        ),
        _ask(
            "Does an agent report its own failure at a URL of its own, or at the result's URL?",
            "own-failed-url",
        ),
        _ask("Must a notice close anything besides the run, as it does MB's turn?", "mai-platform"),
        *_FOR_BOTH_RECEIVERS,
    ],
    "MB": [
        _ask(
            "What exactly is a turn? Do `result` and `failed` close it too, and only once?",
            "business-turn",
        ),
        _ask("How do you answer a `result` or `failed` for a closed run?", "late-business"),
        _ask("Do you keep a record of a callback for a closed run?", "late-recorded"),
        *_FOR_BOTH_RECEIVERS,
    ],
    "Tobatsu": [
        _ask(
            "Will you retry after every 5xx, 408 and 429, and after a connection is refused, is "
            "lost or times out? For how long?",
            "retry-cases",
        ),
        _ask(
            "Will your retries have backoff and jitter, and the same body each time? Will you "
            "honour `Retry-After`, stop on any other 4xx, and follow no redirect?",
            "retry-manners",
        ),
        _ask(f"Will you stop waiting for a reply after at most {REPLY_TIMEOUT} s?", "timeout"),
        _ask("Will one receiver's trouble leave other runs' notices on time?", "isolation"),
        _ask(
            "Which words will your diagnostics use besides `agent`, `transition.fail` and "
            "`success`?",
            "diagnostic-words",
        ),
        _ask("Will a notice that is due still be sent after a crash?", "survive-restart"),
        _ask(
            "When a job ends and its task has made no transition, is the task failed, or cancelled "
            "if the job was?",
            "no-transition",
        ),
        _ask(
            "Will every notice carry `type`, `callback_kind` and `caller_run_id`, and a `run_id` "
            "that is neither the job's id nor the task's?",
            "payload",
        ),
        _ask("Will you keep tokens out of every body, including the summary?", "no-secrets"),
        _ask("Will you post to each URL exactly as it was given, query included?", "callback-url"),
        _ask("Will you cut a long summary, so that a notice stays under 1 MiB?", "body-limit"),
        _ask("Will your User-Agent name your service?", "default-user-agent"),
        _ask("Will you send UTF-8, and keep the letter case of each id?", "utf-8", "letter-case"),
    ],
}
