"""The faults that a user injects into a run. Its authenticated callbacks use them up in order."""

from collections.abc import Sequence

from msgspec.structs import replace

from receivers.contract.profile import Profile
from receivers.contract.refusal import FieldError
from receivers.control.api import Fault
from receivers.standin.errors import ErrorReply, Overloaded
from receivers.standin.records import Attempt, RunRecord
from receivers.support.text import either, quote

_CANNOT_DROP = (
    "This WSGI server cannot drop a connection. Use `receivers serve` for a drop fault, "
    'or a fault such as {"status": 502}.'
)


def errors_in(faults: Sequence[Fault], profile: Profile, can_drop: bool) -> list[FieldError]:
    """An error for each fault that could never happen."""
    errors = []
    for index, fault in enumerate(faults):
        if fault.callback is not None and fault.callback not in profile.callbacks:
            field = f"faults[{index}].callback"
            detail = f"{field} is {quote(fault.callback)}. Name {either(profile.callbacks)}."
            errors.append(FieldError("invalid_request", field, detail))
        if fault.drop and not can_drop:
            errors.append(FieldError("drop_unsupported", f"faults[{index}].drop", _CANNOT_DROP))
    return errors


def next_for(run: RunRecord, callback: str) -> Fault | None:
    return next((fault for fault in run.faults if fault.callback in (None, callback)), None)


def use_next(run: RunRecord, attempt: Attempt) -> tuple[Fault | None, ErrorReply | None]:
    """Use up the next fault. Return it, and the reply if it stops the callback from being applied.

    A fault that this server cannot produce right now stays on the list.
    """
    fault = next_for(run, attempt.target.callback)
    if fault is None:
        return None, None
    if fault.drop and not attempt.can_drop:  # It was set through another process.
        return None, ErrorReply("drop_unsupported", _CANNOT_DROP, status=501)
    if fault.delay and not attempt.can_delay:
        return None, Overloaded("Too many waits and delays are pending")
    index = run.faults.index(fault)
    run.faults[index : index + 1] = [replace(fault, times=fault.times - 1)] * (fault.times > 1)
    return replace(fault, times=1), _forced_reply(fault)


def _forced_reply(fault: Fault) -> ErrorReply | None:
    if fault.status is None and fault.drop != "before":
        return None
    headers = {}
    if fault.retry_after is not None:
        headers["Retry-After"] = str(fault.retry_after)
    if fault.location is not None:
        headers["Location"] = fault.location
    return ErrorReply(
        "injected_fault",
        f"A fault was set on this run ({fault}). Nothing was applied.",
        status=fault.status,
        headers=headers,
    )
