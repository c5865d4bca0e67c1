"""Keep a request that went to a wrong URL, with its run and the URL that it should have used."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from receivers.contract.profile import Profile
from receivers.contract.refusal import Refusal
from receivers.control.api import Unmatched
from receivers.standin.records import RunRecord, now
from receivers.standin.service import hints, intent
from receivers.standin.service.operations import Service
from receivers.standin.service.reception import storable
from receivers.support import tokens


class UnmatchedRequest(NamedTuple):
    """A request that reached no callback. Every string is untrusted input."""

    method: str
    path: str
    user_agent: str | None
    token: str | None
    body: Mapping[str, Any] | None  # None unless it was read as a JSON object.

    @property
    def token_digest(self) -> str | None:
        return self.token and tokens.digest(self.token)


def is_callback(service: Service, sent: UnmatchedRequest) -> bool:
    """Is this a callback, although it was sent to a path that has another use?"""
    by_token = intent.clues_in(sent.token_digest, {})
    return intent.is_notice(sent.body or {}) or bool(intent.runs_meant(service.store, by_token))


def note(
    service: Service,
    sent: UnmatchedRequest,
    error: Refusal,
    base_url: str,
    refused_by: str | None = None,
) -> None:
    """`refused_by` is the id of the run whose URL it is, if that run refused the token."""
    ids = [refused_by] if refused_by else intent.possible_ids(sent.path, service.profiles)
    clues = intent.clues_in(sent.token_digest, sent.body or {}, ids)
    found = intent.runs_meant(service.store, clues)
    run, detail = found[0] if len(found) == 1 else None, error.detail
    if refused_by and (run is None or run.id == refused_by):
        return  # The URL was right and the token was wrong, which that run's timeline shows.
    if run:
        says = next(clue.says for clue in clues if clue.fits(run))
        detail = f"{says} run {run.id}, {_advice(service.profiles, run, sent, base_url)}"
    if refused_by:
        detail = f"It was posted to the URL of run `{refused_by}`, which refused it. {detail}"
    request = Unmatched(
        method=storable(sent.method, sent.token),
        path=storable(sent.path, sent.token),
        http_status=error.status,
        code=error.code,
        user_agent=sent.user_agent and storable(sent.user_agent, sent.token),
        received_at=now(),
        detail=storable(detail, None, limit=2000),
    )
    service.store.add_unmatched(request, run)


def _advice(
    profiles: Mapping[str, Profile], run: RunRecord, sent: UnmatchedRequest, base_url: str
) -> str:
    profile = profiles.get(run.profile)
    if profile is None:
        return (
            f"whose profile {run.profile} is not configured. Start the receivers with the "
            "--config file that names it."
        )
    places = {
        name: f"`{base_url}{profile.path(name, run.id)}`{hints.with_match(profile, name)}"
        for name in profile.callbacks
    }
    if callback := intent.callback_meant(profile, sent.body, sent.path, profiles.values()):
        return f"which is {profile.title}'s. Send its {callback} with POST to {places[callback]}."
    choices = "; ".join(f"{name} to {place}" for name, place in places.items())
    return f"which is {profile.title}'s. Send each of its callbacks with POST: {choices}."
