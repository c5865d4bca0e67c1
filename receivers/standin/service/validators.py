"""The contract's rejections and warnings, in the order in which they are checked."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from receivers.contract import jsontext
from receivers.contract.profile import Profile
from receivers.contract.rules import (
    CALLBACK_KINDS,
    DIAGNOSTIC_FIELDS,
    PLATFORM_TERMINAL,
    PLATFORM_TERMINAL_TYPE,
    REQUIRED_FIELDS,
    STATES,
)
from receivers.control.api import Caution, FieldError
from receivers.standin.errors import Rejection
from receivers.standin.records import Attempt, RunRecord
from receivers.support import tokens
from receivers.support.text import cut, either, printable, quote

_FIELDS = (*REQUIRED_FIELDS, *DIAGNOSTIC_FIELDS, "type", "callback_kind", "caller_run_id")
_DECOYS = {"parent_task_id": "the parent task id", "job_id": "the job id"}


def unknown_run(run: RunRecord | None, attempt: Attempt) -> Rejection:
    whose = f" It belongs to {run.profile}." if run else ""
    if run and run.profile == attempt.profile:
        whose = " That profile is not configured. Start the receivers with its --config."
    return Rejection(
        "unknown_run",
        f"There is no run {_shown(attempt.run_id, run, attempt)} in the profile "
        f"{_shown(attempt.profile, run, attempt)}.{whose} Post to a URL from the run's callbacks.",
    )


def check_callback(profile: Profile, run: RunRecord, attempt: Attempt) -> Rejection | None:
    if attempt.callback not in profile.callbacks:
        return Rejection(
            "unknown_callback",
            f"{profile.title} has no callback {_shown(attempt.callback, run, attempt)}. "
            f"Post to {either(profile.callbacks)}.",
        )
    if not attempt.on_its_path:
        return Rejection(
            "unknown_callback",
            f"{profile.title} does not take {attempt.callback} at this path. "
            f"Post to {profile.path(attempt.callback, run.id)}.",
        )
    return None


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
    body: bytes | None,
    encoding: str | None,
    max_body: int,
    token: str | None,
    requires: Sequence[str] = (),
) -> dict[str, Any] | Rejection:
    """The fields of a body that the checks need, or why it cannot be read. This needs no run."""
    if body is None:
        return Rejection("body_too_large", body_too_large(max_body))
    if encoding and encoding.strip().lower() != "identity":
        sent = quote(tokens.redact(encoding, token))
        return Rejection(
            "unsupported_encoding",
            f'Content-Encoding is {sent}, and only "identity" is allowed. '
            "Send the body uncompressed.",
        )
    try:
        document = jsontext.parse(body)
    except jsontext.TooManyValues as error:
        return Rejection("body_too_large", f"The body {error}. Send a link to so much data.")
    except jsontext.MalformedJson as error:
        return Rejection("malformed_json", malformed_json(error))
    if not isinstance(document, dict):
        # A string may hold anything, a token included, so only its kind is named.
        sent = "a string" if isinstance(document, str) else quote(document)
        return Rejection("invalid_payload", f"The body is {sent}. Send a JSON object.")
    for name in document.keys() & DIAGNOSTIC_FIELDS:
        # A summary is often a stack trace, which may quote the request that failed.
        document[name] = tokens.redact_json(document[name], token)
    return {name: document[name] for name in (*_FIELDS, *requires) if name in document}


def body_too_large(max_body: int) -> str:
    return f"The body is over the limit of {max_body:,} bytes. Cut long text, or send a link to it."


def malformed_json(error: jsontext.MalformedJson) -> str:
    return f"The body {error}. Send one whole JSON object, in UTF-8."


def check_payload(
    profile: Profile, run: RunRecord, attempt: Attempt, reason_kinds: Sequence[str]
) -> Rejection | None:
    payload = attempt.payload
    if isinstance(payload, Rejection):
        return payload
    errors = [
        FieldError(
            "invalid_payload",
            name,
            f"{name} is {'null' if name in payload else 'missing'}. {profile.title} requires it "
            f"in {attempt.callback}, as the config file says.",
        )
        for name in profile.callbacks[attempt.callback].requires
        if payload.get(name) is None
    ]
    if attempt.callback == PLATFORM_TERMINAL:
        closed_set = [*reason_kinds, *profile.reason_kinds, *run.reason_kinds]
        errors += _notice_errors(payload, run, attempt, closed_set)
    if errors:
        return Rejection.listing(errors)
    return _check_task_id(payload.get("task_id"), run, attempt)


def _notice_errors(
    payload: dict[str, Any], run: RunRecord, attempt: Attempt, reason_kinds: list[str]
) -> Iterator[FieldError]:
    for name in REQUIRED_FIELDS:
        if not isinstance(payload.get(name), str):
            sent = quote(payload[name]) if name in payload else "missing"
            yield FieldError("invalid_payload", name, f"{name} is {sent}. Send it as a string.")
    state = payload.get("state")
    if isinstance(state, str) and state not in STATES:
        yield FieldError(
            "invalid_state",
            "state",
            f"state is {_shown(state, run, attempt)}. Send {either(STATES)}, spelled exactly so; "
            "for a task that is done, send no platform_terminal.",
        )
    kind = payload.get("terminal_reason_kind")
    if isinstance(kind, str) and kind not in reason_kinds:
        yield FieldError(
            "unknown_reason_kind",
            "terminal_reason_kind",
            f"terminal_reason_kind is {_shown(kind, run, attempt)}, which is outside the closed "
            f"set. Send {either(dict.fromkeys(reason_kinds))}, or, if the real receiver takes "
            "this kind, add it with --reason-kind.",
        )


def _check_task_id(sent: object, run: RunRecord, attempt: Attempt) -> Rejection | None:
    if sent is None:  # Only a business body gets this far without one.
        return None
    if run.task_id is None:
        return Rejection(
            "task_not_bound",
            "The run has no task id yet, so task_id cannot be checked. Try again once it is bound "
            f"(PATCH /_control/runs/{run.id}).",
        )
    if sent == run.task_id:
        return None
    mistake = next((f": you sent {_DECOYS[k]}" for k in _DECOYS if run.decoys.get(k) == sent), "")
    if isinstance(sent, str) and sent.casefold() == run.task_id.casefold():
        mistake = ": it differs in letter case"
    elif isinstance(sent, str) and not mistake:
        mistake = _unseen_difference(sent, run.task_id)
    # With no known mistake, the usual cause is a sender that makes up its own ids.
    rebind = (
        f" If the sender makes up its own id, tell the run first: PATCH /_control/runs/{run.id} "
        "(an adapter's control_url), or run.bind(task_id) in pytest."
    )
    return Rejection(
        "task_id_mismatch",
        f"task_id is {_shown(sent, run, attempt)}{mistake}. "
        f"Send exactly the run's task id, {quote(run.task_id, 256)}.{'' if mistake else rebind}",
    )


def _unseen_difference(sent: str, task_id: str) -> str:
    """Name the first character that differs, if it is a space or may look like another."""
    pairs = enumerate(zip_longest(sent, task_id), start=1)
    place, pair = next((place, pair) for place, pair in pairs if pair[0] != pair[1])
    for whose, character in zip(("its", "the right one's"), pair, strict=True):
        if character and not "!" <= character <= "~":
            name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
            return f": {whose} character {place} is {name}"
    return ""


def warnings(profile: Profile, run: RunRecord, attempt: Attempt) -> Iterator[Caution]:
    if not attempt.user_agent:
        yield Caution("missing_user_agent", "There is no User-Agent. Send your service's name.")
    if not is_json(attempt.content_type):
        sent = _shown(attempt.content_type, run, attempt) if attempt.content_type else "missing"
        yield Caution("content_type_not_json", f"Content-Type is {sent}. Send application/json.")
    if attempt.trailing_slash:
        detail = "The URL differs by a trailing slash. Use it exactly as it was given."
        yield Caution("trailing_slash", detail)
    if attempt.doubled_slash:
        detail = "The path starts with two slashes. Use the URL exactly as it was given."
        yield Caution("doubled_slash", detail)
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
    kind = CALLBACK_KINDS[profile.callbacks[attempt.callback].role]
    expected = {"callback_kind": kind, "caller_run_id": run.id}
    if attempt.callback == PLATFORM_TERMINAL:
        expected["type"] = PLATFORM_TERMINAL_TYPE
    elif payload.get("type") == PLATFORM_TERMINAL_TYPE:  # A business body may have any other type.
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


def storable(text: str, token: str | None, limit: int = 300) -> str:
    """An untrusted header or path, made safe for the journal and the log."""
    return printable(cut(tokens.redact(text, token), limit))


def _shown(value: object, run: RunRecord | None, attempt: Attempt) -> str:
    """Quote a value for a message. A token that was sent in the wrong place is hidden."""
    if not isinstance(value, str):
        return quote(value)
    if run and tokens.digest(value) in (run.token_hash, run.decoys.get("service_token")):
        return "a token (not shown)"
    return quote(tokens.redact(value, attempt.token))
