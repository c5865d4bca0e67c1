"""What one callback does to one run: the rejections in their order, then the state rule."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from receivers.contract.description import Description
from receivers.contract.refusal import PROBLEM_JSON, FieldError, Refusal
from receivers.contract.request import CallbackRequest, is_json
from receivers.contract.rules import (
    CALLBACK_KINDS,
    DIAGNOSTIC_FIELDS,
    PLATFORM_TERMINAL,
    PLATFORM_TERMINAL_TYPE,
    REASON_KIND,
    REQUIRED_FIELDS,
    STATES,
    Effect,
    Mark,
    Status,
)
from receivers.support import tokens
from receivers.support.text import either, quote

Payload = dict[str, Any]
WarningEntry = dict[str, str]  # Its code, detail and mark.


@dataclass(frozen=True, kw_only=True)
class RunView:
    """What the contract needs to know of a run. Give either `token` or `token_digest`.

    `task_id` is None until the run is bound to a task. With `id`, a body whose `caller_run_id`
    names another run gets a warning.
    """

    status: Status
    task_id: str | None
    token: str | None = field(default=None, repr=False)
    token_digest: str | None = field(default=None, repr=False)
    id: str | None = None

    def __post_init__(self) -> None:
        if (self.token is None) == (self.token_digest is None):
            raise ValueError("A RunView takes exactly one of token and token_digest.")
        if self.token_digest is not None and not _SHA_256.fullmatch(str(self.token_digest)):
            raise ValueError("token_digest must be the token's SHA-256 as 64 hexadecimal digits.")

    def admits(self, request: CallbackRequest) -> bool:
        """Does the request carry this run's token?"""
        if self.token_digest is not None:
            return request.has_token(self.token_digest.lower())
        return bool(self.token and request.token and tokens.equal(request.token, self.token))


_SHA_256 = re.compile("[0-9a-fA-F]{64}")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What to store, and what to answer.

    `status` is the run's status after the callback. `payload` and `body` are the callback's body,
    parsed and as bytes, with tokens masked. They are None if the request lacked the run's token,
    or could not be read.
    """

    effect: Effect
    status: Status | None
    rule: str
    mark: Mark
    warnings: list[WarningEntry]
    payload: Payload | None = field(repr=False)
    body: bytes | None = field(repr=False)
    reply: Any
    http_status: int
    headers: dict[str, str]
    refusal: Refusal | None = field(repr=False, compare=False)


def decide(
    profile: Description,
    run: RunView | None,
    callback: str,
    request: CallbackRequest,
    parse: Callable[[], Payload | Refusal],
    *,
    reason_kinds: Sequence[str] = (),
    mask: tokens.Mask | None = None,
    path: str | None = None,
) -> Outcome:
    """`parse` is called only for a request with the run's token.

    The run's token is masked in all that is returned. The stand-in gives a `mask` that hides more.
    """
    if run is None:
        detail = "There is no such run. Post to a URL from the run's callbacks."
        return _rejected(profile, None, Refusal("unknown_run", detail), [])
    mask = mask or tokens.Mask(request.token, run.token)
    if callback not in profile.callbacks:
        return _rejected(profile, run.status, _refuse_callback(profile, run, callback, mask), [])
    if not run.admits(request):
        return _rejected(profile, run.status, refuse_token(request.token), [])

    def shown(value: object) -> str:
        """Quote a value for a message. A token that was sent in the wrong place is hidden."""
        return quote(mask.in_text(value) if isinstance(value, str) else value)

    parsed = parse()
    warnings = [*_header_warnings(request, shown), *_path_warnings(profile, callback, path)]
    payload = None
    refusal: Refusal | None
    if isinstance(parsed, Refusal):
        refusal = parsed
    else:
        payload = parsed
        if not (refusal := _check_match(profile, callback, payload)):
            warnings += _body_warnings(profile, run, callback, payload, shown)
            closed_set = [REASON_KIND, *reason_kinds, *profile.reason_kinds]
            refusal = _check_fields(profile, callback, payload, closed_set, shown)
            refusal = refusal or _check_task_id(run, callback, payload, shown)

    # Tokens are masked after the checks, so that masking can never change the verdict.
    sent = request.body
    body = sent and mask.in_body(sent)
    if body != sent:
        payload = mask.in_json(payload)
        detail = "The body holds a token. Remove it before you send, even from a summary."
        warnings.append(warning("token_in_body", detail))

    if refusal:
        return _rejected(profile, run.status, refusal, warnings, payload, body)
    rule, status = profile.moves[run.status, callback]
    ours = {
        "status": status,
        "effect": rule.effect,
        "rule": rule.id,
        "mark": rule.mark,
        "warnings": warnings,
    }
    has_body = profile.answers_with_body
    configured = profile.replies.get(rule.effect)
    return Outcome(
        effect=rule.effect,
        status=status,
        rule=rule.id,
        mark=rule.mark,
        warnings=warnings,
        payload=payload,
        body=body,
        reply=ours if has_body and configured is None else deepcopy(configured),
        http_status=profile.accepted_status,
        headers={"Content-Type": "application/json"} if has_body else {},
        refusal=None,
    )


def mark_for(profile: Description, refusal: Refusal) -> None:
    """A red line is agreed only for a receiver that agreed to enforce it."""
    if profile.red_lines == "assumed":
        refusal.only_assumed(f"{profile.title} enforces it")


def _rejected(
    profile: Description,
    status: Status | None,
    refusal: Refusal,
    warnings: list[WarningEntry],
    payload: Payload | None = None,
    body: bytes | None = None,
) -> Outcome:
    mark_for(profile, refusal)
    return Outcome(
        effect="rejected",
        status=status,
        rule=refusal.rule,
        mark=refusal.mark,
        warnings=warnings,
        payload=payload,
        body=body,
        reply=refusal.problem(),
        http_status=refusal.status,
        headers={"Content-Type": PROBLEM_JSON, **refusal.headers},
        refusal=refusal,
    )


# The rejections, in the order in which they are checked.

Shown = Callable[[object], str]
_LONGEST_NAME_SHOWN = 120


def _refuse_callback(
    profile: Description, run: RunView, callback: str, mask: tokens.Mask
) -> Refusal:
    """Anyone can get this far, so a long name is not searched for tokens, and not shown."""
    if len(callback) > _LONGEST_NAME_SHOWN:
        name = f"with a name of {len(callback):,} characters"
    elif run.token_digest and tokens.matches(callback, run.token_digest.lower()):
        name = quote(tokens.HIDDEN)
    else:
        name = quote(mask.in_text(callback))
    detail = f"{profile.title} has no callback {name}. Post to {either(profile.callbacks)}."
    return Refusal("unknown_callback", detail)


def refuse_token(token: str | None) -> Refusal:
    advice = "Send the token that this run was created with, as `Authorization: Bearer <token>`."
    if token is None:
        return Refusal("missing_token", f"Authorization carries no bearer token. {advice}")
    return Refusal("invalid_token", f"The token in Authorization is not this run's. {advice}")


def _check_match(profile: Description, callback: str, payload: Payload) -> Refusal | None:
    if profile.callbacks[callback].matches(payload):
        return None
    # Listing only business callbacks would advise the sender to pass a notice off as a result.
    takes_notices = profile.shares_path(callback, PLATFORM_TERMINAL)
    if not takes_notices and (errors := _misrouted_notice(profile, callback, payload)):
        return Refusal.listing(errors)
    choices = [
        f"{_match_in_words(profile, other)} for {other}"
        for other, each in profile.callbacks.items()
        if each.match and profile.shares_path(other, callback)
    ]
    detail = f"The body matches no callback at this URL. Send {', or '.join(choices)}."
    first_field = next(iter(profile.callbacks[callback].match))
    return Refusal.listing([FieldError("invalid_payload", first_field, detail)])


def _match_in_words(profile: Description, callback: str) -> str:
    match = profile.callbacks[callback].match
    return " and ".join(f"{name} = {quote(value)}" for name, value in match.items())


def _check_fields(
    profile: Description, callback: str, payload: Payload, closed_set: list[str], shown: Shown
) -> Refusal | None:
    errors = [
        FieldError(
            "invalid_payload",
            name,
            f"{name} is {'null' if name in payload else 'missing'}. {profile.title} requires it "
            f"in {callback}.",
        )
        for name in profile.callbacks[callback].requires
        if payload.get(name) is None
    ]
    if callback == PLATFORM_TERMINAL:
        errors += _notice_errors(payload, closed_set, shown)
    else:
        errors += _misrouted_notice(profile, callback, payload)
    return Refusal.listing(errors) if errors else None


def _misrouted_notice(profile: Description, callback: str, payload: Payload) -> list[FieldError]:
    name = field_that_says_notice(payload)
    # A notice need not have those two fields. It does no harm as a failure, but would as a result.
    is_unnamed = payload.get("type") is None and payload.get("callback_kind") is None
    has_its_reason = payload.get("terminal_reason_kind") == REASON_KIND
    if is_unnamed and has_its_reason and profile.roles[callback] != "failed":
        name = "terminal_reason_kind"
    if not name:
        return []
    match = _match_in_words(profile, PLATFORM_TERMINAL)
    detail = (
        f"{name} is {quote(payload[name])}, so this body is a notice, but it was posted as "
        f"{callback}. Post it to the run's {PLATFORM_TERMINAL} URL{match and f', with {match}'}."
    )
    return [FieldError("notice_on_business_route", name, detail)]


def field_that_says_notice(payload: Mapping[str, Any]) -> str | None:
    """`type` or `callback_kind`, if it holds one of the notice's two names."""
    names = (PLATFORM_TERMINAL_TYPE, PLATFORM_TERMINAL)
    return next((each for each in ("type", "callback_kind") if payload.get(each) in names), None)


def _notice_errors(payload: Payload, closed_set: list[str], shown: Shown) -> Iterator[FieldError]:
    for name in REQUIRED_FIELDS:
        if not isinstance(payload.get(name), str):
            sent = quote(payload[name]) if name in payload else "missing"
            yield FieldError("invalid_payload", name, f"{name} is {sent}. Send it as a string.")
    state = payload.get("state")
    if isinstance(state, str) and state not in STATES:
        yield FieldError(
            "invalid_state",
            "state",
            f"state is {shown(state)}. Send {either(STATES)}, spelled exactly so; "
            "for a task that is done, send no platform_terminal.",
        )
    kind = payload.get("terminal_reason_kind")
    if isinstance(kind, str) and kind not in closed_set:
        yield FieldError(
            "unknown_reason_kind",
            "terminal_reason_kind",
            f"terminal_reason_kind is {shown(kind)}, which is outside the closed set. "
            f"Send {either(dict.fromkeys(closed_set))}.",
        )


def _check_task_id(run: RunView, callback: str, payload: Payload, shown: Shown) -> Refusal | None:
    sent = payload.get("task_id")
    if sent is None:  # Only a business body gets this far without one.
        return None
    if run.task_id in (None, ""):
        detail = "The run has no task id yet, so task_id cannot be checked. Try again shortly."
        return Refusal("task_not_bound", detail)
    task_id = str(run.task_id)  # A host's column may hold a UUID.
    if sent == task_id:
        return None
    only_case = isinstance(sent, str) and sent.casefold() == task_id.casefold()
    mistake = ": it differs in letter case" if only_case else ""
    if isinstance(sent, str) and not only_case:
        mistake = _unseen_difference(sent, task_id)
    refusal = Refusal(
        "task_id_mismatch",
        f"task_id is {shown(sent)}{mistake}. "
        f"Send exactly the run's task id, {quote(task_id, 256)}.",
    )
    if callback != PLATFORM_TERMINAL:
        return refusal.only_assumed("it covers a business body")
    if sent == "":
        return refusal.only_assumed("an empty task_id gets this status code")
    return refusal.only_assumed("letter case counts") if only_case else refusal


def _unseen_difference(sent: str, task_id: str) -> str:
    """Name the first character that differs, if it is a space or may look like another."""
    pairs = enumerate(zip_longest(sent, task_id), start=1)
    place, pair = next((place, pair) for place, pair in pairs if pair[0] != pair[1])
    for whose, character in zip(("its", "the right one's"), pair, strict=True):
        if character and not "!" <= character <= "~":
            name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
            return f": {whose} character {place} is {name}"
    return ""


# What passes with a warning.


def warning(code: str, detail: str) -> WarningEntry:
    return {"code": code, "detail": detail, "mark": "assumed"}


def _header_warnings(request: CallbackRequest, shown: Shown) -> Iterator[WarningEntry]:
    if not request.user_agent:
        yield warning("missing_user_agent", "There is no User-Agent. Send your service's name.")
    if not is_json(request.content_type):
        sent = shown(request.content_type) if request.content_type else "missing"
        yield warning("content_type_not_json", f"Content-Type is {sent}. Send application/json.")


def _path_warnings(profile: Description, callback: str, path: str | None) -> Iterator[WarningEntry]:
    if path is None:
        return
    if path.endswith("/") != profile.path(callback).partition("?")[0].endswith("/"):
        detail = "The URL differs by a trailing slash. Use it exactly as it was given."
        yield warning("trailing_slash", detail)
    if path.startswith("//"):
        detail = "The path starts with two slashes. Use the URL exactly as it was given."
        yield warning("doubled_slash", detail)


def _body_warnings(
    profile: Description, run: RunView, callback: str, payload: Payload, shown: Shown
) -> Iterator[WarningEntry]:
    declared = profile.callbacks[callback]
    expected = {"callback_kind": CALLBACK_KINDS[declared.role]}
    if run.id is not None:
        expected["caller_run_id"] = str(run.id)
    if callback == PLATFORM_TERMINAL:
        expected["type"] = PLATFORM_TERMINAL_TYPE
        diagnostics = {name: payload.get(name) for name in DIAGNOSTIC_FIELDS}
        if missing := [name for name, value in diagnostics.items() if value is None]:
            yield warning("missing_diagnostics", f"Absent or null: {', '.join(missing)}.")
        if odd := [k for k, value in diagnostics.items() if not isinstance(value, str | None)]:
            yield warning("non_string_diagnostics", f"Not a string: {', '.join(odd)}.")
    elif field_that_says_notice(payload):
        return  # That is a rejection. A business body may have any other type.
    for name, value in expected.items():
        if name not in declared.match and payload.get(name) not in (None, value):
            detail = f"{name} is {shown(payload[name])}, but the route says {quote(value)}."
            yield warning("route_mismatch", detail)
