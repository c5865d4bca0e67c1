"""What one callback does to one run. There is no I/O here: the store supplies the lock."""

from collections.abc import Callable, Sequence
from typing import Any

from receivers.core import faults, validators
from receivers.core.records import Attempt, Decision, RunRecord
from receivers.protocol.api import Caution, Event, Fault
from receivers.protocol.contract import (
    DIAGNOSTIC_FIELDS,
    PLATFORM_TERMINAL,
    Effect,
    Rejection,
)
from receivers.protocol.profile import Profile

# Per run. Later attempts without its token are refused and counted, but not journalled.
MAX_UNAUTHENTICATED_EVENTS = 100


def receive(
    profile: Profile | None,
    run: RunRecord | None,
    attempt: Attempt,
    reason_kinds: Sequence[str],
    take_seat: Callable[[], None] = lambda: None,
) -> Decision:
    """Check the attempt, move `run` in place, and say what to journal and answer."""
    if profile is None or run is None or run.profile != profile.name:
        return Decision(None, None, validators.unknown_run(run, attempt))

    before = run.status
    authentic = validators.is_authentic(run, attempt)
    fault: Fault | None = None
    rejection: Rejection | None = None
    warnings: list[Caution] = []
    effect: Effect
    try:
        validators.check_callback(profile, run, attempt)
        if not authentic:
            raise validators.refuse_token(run, attempt)
        warnings = list(validators.warnings(profile, run, attempt))
        if fault := faults.consume(run, attempt, take_seat):
            faults.preempt(fault)
        payload = validators.check_payload(run, attempt, reason_kinds)
    except Rejection as refused:
        # Its traceback would keep this frame, and so the body, alive until the next collection.
        rejection = _marked(refused.with_traceback(None), profile, attempt)
        effect = "faulted" if rejection.code == "injected_fault" else "rejected"
        rule_id, mark = rejection.rule, rejection.mark
        run.refused += 1
    else:
        rule, run.status = profile.moves[before, attempt.callback]
        effect, rule_id, mark = rule.effect, rule.id, rule.mark
        run.accepted += 1
        if effect == "closed":
            _close(run, attempt, payload)

    if not authentic:
        run.unauthenticated += 1
        if run.unauthenticated > MAX_UNAUTHENTICATED_EVENTS:
            return Decision(None, None, rejection)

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
        http_status=None if fault and fault.drop else rejection.status if rejection else 200,
        code=rejection.code if rejection else None,
        rule=rule_id,
        mark=mark,
        detail=rejection.detail if rejection else None,
        warnings=warnings,
        fault=fault,
        status_before=before,
        status_after=run.status,
        user_agent=attempt.user_agent and validators.storable(attempt.user_agent, attempt.token),
        body_size=None if body is None else len(body),
        received_at=attempt.received_at,
    )
    return Decision(event, body, rejection)


def _close(run: RunRecord, attempt: Attempt, payload: dict[str, Any]) -> None:
    run.closed_by = attempt.callback
    run.closed_at = attempt.received_at
    if attempt.callback == PLATFORM_TERMINAL:
        for name in ("state", "terminal_reason_kind", *DIAGNOSTIC_FIELDS):
            run.diagnostics[name] = payload.get(name)


def _marked(rejection: Rejection, profile: Profile, attempt: Attempt) -> Rejection:
    """Call a red line agreed only where it was."""
    if rejection.mark == "agreed" and profile.red_lines == "assumed":
        rejection.note = f"The rule is agreed; that {profile.title} enforces it is assumed."
    elif rejection.code == "task_id_mismatch" and attempt.callback != PLATFORM_TERMINAL:
        rejection.note = "The rule is agreed; that it covers a business body is assumed."
    if rejection.note:
        rejection.mark = "assumed"
    return rejection
