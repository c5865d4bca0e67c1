"""The contract's rejections and warnings, in the order in which they are checked."""

from collections.abc import Iterator, Sequence
from typing import Any

from receivers.core.records import Attempt, RunRecord
from receivers.protocol import jsontext
from receivers.protocol.api import Caution
from receivers.protocol.contract import (
    DIAGNOSTIC_FIELDS,
    PLATFORM_TERMINAL,
    PLATFORM_TERMINAL_TYPE,
    REQUIRED_FIELDS,
    STATES,
    Flaw,
    Rejection,
)
from receivers.protocol.profile import Profile
from receivers.support import tokens
from receivers.support.text import cut, either, printable, quote

_FIELDS = (*REQUIRED_FIELDS, *DIAGNOSTIC_FIELDS, "type", "callback_kind", "caller_run_id")
_DECOYS = {"parent_task_id": "the parent task id", "job_id": "the job id"}


def unknown_run(run: RunRecord | None, attempt: Attempt) -> Rejection:
    whose = f" It belongs to {run.profile}." if run else ""
    return Rejection(
        "unknown_run",
        f"There is no run {_shown(attempt.run_id, run, attempt)} in the profile "
        f"{_shown(attempt.profile, run, attempt)}.{whose} Post to a URL from the run's callbacks.",
    )


def check_callback(profile: Profile, run: RunRecord, attempt: Attempt) -> None:
    if attempt.callback not in profile.callbacks:
        raise Rejection(
            "unknown_callback",
            f"{profile.title} has no callback {_shown(attempt.callback, run, attempt)}. "
            f"Post to {either(profile.callbacks)}.",
        )


def is_authentic(run: RunRecord, attempt: Attempt) -> bool:
    return attempt.token is not None and tokens.matches(attempt.token, run.token_hash)


def refuse_token(run: RunRecord, attempt: Attempt) -> Rejection:
    mend = "Send the token that this run was created with, as `Authorization: Bearer <token>`."
    if attempt.token is None:
        return Rejection("missing_token", f"Authorization carries no bearer token. {mend}")
    if tokens.matches(attempt.token, run.decoys.get("service_token")):
        return Rejection("invalid_token", f"In Authorization you sent the service token. {mend}")
    return Rejection("invalid_token", f"The token in Authorization is not this run's. {mend}")


def read_payload(
    body: bytes | None, encoding: str | None, max_body: int, token: str | None
) -> dict[str, Any] | Rejection:
    """The contract's own fields of a body, or why it has none. This needs no run."""
    if body is None:
        return body_too_large(max_body)
    if encoding and encoding.strip().lower() != "identity":
        sent = quote(tokens.redact(encoding, token))
        return Rejection(
            "unsupported_encoding",
            f'Content-Encoding is {sent}, and only "identity" is allowed. '
            "Send the body uncompressed.",
        )
    try:
        document = jsontext.parse(body)
    except Rejection as rejection:
        return rejection.with_traceback(None)  # the frames hold the whole document
    if not isinstance(document, dict):
        # A string may hold anything, a token included, so only its kind is named.
        sent = "a string" if isinstance(document, str) else quote(document)
        return Rejection("invalid_payload", f"The body is {sent}. Send a JSON object.")
    for name in document.keys() & DIAGNOSTIC_FIELDS:
        # A summary is often a stack trace, which may quote the request that failed.
        document[name] = tokens.redact_json(document[name], token)
    return {name: document[name] for name in _FIELDS if name in document}


def body_too_large(max_body: int) -> Rejection:
    return Rejection(
        "body_too_large",
        f"The body is over the limit of {max_body:,} bytes. Cut long text, or send a link to it.",
    )


def check_payload(run: RunRecord, attempt: Attempt, reason_kinds: Sequence[str]) -> dict[str, Any]:
    payload = attempt.payload
    if isinstance(payload, Rejection):
        raise payload
    if attempt.callback == PLATFORM_TERMINAL:
        flaws = list(_flaws(payload, run, attempt, [*reason_kinds, *run.reason_kinds]))
        if flaws:
            raise Rejection.listing(flaws)
    if payload.get("task_id") is not None:
        _check_task_id(payload["task_id"], run, attempt)
    return payload


def _flaws(
    payload: dict[str, Any], run: RunRecord, attempt: Attempt, reason_kinds: list[str]
) -> Iterator[Flaw]:
    for name in REQUIRED_FIELDS:
        if not isinstance(payload.get(name), str):
            sent = quote(payload[name]) if name in payload else "missing"
            yield Flaw("invalid_payload", name, f"{name} is {sent}. Send it as a string.")
    state = payload.get("state")
    if isinstance(state, str) and state not in STATES:
        yield Flaw(
            "invalid_state",
            "state",
            f"state is {_shown(state, run, attempt)}. Send {either(STATES)}, spelled exactly so; "
            "for a task that is done, send no platform_terminal.",
        )
    kind = payload.get("terminal_reason_kind")
    if isinstance(kind, str) and kind not in reason_kinds:
        yield Flaw(
            "unknown_reason_kind",
            "terminal_reason_kind",
            f"terminal_reason_kind is {_shown(kind, run, attempt)}, which is outside the closed "
            f"set. Send {either(dict.fromkeys(reason_kinds))}, or, if the real receiver takes "
            "this kind, add it with --reason-kind.",
        )


def _check_task_id(sent: object, run: RunRecord, attempt: Attempt) -> None:
    if run.task_id is None:
        raise Rejection(
            "task_not_bound",
            "The run has no task id yet, so task_id cannot be checked. Try again once it is bound "
            f"(PATCH /_control/runs/{run.id}).",
        )
    if sent == run.task_id:
        return
    mistake = next((f": you sent {_DECOYS[k]}" for k in _DECOYS if run.decoys.get(k) == sent), "")
    if isinstance(sent, str) and sent.casefold() == run.task_id.casefold():
        mistake = ": it differs in letter case"
    raise Rejection(
        "task_id_mismatch",
        f"task_id is {_shown(sent, run, attempt)}{mistake}. "
        f"Send exactly the run's task id, {quote(run.task_id, 256)}.",
    )


def warnings(profile: Profile, run: RunRecord, attempt: Attempt) -> Iterator[Caution]:
    if not attempt.user_agent:
        yield Caution("missing_user_agent", "There is no User-Agent. Send your service's name.")
    if not is_json(attempt.content_type):
        sent = _shown(attempt.content_type, run, attempt) if attempt.content_type else "missing"
        yield Caution("content_type_not_json", f"Content-Type is {sent}. Send application/json.")
    if attempt.trailing_slash:
        yield Caution("trailing_slash", "The URL ends in a slash. Use it exactly as it was given.")
    if isinstance(attempt.payload, Rejection):
        return
    if attempt.callback == PLATFORM_TERMINAL:
        yield from _diagnostic_warnings(attempt.payload)
    yield from _route_warnings(attempt.payload, profile, run, attempt)


def _diagnostic_warnings(payload: dict[str, Any]) -> Iterator[Caution]:
    if missing := [name for name in DIAGNOSTIC_FIELDS if payload.get(name) is None]:
        yield Caution("missing_diagnostics", f"Absent or null: {', '.join(missing)}.")
    if odd := [name for name in DIAGNOSTIC_FIELDS if not isinstance(payload.get(name), str | None)]:
        yield Caution("non_string_diagnostics", f"Not a string: {', '.join(odd)}.")


def _route_warnings(
    payload: dict[str, Any], profile: Profile, run: RunRecord, attempt: Attempt
) -> Iterator[Caution]:
    expected = {"callback_kind": profile.callbacks[attempt.callback], "caller_run_id": run.id}
    if attempt.callback == PLATFORM_TERMINAL:
        expected["type"] = PLATFORM_TERMINAL_TYPE
    elif payload.get("type") == PLATFORM_TERMINAL_TYPE:  # any other type is the agent's own affair
        yield Caution(
            "route_mismatch", f"type is {quote(PLATFORM_TERMINAL_TYPE)}, on a business route."
        )
    for name, value in expected.items():
        if payload.get(name) not in (None, value):
            sent = _shown(payload[name], run, attempt)
            yield Caution("route_mismatch", f"{name} is {sent}, but the route says {quote(value)}.")


def is_json(content_type: str | None) -> bool:
    media_type = (content_type or "").partition(";")[0].strip().lower()
    return media_type == "application/json" or (
        media_type.startswith("application/") and media_type.endswith("+json")
    )


def storable(text: str, token: str | None) -> str:
    """A stranger's header or path, fit for the journal and the log."""
    return printable(cut(tokens.redact(text, token), 300))


def _shown(value: object, run: RunRecord | None, attempt: Attempt) -> str:
    """What was sent, for a message, unless it is a token in the wrong place."""
    if not isinstance(value, str):
        return quote(value)
    if run and tokens.digest(value) in (run.token_hash, run.decoys.get("service_token")):
        return "a token (not shown)"
    return quote(tokens.redact(value, attempt.token))
