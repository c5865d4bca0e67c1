"""The config file. It changes paths, bodies and replies, but never what closes a run."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from receivers.contract import jsontext, samples
from receivers.contract.description import (
    BODILESS_STATUSES,
    OUR_STATUS_NAMES,
    RUN,
    Callback,
    CommonStatus,
    same_value,
    split_path,
)
from receivers.contract.profile import Profile
from receivers.contract.rules import (
    ACCEPTED_EFFECTS,
    PLATFORM_TERMINAL,
    PLATFORM_TERMINAL_TYPE,
    REQUIRED_FIELDS,
    Role,
)
from receivers.control.api import Name
from receivers.support import hints
from receivers.support.errors import SetupError
from receivers.support.files import FileMistake, read_toml
from receivers.support.text import cut, either, printable, quote

# The first segments of the stand-in's own routes.
OWN_ROUTES = ("_control", "healthz", "openapi.json", "runs", "spec", "static", "unmatched")
# The contract decides these fields of a notice.
_SAME_IN_EVERY_NOTICE = {"type": PLATFORM_TERMINAL_TYPE, "callback_kind": PLATFORM_TERMINAL}
_FIXED_IN_A_NOTICE = (*REQUIRED_FIELDS, *_SAME_IN_EVERY_NOTICE, "caller_run_id")

Shape = TypeVar("Shape", bound=Struct)
Names = Annotated[list[Name], Meta(max_length=100)]


class ConfigError(SetupError):
    """The config file has a mistake. The message names the file and the key."""


class _Mistake(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{cut(key, 300)}: {problem}")


class _File(Struct):
    profiles: dict[str, Any] = {}


class _ProfileTable(Struct):
    like: str | None = None
    title: Name | None = None
    reason_kinds: Names = []
    accepted_status: Annotated[int, Meta(ge=200, le=299)] = 200
    accepted_body: Any = None
    replies: dict[str, Any] = {}
    statuses: dict[str, Any] = {}
    callbacks: dict[str, Any] = {}


class _CallbackTable(Struct):
    path: Annotated[str, Meta(max_length=1000)] | None = None
    body: dict[str, Any] | None = None
    requires: Names = []
    match: dict[str, Any] = {}


def read(path: Path, built_in: Mapping[str, Profile]) -> dict[str, Profile]:
    """The built-in profiles as the file changes them, and then the file's new profiles."""
    try:
        profiles = dict(built_in)
        for name, table in _table(read_toml(path), _File, "").profiles.items():
            profiles[name] = _profile(name, table, built_in)
        _check_none_overlap(profiles)
    except _Mistake as mistake:
        raise ConfigError(printable(f"{path}: {mistake}")) from None
    except FileMistake as mistake:
        raise ConfigError(str(mistake)) from None
    return profiles


def _profile(name: str, given: object, built_in: Mapping[str, Profile]) -> Profile:
    key = f"profiles.{name}"
    table = _table(given, _ProfileTable, f"{key}.")
    base = _base(name, table.like, built_in)
    callbacks = dict(base.callbacks)
    for callback, value in table.callbacks.items():
        place = f"{key}.callbacks.{callback}"
        if callback not in callbacks:
            raise _Mistake(place, f"{name} has no such callback. Use {either(callbacks)}.")
        callbacks[callback] = _callback(callbacks[callback], value, place)
    return replace(
        base,
        name=name,
        title=table.title or (name if table.like else base.title),
        like=table.like,
        callbacks=callbacks,
        reason_kinds=table.reason_kinds,
        accepted_status=table.accepted_status,
        replies=_replies(table, key),
        status_names=_status_names(table.statuses, f"{key}.statuses"),
    )


def _replies(table: _ProfileTable, key: str) -> dict[str, Any]:
    """`accepted_body` is the reply for each effect that has none of its own."""
    replies = {}
    if table.accepted_body is not None:
        replies = dict.fromkeys(
            ACCEPTED_EFFECTS, _json(table.accepted_body, f"{key}.accepted_body")
        )
    for effect, body in table.replies.items():
        if effect not in ACCEPTED_EFFECTS:
            problem = f"this key is unknown. Use {either(ACCEPTED_EFFECTS)}."
            raise _Mistake(f"{key}.replies.{effect}", problem)
        replies[effect] = _json(body, f"{key}.replies.{effect}")
    if replies and table.accepted_status in BODILESS_STATUSES:
        problem = f"a {table.accepted_status} reply has no body. Remove it, or use another status."
        raise _Mistake(f"{key}.{'replies' if table.replies else 'accepted_body'}", problem)
    return replies


def _base(name: str, like: str | None, built_in: Mapping[str, Profile]) -> Profile:
    key = f"profiles.{name}"
    if name in built_in:
        if like is not None:
            raise _Mistake(f"{key}.like", f"{name} has its own rules. Remove this key.")
        return built_in[name]
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
        problem = "a profile's name is a letter, followed by up to 39 letters, digits, _ or -."
        raise _Mistake(key, problem)
    if name in OWN_ROUTES:
        raise _Mistake(key, f"/{name} is one of the stand-in's own routes. Choose another name.")
    if like is None or like not in built_in:
        problem = "it is missing" if like is None else f"{quote(like)} is not a built-in profile"
        choices = either(built_in)
        raise _Mistake(f"{key}.like", f"{problem}. A new profile takes the rules of {choices}.")
    return built_in[like]


def _callback(base: Callback, given: object, key: str) -> Callback:
    table = _table(given, _CallbackTable, f"{key}.")
    if table.path is not None and (problem := _path_problem(table.path)):
        raise _Mistake(f"{key}.path", f"{quote(table.path)} {problem}.")
    for name, value in (table.body or {}).items():
        if base.role == "notice" and name in _FIXED_IN_A_NOTICE:
            problem = (
                f"the contract decides this field of a notice, so it cannot be {quote(value)}."
            )
            raise _Mistake(f"{key}.body.{name}", problem)
    body = _json(table.body, f"{key}.body")
    for name, value in table.match.items():
        if problem := _match_problem(base.role, name, value, body or {}):
            raise _Mistake(f"{key}.match.{name}", f"{problem}.")
    requires = tuple(dict.fromkeys(table.requires))
    return base._replace(path=table.path, body=body, requires=requires, match=table.match)


def _match_problem(role: Role, name: str, value: object, body: Mapping[str, Any]) -> str | None:
    if not isinstance(value, str | int):
        return "it must be a string, an integer or a boolean, in a top-level field of the body"
    if name in body and not same_value(body[name], value):
        return f"`body` gives this field another value, {quote(body[name])}"
    if name in ("task_id", "caller_run_id"):
        return "this field differs from run to run, so it cannot select a callback"
    if role == "notice" and name in samples.notice(None, None):
        if name not in _SAME_IN_EVERY_NOTICE:
            return "this field differs from notice to notice, so it cannot select the callback"
        if value != (fixed := _SAME_IN_EVERY_NOTICE[name]):
            return f"the contract decides this field of a notice, which is {quote(fixed)}"
    return None


def _path_problem(path: str) -> str | None:
    place, has_query, query = path.partition("?")
    first, *rest = place.removeprefix("/").removesuffix("/").split("/")
    if not path.startswith("/"):
        return "must start with a slash. Give only the path, with no scheme or host"
    if path.count(RUN) > 1:
        return f"may hold {RUN} only once"
    if odd := re.search(r"[^A-Za-z0-9/._~:@=+,-]", place.replace(RUN, "")):
        return f"holds {quote(odd[0])}. Use only {RUN}, letters, digits and /._~:@=+,-"
    if odd := re.search(r"[^A-Za-z0-9/._~:@=+,&%-]", query.replace(RUN, "")):
        return (
            f"holds {quote(odd[0])}. In a query, use only {RUN}, letters, digits and /._~:@=+,&%-"
        )
    parameters = split_path(path)[1]
    if has_query and (
        len(parameters) != query.count("&") + 1
        or any(not name or RUN in name for name in parameters)
    ):
        return f"needs a query such as ?run={RUN}&v=2, with each name once"
    if {first, *rest} & {"", ".", ".."}:
        return "has an empty segment, or one that is only dots"
    if first in OWN_ROUTES:
        return f"is under /{first}, which is one of the stand-in's own routes"
    if RUN in first:
        return f"could hide the stand-in's own routes. Put a fixed segment before {RUN}"
    return None


def _check_none_overlap(profiles: Mapping[str, Profile]) -> None:
    """No request may fit two callbacks. One server answers for all profiles."""
    callbacks = [(profile, name) for profile in profiles.values() for name in profile.callbacks]
    # The default paths go first, so that the error names a key that is in the file.
    callbacks.sort(key=lambda pair: bool(pair[0].callbacks[pair[1]].path))
    earlier: dict[str, list[tuple[str, dict[object, object]]]] = defaultdict(list)
    for profile, name in callbacks:
        key, path = f"profiles.{profile.name}.callbacks.{name}", profile.path(name)
        place, parameters = split_path(path)
        # What a request must have besides the path: fixed parameters, and fields in its body.
        needs: dict[object, object] = {("?", k): v for k, v in parameters.items() if RUN not in v}
        needs.update(profile.callbacks[name].match)
        for other, its_needs in earlier[place]:
            if all(same_value(needs[each], its_needs[each]) for each in needs.keys() & its_needs):
                raise _Mistake(
                    f"{key}.{'match' if profile.callbacks[name].match else 'path'}",
                    f"{quote(path)} is also the path of {other}, and one request could match both. "
                    "Give each its own path, or a `match` with its own value for the same field.",
                )
        earlier[place].append((key, needs))


def _status_names(given: Mapping[str, object], key: str) -> dict[str, CommonStatus]:
    names = dict(OUR_STATUS_NAMES)
    for name, value in given.items():
        ours = _value(value, Literal[tuple(OUR_STATUS_NAMES)], f"{key}.{name}")
        if names.setdefault(name, OUR_STATUS_NAMES[ours]) != OUR_STATUS_NAMES[ours]:
            problem = f"this status is {names[name]} in the contract, so it cannot mean {ours}."
            raise _Mistake(f"{key}.{name}", problem)
    return names


def _table(given: object, shape: type[Shape], prefix: str) -> Shape:
    """Convert key by key, because msgspec does not name the keys of a table in its errors."""
    fields = {field.name: field.type for field in msgspec.structs.fields(shape)}
    if not isinstance(given, dict):
        raise _Mistake(prefix.rstrip("."), f"this must be a table, and it is {quote(given)}.")
    for name in given:
        if name not in fields:
            raise _Mistake(f"{prefix}{name}", f"this key is unknown. Use {either(fields)}.")
    return shape(**{name: _value(given[name], fields[name], prefix + name) for name in given})


def _value(given: object, annotation: Any, key: str) -> Any:
    try:
        return msgspec.convert(given, annotation)
    except msgspec.ValidationError as error:
        why = cut(str(error), 300).replace(" | null", "")  # TOML has no null.
        raise _Mistake(key, f"{why}.{hints.allowed(error, annotation)}") from None


def _json(value: object, key: str) -> Any:
    """The value as JSON carries it. A date becomes a string, and `nan` is refused."""
    try:
        return jsontext.parse(jsontext.dumps(value).encode())
    except (ValueError, RecursionError) as error:
        raise _Mistake(key, f"it cannot be sent as JSON ({error}).") from None
