"""Work out which run, and which of its callbacks, a request was meant for."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from receivers.contract.decision import field_that_says_notice
from receivers.contract.description import split_path
from receivers.contract.profile import Profile
from receivers.contract.rules import CALLBACK_KINDS, PLATFORM_TERMINAL, STATES, Role
from receivers.standin.records import RunRecord
from receivers.standin.store import Store

_MAX_WORDS = 20  # The most words of one path that are looked up.


class Clue(NamedTuple):
    """A part of a request that points to a run. `says` starts a sentence that names the run."""

    column: Literal["id", "task_id", "token_hash"]
    values: Sequence[str]
    says: str

    def fits(self, run: RunRecord) -> bool:
        return getattr(run, self.column) in self.values


def clues_in(
    token_digest: str | None, body: Mapping[str, Any], url_words: Sequence[str] = ()
) -> list[Clue]:
    def field(name: str) -> list[str]:
        return [value] if isinstance(value := body.get(name), str) else []

    clues = (
        Clue("id", url_words, "The path names"),
        Clue("token_hash", [token_digest] if token_digest else [], "It carries the token of"),
        Clue("id", field("caller_run_id"), "The body's caller_run_id names"),
        Clue("task_id", [*field("task_id"), *url_words], "It names the task of"),
    )
    return [clue for clue in clues if clue.values]


def likeliest(runs: Iterable[RunRecord], clues: Sequence[Clue]) -> list[RunRecord]:
    """The runs that fit the most clues. If several do, one that has the token wins."""

    def score(run: RunRecord) -> tuple[int, bool]:
        fitting = [clue.column for clue in clues if clue.fits(run)]
        return len(fitting), "token_hash" in fitting

    candidates = {run.id: run for run in runs}.values()
    best = max(map(score, candidates), default=None)
    return [run for run in candidates if score(run) == best]


def runs_meant(store: Store, clues: Sequence[Clue]) -> list[RunRecord]:
    """One run, or none, or several that the clues cannot tell apart."""
    found = (run for clue in clues for run in store.runs_with(clue.column, clue.values))
    return likeliest(found, clues)


def words_of(path: str) -> list[str]:
    """The path's segments, last first. An id may share its segment, as in /run=gwr_1."""
    segments = [segment for segment in reversed(path.split("/")) if segment]
    return [*segments, *re.findall(r"\w+", path)][:_MAX_WORDS]


def possible_ids(path: str, profiles: Mapping[str, Profile]) -> list[str]:
    """A run may be named "failed" or "runs". Such a word in a path is not taken as its id."""
    fixed = {
        word
        for profile in profiles.values()
        for callback in profile.callbacks
        for word in (profile.name, callback, "runs", *_segments(profile, callback))
    }
    return [word for word in words_of(path) if word not in fixed]


def is_notice(body: Mapping[str, Any]) -> bool:
    return bool(field_that_says_notice(body)) or "terminal_reason_kind" in body


def callback_meant(
    profile: Profile, body: Mapping[str, Any] | None, path: str, others: Iterable[Profile] = ()
) -> str | None:
    """The body decides. The path is known to be wrong, so it counts only if the body agrees.

    `body` is None if it could not be read. It may then be a notice, whatever the path says.
    """
    if body is None:
        return None
    if is_notice(body):
        return PLATFORM_TERMINAL
    for name, callback in profile.callbacks.items():
        if callback.match and callback.matches(body):
            return name
    named = _callback_in(path, profile, others)
    return named if named and not _contradicts(body, profile.roles[named]) else None


def _contradicts(body: Mapping[str, Any], role: Role) -> bool:
    kind = body.get("callback_kind")
    is_another_kind = kind in CALLBACK_KINDS.values() and kind != CALLBACK_KINDS[role]
    return is_another_kind or (role == "result" and body.get("state") in STATES)


def _callback_in(path: str, profile: Profile, others: Iterable[Profile]) -> str | None:
    """Another profile's name counts by its role: Mai's delivery_result stands for MB's result."""
    roles = {
        word: role
        for each in (*others, profile)  # The run's own profile wins a shared word.
        for name, role in each.roles.items()
        for word in (name, _segments(each, name)[-1])
        if word == name or not each.callbacks[name].match  # A shared path names no callback.
    }
    for word in words_of(path):
        for close in difflib.get_close_matches(word[:100].lower(), roles, n=1, cutoff=0.85):
            return profile.callback_for(roles[close])
    return None


def _segments(profile: Profile, callback: str) -> list[str]:
    return split_path(profile.path(callback))[0].split("/")
