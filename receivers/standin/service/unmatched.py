"""Work out which run and which callback a request to a wrong URL was meant for, and keep it."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from receivers.contract.profile import Profile, split_path
from receivers.contract.refusal import Refusal
from receivers.contract.rules import PLATFORM_TERMINAL, PLATFORM_TERMINAL_TYPE
from receivers.control.api import Unmatched
from receivers.standin.records import RunRecord, Target, now
from receivers.standin.service.operations import Service
from receivers.standin.service.reception import storable
from receivers.support import tokens

_MAX_WORDS = 20  # The most words of one path that are looked up.


class Stray(NamedTuple):
    """A request that reached no callback. Every string is untrusted input."""

    method: str
    path: str
    user_agent: str | None
    token: str | None
    body: Mapping[str, Any]  # Empty unless the body is a small JSON object.

    @property
    def is_notice(self) -> bool:
        return (
            self.body.get("type") == PLATFORM_TERMINAL_TYPE
            or self.body.get("callback_kind") == PLATFORM_TERMINAL
            or "terminal_reason_kind" in self.body
        )

    @property
    def words(self) -> list[str]:
        """The path's segments, last first. An id may share its segment, as in /run=gwr_1."""
        segments = [segment for segment in reversed(self.path.split("/")) if segment]
        return [*segments, *re.findall(r"\w+", self.path)][:_MAX_WORDS]


def is_callback(service: Service, stray: Stray) -> bool:
    """Is this a callback, although it was sent to a path that has another use?"""
    return stray.is_notice or bool(service.store.runs_with("token_hash", _token_hash(stray)))


def note(service: Service, stray: Stray, error: Refusal, base_url: str) -> None:
    detail, run = error.detail, None
    if found := _run_meant(service, stray):
        run, clue = found
        detail = f"{clue} run {run.id}, {_advice(service.profiles, run, stray, base_url)}"
    _keep(service, stray, error.status, error.code, detail, run)


def note_misaddressed(
    service: Service, stray: Stray, target: Target, owner: RunRecord, base_url: str
) -> None:
    detail = (
        f"It was posted to the URL of run `{target.run_id}`, which refused it. It carries the "
        f"token of run {owner.id}, {_advice(service.profiles, owner, stray, base_url)}"
    )
    _keep(service, stray, 401, "invalid_token", detail, owner)


def _keep(
    service: Service, stray: Stray, status: int, code: str, detail: str, run: RunRecord | None
) -> None:
    request = Unmatched(
        method=storable(stray.method, stray.token),
        path=storable(stray.path, stray.token),
        http_status=status,
        code=code,
        user_agent=stray.user_agent and storable(stray.user_agent, stray.token),
        received_at=now(),
        detail=storable(detail, None, limit=2000),
    )
    service.store.add_unmatched(request, run)


def _run_meant(service: Service, stray: Stray) -> tuple[RunRecord, str] | None:
    """The first clue that fits exactly one run decides."""
    # A run may be named "failed" or "runs". Such a word in a path is not taken as its id.
    fixed = {
        word
        for profile in service.profiles.values()
        for callback in profile.callbacks
        for word in (profile.name, callback, "runs", *_segments(profile, callback))
    }
    words = [word for word in stray.words if word not in fixed]

    def field(name: str) -> list[str]:
        return [value] if isinstance(value := stray.body.get(name), str) else []

    runs_with = service.store.runs_with
    for clue, found in (
        ("The path names", runs_with("id", words)),
        ("The body's caller_run_id names", runs_with("id", field("caller_run_id"))),
        ("The request carries the token of", runs_with("token_hash", _token_hash(stray))),
        ("The request names the task of", runs_with("task_id", words + field("task_id"))),
    ):
        if len(found) == 1:
            return found[0], clue
    return None


def _advice(profiles: Mapping[str, Profile], run: RunRecord, stray: Stray, base_url: str) -> str:
    profile = profiles.get(run.profile)
    if profile is None:
        return (
            f"whose profile {run.profile} is not configured. Start the receivers with the "
            "--config file that names it."
        )
    urls = {name: f"`{base_url}{profile.path(name, run.id)}`" for name in profile.callbacks}
    if callback := _callback_meant(profiles, profile, stray):
        return f"which is {profile.title}'s. Send its {callback} with POST to {urls[callback]}."
    return (
        f"which is {profile.title}'s. It takes a POST only at these URLs: "
        f"{', '.join(dict.fromkeys(urls.values()))}."
    )


def _callback_meant(profiles: Mapping[str, Profile], profile: Profile, stray: Stray) -> str | None:
    """Another profile's name counts by its role: Mai's delivery_result stands for MB's result."""
    if stray.is_notice:
        return PLATFORM_TERMINAL
    for name, callback in profile.callbacks.items():
        if callback.match and callback.matches(stray.body):
            return name
    roles = {
        word: role
        for each in (*profiles.values(), profile)  # The run's own profile wins a shared word.
        for name, role in each.roles.items()
        for word in (name, _segments(each, name)[-1])
        if word == name or not each.callbacks[name].match  # A shared path names no callback.
    }
    for word in stray.words:
        for close in difflib.get_close_matches(word[:100].lower(), roles, n=1, cutoff=0.85):
            return profile.callback_for(roles[close])
    return None


def _segments(profile: Profile, callback: str) -> list[str]:
    return split_path(profile.path(callback))[0].split("/")


def _token_hash(stray: Stray) -> list[str]:
    return [tokens.digest(stray.token)] if stray.token else []
