"""The config file. It changes how things are spelled on the wire, and never what closes a run."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from receivers.contract import jsontext
from receivers.contract.profile import OUR_STATUS_NAMES, RUN, Callback, Profile, Standing
from receivers.contract.rules import REQUIRED_FIELDS
from receivers.control.api import Name
from receivers.support import hints
from receivers.support.errors import SetupError
from receivers.support.files import FileMistake, read_toml
from receivers.support.text import cut, either, printable, quote

# The first segments of the stand-in's own routes.
OWN_ROUTES = ("_control", "healthz", "openapi.json", "runs", "spec", "static", "unmatched")
# The contract decides these fields of a notice.
_FIXED_IN_A_NOTICE = (*REQUIRED_FIELDS, "type", "callback_kind", "caller_run_id")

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
    statuses: dict[str, Any] = {}
    callbacks: dict[str, Any] = {}


class _CallbackTable(Struct):
    path: Annotated[str, Meta(max_length=1000)] | None = None
    body: dict[str, Any] | None = None
    requires: Names = []


def read(path: Path, built_in: Mapping[str, Profile]) -> dict[str, Profile]:
    """The built-in profiles as the file changes them, and then the file's new profiles."""
    try:
        profiles = dict(built_in)
        for name, table in _table(read_toml(path), _File, "").profiles.items():
            profiles[name] = _profile(name, table, built_in)
        _check_paths_differ(profiles)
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
    profile = replace(
        base,
        name=name,
        title=table.title or (name if table.like else base.title),
        like=table.like,
        callbacks=callbacks,
        reason_kinds=table.reason_kinds,
        accepted_status=table.accepted_status,
        accepted_body=_json(table.accepted_body, f"{key}.accepted_body"),
        status_names=_status_names(table.statuses, f"{key}.statuses"),
    )
    if profile.accepted_body is not None and not profile.answers_with_body:
        problem = f"a {table.accepted_status} reply has no body. Remove it, or use another status."
        raise _Mistake(f"{key}.accepted_body", problem)
    return profile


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
    return base._replace(path=table.path, body=body, requires=tuple(dict.fromkeys(table.requires)))


def _path_problem(path: str) -> str | None:
    first, *rest = path.removeprefix("/").removesuffix("/").split("/")
    if not path.startswith("/"):
        return "must start with a slash. Give only the path, with no scheme or host"
    if path.count(RUN) != 1:
        return f"must hold {RUN} exactly once, in the place of the run's id"
    if odd := re.search(r"[^A-Za-z0-9/._~:@=+,-]", path.replace(RUN, "")):
        return (
            f"holds {quote(odd[0])}. A path has no query, and only letters, digits and /._~:@=+,-"
        )
    if {first, *rest} & {"", ".", ".."}:
        return "has an empty segment, or one that is only dots"
    if first in OWN_ROUTES:
        return f"is under /{first}, which is one of the stand-in's own routes"
    if RUN in first:
        return f"could hide the stand-in's own routes. Put a fixed segment before {RUN}"
    return None


def _check_paths_differ(profiles: Mapping[str, Profile]) -> None:
    callbacks = [(profile, name) for profile in profiles.values() for name in profile.callbacks]
    owners: dict[str, str] = {}
    # The default paths go first, so that the error names a key that is in the file.
    for profile, name in sorted(callbacks, key=lambda pair: bool(pair[0].callbacks[pair[1]].path)):
        key, path = f"profiles.{profile.name}.callbacks.{name}", profile.path(name)
        if (owner := owners.setdefault(path.rstrip("/"), key)) != key:
            problem = f"{quote(path)} is also the path of {owner}. Give each callback its own path."
            raise _Mistake(f"{key}.path", problem)


def _status_names(given: Mapping[str, object], key: str) -> dict[str, Standing]:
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
