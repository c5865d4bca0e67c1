"""The rules that check-receiver adds to a profile's state rules and red lines. All are assumed."""

from receivers.contract.profile import Profile
from receivers.contract.rules import REJECTIONS, Clause

# An ordinary notice has a summary of up to this many bytes.
ORDINARY_SUMMARY = 64 * 1024

_SENTENCES = {
    "business-token": "A business callback needs the run's own token too. Anything else gets 401.",
    "closed-runs-too": "A closed run refuses what an open one would.",
    "letter-case": "A task id, or a hexadecimal token, is refused in another letter case.",
    "invented-kinds": "A reason kind that we invent is outside the closed set, so it gets 422.",
    "configured-kinds": "Each reason kind from --config is accepted.",
    "required-fields": "A notice without task_id, state or terminal_reason_kind gets 422.",
    "json-object": "A body that is not a JSON object is refused with a 4xx.",
    "notice_on_business_route": "A notice that is posted to a business callback's URL gets 422.",
    "refusal-changes-nothing": "A refused callback changes nothing on the run.",
    "optional-fields": "Every other field of a notice may be absent, and a diagnostic may be null.",
    "unknown-fields": "A notice may have fields that the receiver does not know.",
    "any-text": "A summary may hold any text, of any length.",
    "any-framing": "A body may be chunked, arrive in pieces, or have a charset parameter.",
    "business-body": "A business body is any JSON object.",
    "text-kept": "Stored text is what was sent. It may be shortened, and a NUL may be dropped.",
    "diagnostics-kept": "The run keeps the diagnostics of the notice that closed it.",
    "closing-record": "A closed run names the callback that closed it, and counts one closing.",
    "business-turn": "A business callback that closes the run closes its turn too.",
    "late-business": "A late business callback gets a 2xx.",
    "late-recorded": "MB records a late callback.",
    "one-winner": "Of the callbacks that arrive at once, one closes the run. The others are late.",
    "run-id": "run_id is Tobatsu's own id. It is never used to find the run.",
    "same-task": "A second run of one task is closed like the first.",
    "other-runs": "A callback changes no run except its own.",
    "kept-after-crash": "When the receiver or its database crashes, a callback that got a 2xx is "
    "kept, and one that is sent again takes effect once.",
    "no-token-in-reply": "A reply never shows a token.",
    "no-token-in-log": "The receiver writes no token to its log.",
    "accepted-200": "An accepted callback gets any 2xx, or the accepted_status from --config.",
    "read-after-reply": "A callback's effect can be read as soon as its reply is sent.",
    "first-attempt": "A callback is answered with no 5xx, 408, 429 or lost connection.",
}
ASSUMED = {id: Clause(id, "assumed", sentence) for id, sentence in _SENTENCES.items()}

# Mai has no turn, and it has agreed to record a late callback.
_MB_ONLY = ("business-turn", "late-recorded")

# The status code that a step expects when it names one of these rules.
REFUSAL_STATUS = {
    **{error.red_line: error.status for error in REJECTIONS.values() if error.red_line},
    "business-token": REJECTIONS["invalid_token"].status,
    "letter-case": REJECTIONS["task_id_mismatch"].status,
    "invented-kinds": REJECTIONS["unknown_reason_kind"].status,
    "required-fields": REJECTIONS["invalid_payload"].status,
    "notice_on_business_route": REJECTIONS["notice_on_business_route"].status,
    "json-object": REJECTIONS["malformed_json"].status,
}


def clauses(profile: Profile) -> dict[str, Clause]:
    """Every rule that a finding on this profile can name."""
    assumed = {
        id: each for id, each in ASSUMED.items() if profile.goes_by("mb") or id not in _MB_ONLY
    }
    if not profile.reason_kinds:
        del assumed["configured-kinds"]
    return profile.clauses() | assumed
