"""Turn a step into the request that it means for one run."""

import json
import re
import uuid
from collections.abc import Collection, Iterator
from typing import Any

from receivers.conformance.receiver.scenario import CallbackStep
from receivers.conformance.receiver.steps import ResolvedStep
from receivers.conformance.receiver.trace import CallbackPost, OpenedRun
from receivers.contract import samples
from receivers.contract.profile import Profile

Place = tuple[str | int, ...]  # The keys and indexes that lead to one value in a body.

# Each body after a run's first carries this mark and its number, as in "the draft-copy2". Without
# it, a late callback could overwrite the result with an equal value, and we would see no change.
COPY = "-copy"
_IDS = ("task_id", "caller_run_id")
# Wrong values are fixed, so that they never resemble the right one by chance.
_INVENTED_ID = "00000000-0000-4000-8000-000000000000"
_INVENTED_TOKEN = "svc_00000000000000000000000000000000"
_SHARED_RUN_ID = "00000000-0000-4000-8000-000000000001"


def sample(profile: Profile, callback: str, run: OpenedRun) -> dict[str, Any]:
    body = samples.body(profile, callback, run.task_id, str(run.id))
    if profile.roles[callback] == "notice":
        # Each task has its own run_id, which stays the same when a notice is sent again.
        body["run_id"] = _uuid(f"{run.id} {run.task_id}")
    return body


def _uuid(name: str) -> str:
    """Always the same for one name. Its version is 4, which some validators insist on."""
    return str(uuid.UUID(bytes=uuid.uuid5(uuid.NAMESPACE_OID, name).bytes, version=4))


def places(value: object, at: Place = ()) -> Iterator[Place]:
    """Where a business body holds text or a number, apart from its ids."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if at or key not in _IDS:
                yield from places(inner, (*at, key))
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield at


def varied(
    body: dict[str, Any], number: int, where: Collection[Place], text: str = "", mark: int = 0
) -> dict[str, Any]:
    """Copy `number` of a body, which differs from every other copy in the given places.

    Each string in those places gets the copy's number, or `mark` in its place, and then `text`.
    """

    def vary(value: Any, at: Place) -> Any:
        if isinstance(value, dict):
            return {key: vary(inner, (*at, key)) for key, inner in value.items()}
        if isinstance(value, list):
            return [vary(inner, (*at, key)) for key, inner in enumerate(value)]
        if at not in where:
            return value
        if isinstance(value, str):
            return f"{value}{COPY}{mark or number}{text}" if number > 1 or text or mark else value
        return value + number - 1

    return dict(vary(body, ()))


def marks(value: object) -> set[str]:
    """The marks of the copies that a body, or a stored value, holds."""
    return set(re.findall(rf"{COPY}\d+", json.dumps(value, default=str)))


def build(
    step: ResolvedStep, url: str, body: dict[str, Any], run: OpenedRun, other: OpenedRun | None
) -> CallbackPost:
    """Apply the step's changes to a correct body. `other` is needed if the step names it."""
    written, body = step.written, dict(body)
    if written.task_id != "own":
        body["task_id"] = _task_id(written, run, other)
    if other and written.run_id == "other-run":
        body["run_id"] = str(other.id)
    elif written.run_id == "retried":
        body["run_id"] = _uuid(f"{run.id} {body!a}")
    elif written.run_id == "shared":
        body["run_id"] = _SHARED_RUN_ID
    if other and written.caller_run_id == "other-run":
        body["caller_run_id"] = str(other.id)
    body |= written.body | dict.fromkeys(written.null)
    for name, length in written.pad.items():
        line = f"{body.get(name) or 'text'}\n"
        body[name] = (line * (length // len(line) + 1))[:length]
    body = {name: value for name, value in body.items() if name not in written.omit}
    text = written.raw
    if text is None:
        text = json.dumps(body, ensure_ascii=written.escaped, default=str)
    data = text.encode(errors="backslashreplace")  # Writes a surrogate as JSON does: \ud83d.
    return CallbackPost(url, _token(step, run, other), body, data)


def _token(step: ResolvedStep, run: OpenedRun, other: OpenedRun | None) -> str | None:
    own = run.token_for(step.callback)
    named = {
        "own": own,
        "none": None,
        "empty": "",
        "service": run.decoy("service_token") or _INVENTED_TOKEN,
        "other-run": other.token_for(step.callback) if other else None,
    }
    return (named | _near_misses(own))[step.written.token]


def _task_id(written: CallbackStep, run: OpenedRun, other: OpenedRun | None) -> str | None:
    named = {
        "parent": run.decoy("parent_task_id") or _INVENTED_ID,
        "job": run.decoy("job_id") or _INVENTED_ID,
        # A receiver may use the task's id as the run's id, and then this would be no mistake.
        "caller-run": _INVENTED_ID if run.id == run.task_id else str(run.id),
        "other-run": other.task_id if other else None,
    }
    return (named | _near_misses(run.task_id or ""))[written.task_id]


def _near_misses(own: str) -> dict[str, str]:
    def changed(part: str) -> str:
        # Digits keep the shape of a UUID, a number or a hexadecimal token.
        return "".join("2" if character == "1" else "1" for character in part)

    # The last character of base64 has spare bits, so changing only that one may change nothing.
    size = (2 if len(own) > 4 else 1) + len(own) - len(own.rstrip("="))
    return {
        "wildcard": "%",
        "undefined": "undefined",
        "prefix": own[:-size],
        "suffix": own[size:],
        "longer": f"{own}1111",
        "other-start": changed(own[:size]) + own[size:],
        "other-end": own[:-size] + changed(own[-size:]),
        "other-case": own.swapcase() if own.swapcase() != own else f"{own}a",
    }
