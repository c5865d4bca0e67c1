"""The rules that check-receiver adds to a profile's own state rules and red lines."""

from receivers.contract.profile import Profile
from receivers.contract.rules import REJECTIONS, Clause

STATUS = Clause("status", "agreed", "A new run is open, and says so in its status.")
RUN_ID = Clause("run-id", "agreed", "run_id is Tobatsu's own id. It is never used to find the run.")
ONE_WINNER = Clause(
    "one-winner",
    "agreed",
    "Of the callbacks that arrive at once, one closes the run. The others are late.",
)

_ASSUMED = {
    "business-token": "A business callback needs the run's own token too. Anything else gets 401.",
    "closed-runs-too": "A closed run refuses what an open one would.",
    "letter-case": "A task id, or a hexadecimal token, is refused in another letter case.",
    "invented-kinds": "A reason kind that we invent is outside the closed set, so it gets 422.",
    "required-fields": "A notice without task_id, state or terminal_reason_kind gets 422.",
    "json-object": "A body that is not a JSON object is refused with a 4xx.",
    "refusal-changes-nothing": "A refused callback changes nothing on the run.",
    "optional-fields": "Every other field of a notice may be absent, and a diagnostic may be null.",
    "unknown-fields": "A notice may have fields that the receiver does not know.",
    "any-text": "A summary may hold any text, of any length.",
    "business-body": "A business body is any JSON object.",
    "diagnostics-kept": "The run keeps the diagnostics of the notice that closed it.",
    "closing-record": "A closed run names the callback that closed it, and counts one closing.",
    "business-turn": "A business callback that closes the run closes its turn too.",
    "other-runs": "A callback changes no run except its own.",
    "accepted-200": "An accepted callback gets 200, or the accepted_status from --config.",
    "read-after-reply": "A callback's effect can be read as soon as its reply is sent.",
    "first-attempt": "A callback is answered with no 5xx, 429 or lost connection.",
}
ASSUMED = {id: Clause(id, "assumed", sentence) for id, sentence in _ASSUMED.items()}

# The status code that a step expects when it names one of these rules.
REFUSAL_STATUS = {
    **{error.red_line: error.status for error in REJECTIONS.values() if error.red_line},
    "business-token": REJECTIONS["invalid_token"].status,
    "letter-case": REJECTIONS["task_id_mismatch"].status,
    "invented-kinds": REJECTIONS["unknown_reason_kind"].status,
    "required-fields": REJECTIONS["invalid_payload"].status,
    "json-object": REJECTIONS["malformed_json"].status,
}


def clauses(profile: Profile) -> dict[str, Clause]:
    """Every rule that a finding on this profile can name."""
    agreed = {clause.id: clause for clause in (STATUS, RUN_ID, ONE_WINNER)}
    assumed = {
        id: each for id, each in ASSUMED.items() if profile.has_turn or id != "business-turn"
    }
    return profile.clauses() | agreed | assumed
