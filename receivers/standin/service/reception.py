"""Apply the contract's decision to a stored run, and add the stand-in's faults, hints and event.

There is no I/O here, and the caller holds the lock.
"""

from collections.abc import Sequence

from receivers.contract import decision
from receivers.contract.decision import Outcome, RunView
from receivers.contract.profile import Profile
from receivers.contract.refusal import Refusal
from receivers.contract.rules import DIAGNOSTIC_FIELDS, PLATFORM_TERMINAL
from receivers.control.api import Event, EventEffect, EventWarning, Fault
from receivers.standin.records import Attempt, Decision, RunRecord
from receivers.standin.service import faults, hints
from receivers.support import minted
from receivers.support.text import cut, printable

# For each run. Later attempts without its token are refused and counted, but not journalled.
MAX_UNAUTHENTICATED_EVENTS = 100


def decide(
    profile: Profile | None, run: RunRecord | None, attempt: Attempt, reason_kinds: Sequence[str]
) -> Decision:
    """Change `run` in place, and say what to journal and what to answer."""
    request, target = attempt.request, attempt.target
    if profile is None or run is None or run.profile != profile.name:
        return Decision(None, None, hints.unknown_run(run, attempt))

    has_token = request.has_token(run.token_hash)
    mask = minted.Mask(request.token, *(_service_token(run, request.body) if has_token else ()))
    outcome = decision.decide(
        profile,
        RunView(status=run.status, task_id=run.task_id, token_digest=run.token_hash, id=run.id),
        target.callback,
        request,
        lambda: attempt.payload,
        reason_kinds=(*reason_kinds, *run.reason_kinds),
        mask=mask,
        path=attempt.path,
    )
    error = outcome.refusal and hints.added_to(outcome.refusal, run, attempt)
    fault: Fault | None = None
    if not target.on_its_path and target.callback in profile.callbacks:
        error = hints.moved(profile, run, attempt)
    elif has_token and target.callback in profile.callbacks:
        fault, forced = faults.use_next(run, attempt)
        error = forced or error

    before = run.status
    effect: EventEffect = outcome.effect
    if error:
        effect = "faulted" if error.code == "injected_fault" else "rejected"
        run.refused += 1
    else:
        _apply(outcome, run, attempt)

    if not has_token:
        run.unauthenticated += 1
        if run.unauthenticated > MAX_UNAUTHENTICATED_EVENTS:
            return Decision(None, None, error)

    run.last_seq += 1
    http_status = error.status if error else outcome.http_status
    body = outcome.body
    if has_token and body is None:  # The contract reads no body of an unknown callback.
        body = request.body and mask.in_body(request.body)
    event = Event(
        seq=run.last_seq,
        callback=_callback_name(profile, attempt),
        effect=effect,
        http_status=None if fault and fault.drop else http_status,
        code=error.code if error else None,
        rule=(error or outcome).rule,
        mark=(error or outcome).mark,
        detail=_detail(error, run, attempt),
        warnings=[EventWarning(each["code"], each["detail"]) for each in outcome.warnings],
        fault=fault,
        status_before=before,
        status_after=run.status,
        user_agent=request.user_agent and storable(request.user_agent, request.token),
        body_size=None if body is None else len(body),
        received_at=attempt.received_at,
    )
    return Decision(event, body, error, outcome.reply)


def storable(text: str, token: str | None, limit: int = 300) -> str:
    """An untrusted header or path, made safe for the journal and the log."""
    return printable(cut(minted.redact(text, token), limit))


def _service_token(run: RunRecord, body: bytes | None) -> list[str]:
    """The run knows the service token only by its digest."""
    digest = run.decoys.get("service_token")
    return list(minted.recognise(body, [digest])) if digest and body else []


def _apply(outcome: Outcome, run: RunRecord, attempt: Attempt) -> None:
    assert outcome.status and outcome.payload is not None
    run.status = outcome.status
    run.accepted += 1
    if outcome.effect == "closed":
        run.closed_by = attempt.target.callback
        run.closed_at = attempt.received_at
        if run.closed_by == PLATFORM_TERMINAL:
            for name in ("state", "terminal_reason_kind", *DIAGNOSTIC_FIELDS):
                run.diagnostics[name] = outcome.payload.get(name)


def _callback_name(profile: Profile, attempt: Attempt) -> str:
    """A body that selects none of the callbacks at its URL is journalled under all their names."""
    name = attempt.target.callback
    if name not in profile.callbacks:
        return storable(name, attempt.request.token)
    if profile.callbacks[name].matches(attempt.fields):
        return name
    return " or ".join(each for each in profile.callbacks if profile.shares_path(each, name))


def _detail(error: Refusal | None, run: RunRecord, attempt: Attempt) -> str | None:
    """The journal may name another run, which the sender's reply must not."""
    if error and error.code == "invalid_token" and attempt.token_owner:
        return hints.another_runs_token(run, attempt.token_owner, attempt)
    return error.detail if error else None
