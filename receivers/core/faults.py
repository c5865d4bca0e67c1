"""A run's faults, which its authenticated callbacks consume in order."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from receivers.core.records import Attempt, RunRecord
from receivers.protocol.api import Fault
from receivers.protocol.contract import Flaw, Rejection
from receivers.protocol.profile import Profile
from receivers.support.text import either, quote

_CANNOT_DROP = (
    "This WSGI server cannot drop a connection. Use `receivers serve` for a drop fault, "
    'or a fault such as {"status": 502}.'
)


def check(faults: Sequence[Fault], profile: Profile, can_drop: bool) -> None:
    """Refuse faults that could never happen."""
    flaws = []
    for index, fault in enumerate(faults):
        if fault.callback is not None and fault.callback not in profile.callbacks:
            field = f"faults[{index}].callback"
            detail = f"{field} is {quote(fault.callback)}. Name {either(profile.callbacks)}."
            flaws.append(Flaw("invalid_request", field, detail))
        if fault.drop and not can_drop:
            flaws.append(Flaw("drop_unsupported", f"faults[{index}].drop", _CANNOT_DROP))
    if flaws:
        raise Rejection.listing(flaws)


def consume(run: RunRecord, attempt: Attempt, take_seat: Callable[[], None]) -> Fault | None:
    """Use up the first fault that applies. One that cannot be played now stays on the list."""
    for index, fault in enumerate(run.faults):
        if fault.callback in (None, attempt.callback):
            if fault.drop and not attempt.can_drop:  # set through another process
                raise Rejection("drop_unsupported", _CANNOT_DROP, status=501)
            if fault.delay:
                take_seat()
            rest = [replace(fault, times=fault.times - 1)] if fault.times > 1 else []
            run.faults[index : index + 1] = rest
            return replace(fault, times=1)
    return None


def preempt(fault: Fault) -> None:
    """Raise if this fault keeps the callback from being applied."""
    if fault.status is None and fault.drop != "before":
        return
    headers = {}
    if fault.retry_after is not None:
        headers["Retry-After"] = str(fault.retry_after)
    if fault.location is not None:
        headers["Location"] = fault.location
    raise Rejection(
        "injected_fault",
        f"A fault was set on this run ({fault}). Nothing was applied.",
        status=fault.status,
        headers=headers,
    )
