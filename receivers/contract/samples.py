"""Correct bodies for each callback. The checks, the spec and the curl lines send these."""

from collections.abc import Mapping
from typing import Any

from receivers.contract.profile import Profile
from receivers.contract.rules import (
    PLATFORM_TERMINAL,
    PLATFORM_TERMINAL_TYPE,
    REASON_KIND,
    Role,
)

# These are assumed: the contract says nothing about a business body.
_BUSINESS: dict[Role, dict[str, Any]] = {
    "update": {"text": "half way"},
    "result": {"text": "the draft"},
    "failed": {"error": "the agent gave up"},
}


def notice(task_id: str | None, caller_run_id: str | None) -> dict[str, object]:
    """The body that incident 63e5 should have produced."""
    return {
        "type": PLATFORM_TERMINAL_TYPE,
        "callback_kind": PLATFORM_TERMINAL,
        "task_id": task_id,
        "run_id": "run_63e5",
        "caller_run_id": caller_run_id,
        "state": "failed",
        "terminal_reason_kind": REASON_KIND,
        "terminal_actor": "agent",
        "terminal_event_type": "transition.fail",
        "terminal_summary": "internal_error: the script raised an exception",
        "runner_status": "success",
    }


def body(
    profile: Profile,
    callback: str,
    task_id: str | None,
    run_id: str,
    written: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The profile's sample for this callback and run, or else `written`, a scenario's own body.

    Either way, the body has every field that the profile requires.
    """
    declared = profile.callbacks[callback]
    if declared.role == "notice":
        sample = notice(task_id, run_id) | dict(declared.body or {})
    else:
        sample = dict(_BUSINESS[declared.role] if declared.body is None else declared.body)
    for name in declared.requires:
        sample.setdefault(name, "sample")
    ids = {"task_id": task_id, "caller_run_id": run_id}
    sample |= {name: value for name, value in ids.items() if name in sample}
    if written is None:
        return sample
    return {name: sample[name] for name in declared.requires} | dict(written)
