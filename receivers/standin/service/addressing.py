"""Work out which callback and which run a request is addressed to.

A config file may give several callbacks one path, put the run's id in the query, or leave it out.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from receivers.contract.decision import mark_for, refuse_token
from receivers.contract.description import RUN, split_path
from receivers.contract.profile import Profile
from receivers.contract.refusal import Refusal
from receivers.contract.request import CallbackRequest
from receivers.standin.errors import RequestError
from receivers.standin.records import Target
from receivers.standin.service import intent
from receivers.standin.store import Store
from receivers.support.text import either


class Route:
    """One callback's URL."""

    def __init__(self, profile: Profile, callback: str) -> None:
        self.profile, self.callback = profile, callback
        self.declared = profile.callbacks[callback]
        self.path = profile.path(callback)
        self.place, parameters = split_path(self.path)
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
    sent: CallbackRequest,
    payload: Mapping[str, Any] | Refusal,
) -> Target:
    """Choose among the routes of one path. Raises RequestError if the request names no run."""
    body = {} if isinstance(payload, Refusal) else payload
    fitting = [(each, found) for each in routes if (found := each.read_query(query)) is not None]
    if not fitting:
        paths = either(dict.fromkeys(route.path for route in routes))
        detail = f"This path needs its query, as in {paths}. Use the URL exactly as it was given."
        raise RequestError("unknown_run", detail)
    # If the body matches none, any of them will do: the contract refuses it and lists the choices.
    fitting = [each for each in fitting if each[0].declared.matches(body)] or fitting
    route, found = fitting[0]
    run_id = run_in_path or found.get("run") or _run_named(store, route.profile, sent, body)
    if len(fitting) > 1 and (run := store.run(run_id, brief=True)):
        route = next((each for each, _ in fitting if each.profile.name == run.profile), route)
    return Target(route.profile.name, route.callback, run_id)


def _run_named(
    store: Store, profile: Profile, sent: CallbackRequest, body: Mapping[str, Any]
) -> str:
    """The run of a callback whose URL has no run id.

    The contract then checks the request against that run. So a wrong token or task id is refused
    as it would be on the run's own URL.
    """
    runs = intent.runs_meant(store, intent.clues_in(sent.token_digest, body))
    if len(runs) == 1:
        return runs[0].id
    if runs and sent.has_token(runs[0].token_hash):
        detail = "Several runs have this token. Send caller_run_id to say which one you mean."
        raise RequestError("unknown_run", detail)
    refusal = refuse_token(sent.token)
    error = RequestError(refusal.code, refusal.detail)
    mark_for(profile, error)
    raise error
