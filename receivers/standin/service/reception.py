"""Decide what one callback does to one run. The caller holds the run's lock."""

from collections.abc import Sequence

from receivers.contract.profile import Profile
from receivers.contract.rules import DIAGNOSTIC_FIELDS, PLATFORM_TERMINAL, Effect
from receivers.control.api import Caution, Event, Fault
from receivers.standin.errors import ErrorReply, Rejection
from receivers.standin.records import Attempt, Decision, RunRecord
from receivers.standin.service import faults, validators

# For each run. Later attempts without its token are refused and counted, but not journalled.
MAX_UNAUTHENTICATED_EVENTS = 100


def decide(
    profile: Profile | None, run: RunRecord | None, attempt: Attempt, reason_kinds: Sequence[str]
) -> Decision:
    """Check the attempt, change `run` in place, and say what to journal and what to answer."""
    if profile is None or run is None or run.profile != profile.name:
        return Decision(None, None, validators.unknown_run(run, attempt))

    authentic = validators.is_authentic(run, attempt)
    fault: Fault | None = None
    warnings: list[Caution] = []
    error: ErrorReply | None = validators.check_callback(profile, run, attempt)
    if not error and not authentic:
        error = validators.refuse_token(run, attempt)
    if not error:
        warnings = list(validators.warnings(profile, run, attempt))
        fault, error = faults.play(run, attempt)
    if not error:
        error = validators.check_payload(profile, run, attempt, reason_kinds)

    before = run.status
    effect: Effect
    if error:
        _mark_as_assumed(error, profile, attempt)
        effect = "faulted" if error.code == "injected_fault" else "rejected"
        rule_id, mark, http_status = error.rule, error.mark, error.status
        run.refused += 1
    else:
        rule, run.status = profile.moves[before, attempt.callback]
        effect, rule_id, mark = rule.effect, rule.id, rule.mark
        http_status = profile.accepted_status
        run.accepted += 1
        if effect == "closed":
            _close(run, attempt)

    if not authentic:
        run.unauthenticated += 1
        if run.unauthenticated > MAX_UNAUTHENTICATED_EVENTS:
            return Decision(None, None, error)

    body = attempt.body if authentic else None
    run.last_seq += 1
    event = Event(
        seq=run.last_seq,
        callback=(
            attempt.callback
            if attempt.callback in profile.callbacks
            else validators.storable(attempt.callback, attempt.token)
        ),
        effect=effect,
        http_status=None if fault and fault.drop else http_status,
        code=error.code if error else None,
        rule=rule_id,
        mark=mark,
        detail=error.detail if error else None,
        warnings=warnings,
        fault=fault,
        status_before=before,
        status_after=run.status,
        user_agent=attempt.user_agent and validators.storable(attempt.user_agent, attempt.token),
        body_size=None if body is None else len(body),
        received_at=attempt.received_at,
    )
    return Decision(event, body, error)


def _close(run: RunRecord, attempt: Attempt) -> None:
    run.closed_by = attempt.callback
    run.closed_at = attempt.received_at
    if attempt.callback == PLATFORM_TERMINAL and not isinstance(attempt.payload, Rejection):
        for name in ("state", "terminal_reason_kind", *DIAGNOSTIC_FIELDS):
            run.diagnostics[name] = attempt.payload.get(name)


def _mark_as_assumed(error: ErrorReply, profile: Profile, attempt: Attempt) -> None:
    """A red line is agreed only for MB, and the one on the task id only for a notice."""
    if error.mark == "agreed" and profile.red_lines == "assumed":
        error.note = f"The rule is agreed; that {profile.title} enforces it is assumed."
    elif error.code == "task_id_mismatch" and attempt.callback != PLATFORM_TERMINAL:
        error.note = "The rule is agreed; that it covers a business body is assumed."
    if error.note:
        error.mark = "assumed"
