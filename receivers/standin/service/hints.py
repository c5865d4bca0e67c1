"""What the stand-in adds to the contract's refusals, to help whoever is building a sender."""

from receivers.contract.profile import Profile
from receivers.contract.refusal import Refusal
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.standin.records import Attempt, RunRecord
from receivers.standin.service import intent
from receivers.support import minted
from receivers.support.text import quote

_DECOYS = {"parent_task_id": "the parent task id", "job_id": "the job id"}


def added_to(refusal: Refusal, run: RunRecord, attempt: Attempt) -> Refusal:
    if hint := _hint(refusal, run, attempt):
        refusal.detail = f"{refusal.detail} {hint}"
    return refusal


def _hint(refusal: Refusal, run: RunRecord, attempt: Attempt) -> str | None:
    token = attempt.request.token
    bind = f"PATCH /_control/runs/{run.id}"
    if refusal.code == "invalid_token" and token:
        is_service_token = attempt.request.has_token(run.decoys.get("service_token"))
        return "Here you sent the service token." if is_service_token else None
    if any(error.code == "unknown_reason_kind" for error in refusal.errors):
        return "If the real receiver takes this kind, add it with --reason-kind."
    if refusal.code == "task_not_bound":
        return f"To bind the run to its task, use {bind}."
    if refusal.code == "task_id_mismatch":
        for decoy, words in _DECOYS.items():
            if run.decoys.get(decoy) == attempt.fields["task_id"]:
                return f"Here you sent {words}."
        return (
            f"If the sender makes up its own id, tell the run first: {bind} (an adapter's "
            "control_url), or run.bind(task_id) in pytest."
        )
    return None


def unknown_run(run: RunRecord | None, attempt: Attempt) -> Refusal:
    target, token = attempt.target, attempt.request.token
    whose = f" It belongs to {run.profile}." if run else ""
    if run and run.profile == target.profile:
        whose = " That profile is not configured. Start the receivers with its --config."
    return Refusal(
        "unknown_run",
        f"There is no run {quote(minted.redact(target.run_id, token))} in the profile "
        f"{quote(minted.redact(target.profile, token))}.{whose} Post to a URL from the run's "
        "callbacks.",
    )


def moved(profile: Profile, run: RunRecord, attempt: Attempt) -> Refusal:
    callback = attempt.target.callback
    meant = PLATFORM_TERMINAL if intent.is_notice(attempt.fields) else callback
    return Refusal(
        "unknown_callback",
        f"{profile.title} does not take {callback} at this path. "
        f"Post {meant} to {profile.path(meant, run.id)}{with_match(profile, meant)}.",
    )


def with_match(profile: Profile, callback: str) -> str:
    """The words to add after a callback's URL, if its body needs `match` fields."""
    match = profile.callbacks[callback].match
    fields = " and ".join(f"{quote(name)} set to {quote(value)}" for name, value in match.items())
    return fields and f", with {fields} in its body"


def another_runs_token(run: RunRecord, owner: RunRecord, attempt: Attempt) -> str:
    """The request went to the URL of `run`, with the token of `owner`."""
    clues = intent.clues_in(attempt.request.token_digest, attempt.fields, [run.id])
    if intent.likeliest([run, owner], clues) == [owner]:
        return (
            f"This request seems meant for run `{owner.id}`: it has that run's token, but it was "
            "posted to this run's URL. Post each callback to its own run's URL."
        )
    return (
        f"This request has the token of run `{owner.id}`, but not that run's ids. Send each "
        "callback with its own run's token."
    )
