"""Each assumption as a question for the team that can answer it. A test finds missing ones."""

from collections.abc import Sequence
from typing import NamedTuple

from receivers.contract.profile import Profile
from receivers.contract.rules import MAX_NESTING, REASON_KIND, RED_LINES, WARNINGS
from receivers.contract.sender_rules import FINAL_REFUSALS, REPLY_TIMEOUT
from receivers.standin.spec import configured


class Question(NamedTuple):
    text: str
    rules: tuple[str, ...]


def _ask(text: str, *rules: str) -> Question:
    return Question(text, rules)


_FINAL = f"{', '.join(map(str, FINAL_REFUSALS[:-1]))} and {FINAL_REFUSALS[-1]}"

_FOR_BOTH_RECEIVERS = [
    _ask("What is the path of each callback?", "paths"),
    _ask("How do you answer for an unknown run or callback?", "unknown_run", "unknown_callback"),
    _ask(
        "Which values of `terminal_reason_kind` do you accept? The agreement names only "
        f"`{REASON_KIND}`.",
        "reason-kind",
        "invented-kinds",
        "configured-kinds",
    ),
    _ask("Which 2xx does an accepted callback get?", "accepted-200"),
    _ask("How do you answer a business callback for a closed run?", "late-business"),
    _ask("What is in the body of your reply, when you accept and when you refuse?", "reply-body"),
    _ask("Does a run read as closed as soon as you have sent the reply?", "read-after-reply"),
    _ask(
        "Is a callback on disk before you send its 2xx? If one is sent again after you or your "
        "database crashed, does it take effect once?",
        "kept-after-crash",
    ),
    _ask("Of the callbacks that arrive at once, does exactly one close the run?", "one-winner"),
    _ask("Does one token serve all of a run's callbacks, or has each its own?", "one-token"),
    _ask("Do you keep tokens out of every reply and log?", "no-token-in-reply", "no-token-in-log"),
    _ask("Can one task have two runs, and does a notice close each of them?", "same-task"),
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
        "Which fields does a notice need besides `task_id`, `state` and `terminal_reason_kind`? "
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
    _ask(
        "Do you refuse a notice that is posted to a business callback's URL, and with which status "
        "code? If you accept it, a failed task's run may close as done.",
        "notice_on_business_route",
    ),
    _ask(
        "Which status code does a notice get if its `task_id` is empty, null or absent?",
        "empty-task-id",
    ),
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
        "What is the largest body that you accept? Does a larger one get 413, and a compressed one "
        "415?",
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
            "Will your retries have backoff and jitter, and an equal body each time? Will you "
            "honour `Retry-After`, and follow no redirect to another origin? Will you stop after "
            f"each of {_FINAL}?",
            "retry-manners",
        ),
        _ask(
            f"Will you also retry after a 3xx, and after every 4xx except {_FINAL}? For example, a "
            "proxy answers 404 during a deploy.",
            "retry-doubtful",
        ),
        _ask(f"Will you stop waiting for a reply after at most {REPLY_TIMEOUT} s?", "timeout"),
        _ask("If one receiver or one run fails, will other runs' notices be on time?", "isolation"),
        _ask(
            "Which words will your diagnostics use besides `agent`, `transition.fail` and "
            "`success`? Can a notice leave before its job has ended?",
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
        _ask(
            "Will you keep tokens out of every log and body, including the summary?", "no-secrets"
        ),
        _ask("Will you post to each URL exactly as it was given, query included?", "callback-url"),
        _ask("Will you cut a long summary, so that a notice stays under 1 MiB?", "body-limit"),
        _ask("Will your User-Agent name your service?", "default-user-agent"),
        _ask("Will you send UTF-8, and keep the letter case of each id?", "utf-8", "letter-case"),
    ],
}


def still_open(profiles: Sequence[Profile]) -> dict[str, list[Question]]:
    """Each team's questions, without those that the config file has answered."""
    questions = dict(QUESTIONS)
    for profile in profiles:
        answered = {id for id, each in configured.settings(profile).items() if each.is_complete}
        for team in QUESTIONS:
            if team.lower() == profile.name:
                questions[team] = [each for each in QUESTIONS[team] if set(each.rules) - answered]
    return questions
