"""Correct bodies for each callback. The checks, the spec and the curl lines send these."""

from collections.abc import Mapping
from typing import Any

from receivers.contract.notice import Ending
from receivers.contract.notice import body as notice_body
from receivers.contract.profile import Profile
from receivers.contract.rules import (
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
    ending = Ending(
        task_id=task_id or "",
        run_id="run_63e5",
        state="failed",
        actor="agent",
        event_type="transition.fail",
        summary="internal_error: the script raised an exception",
        runner_status="success",
    )
    # An unbound run has no task id yet.
    return {**notice_body(ending, caller_run_id), "task_id": task_id}


def body(
    profile: Profile,
    callback: str,
    task_id: str | None,
    run_id: str,
    written: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The profile's sample for this callback and run, or else `written`, a scenario's own body.

    Either way, the body has every field that the profile requires, and its `match` fields.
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
    if written is not None:
        sample = {name: sample[name] for name in declared.requires} | dict(written)
    return sample | dict(declared.match)
