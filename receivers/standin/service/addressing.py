"""Work out which callback and which run a request is addressed to.

A config file may give several callbacks one path, put the run's id in the query, or leave it out.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from receivers.contract.decision import mark_for, refuse_token
from receivers.contract.profile import RUN, Profile, split_path
from receivers.contract.refusal import Refusal
from receivers.standin.errors import RequestError
from receivers.standin.records import Target
from receivers.standin.store import Store
from receivers.support import tokens
from receivers.support.text import either


class Route:
    """One callback's URL."""

    def __init__(self, profile: Profile, callback: str) -> None:
        self.profile, self.callback = profile, callback
        self.declared = profile.callbacks[callback]
        self.path = profile.path(callback)
        self.place, parameters = split_path(self.path)
        self.ends_with_slash = self.path.partition("?")[0].endswith("/")
        self._parameters = {
            name: re.compile("(?P<run>.+)".join(map(re.escape, value.split(RUN))))
            for name, value in parameters.items()
        }

    def read_query(self, query: Mapping[str, list[str]]) -> dict[str, str] | None:
        """None if the query lacks a parameter of this URL. `run` is the run's id, if it has one."""
        found: dict[str, str] = {}
        for name, pattern in self._parameters.items():
            values = query.get(name, [])
            if len(values) != 1 or not (match := pattern.fullmatch(values[0])):
                return None
            found |= match.groupdict()
        return found


def by_place(profiles: Mapping[str, Profile]) -> dict[str, list[Route]]:
    """The routes that share each path, whatever their queries."""
    places: dict[str, list[Route]] = {}
    for profile in profiles.values():
        for callback in profile.callbacks:
            route = Route(profile, callback)
            places.setdefault(route.place, []).append(route)
    return places


def choose(
    store: Store,
    routes: Sequence[Route],
    run_in_path: str | None,
    query: Mapping[str, list[str]],
    token: str | None,
    payload: Mapping[str, Any] | Refusal,
) -> tuple[Route, Target]:
    """Choose among the routes of one path. Raises RequestError if no run can be told."""
    body = {} if isinstance(payload, Refusal) else payload
    fitting = [(each, found) for each in routes if (found := each.read_query(query)) is not None]
    if not fitting:
        paths = either(dict.fromkeys(route.path for route in routes))
        detail = f"This path needs its query, as in {paths}. Use the URL exactly as it was given."
        raise RequestError("unknown_run", detail)
    # If the body matches none, any of them will do: the contract refuses it and lists the choices.
    fitting = [each for each in fitting if each[0].declared.matches(body)] or fitting
    route, found = fitting[0]
    run_id = run_in_path or found.get("run") or _run_named(store, route.profile, token, body)
    if len(fitting) > 1 and (run := store.run(run_id, brief=True)):
        route = next((each for each, _ in fitting if each.profile.name == run.profile), route)
    return route, Target(route.profile.name, route.callback, run_id)


def _run_named(store: Store, profile: Profile, token: str | None, body: Mapping[str, Any]) -> str:
    """The run that most of the three clues point to. Of two that are equal, the token's wins.

    The contract then checks the request against that run, so a clue that points elsewhere crosses
    the same red line as it would on the run's own URL.
    """
    clues: dict[Literal["token_hash", "id", "task_id"], object] = {
        "token_hash": tokens.digest(token) if token else None,
        "id": body.get("caller_run_id"),
        "task_id": body.get("task_id"),
    }
    given = {column: value for column, value in clues.items() if isinstance(value, str)}
    scores = {}
    for column, value in given.items():
        for run in store.runs_with(column, [value]):
            agreeing = [name for name, each in given.items() if getattr(run, name) == each]
            scores[run.id] = len(agreeing), "token_hash" in agreeing
    best = [run_id for run_id, score in scores.items() if score == max(scores.values())]
    if len(best) == 1:
        return best[0]
    if best and scores[best[0]][1]:
        detail = "Several runs have this token. Send caller_run_id to say which one you mean."
        raise RequestError("unknown_run", detail)
    refusal = refuse_token(token)
    error = RequestError(refusal.code, refusal.detail)
    mark_for(profile, error)
    raise error
