"""The assumptions that a config file or a flag replaces, and what the spec says in their place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final, Literal, NamedTuple

from receivers.contract.description import RUN, Callback
from receivers.contract.profile import Profile
from receivers.contract.rules import ACCEPTED_EFFECTS, REASON_KIND, Clause, Mark
from receivers.support.text import quote

CONFIGURED: Final = "configured"
Source = Mark | Literal["configured"]


class Statement(NamedTuple):
    """A sentence about the rule `id`. `mark` says how we know it."""

    id: str
    mark: Source
    sentence: str


class Setting(NamedTuple):
    """What the config says of one assumption, for one profile."""

    sentences: list[str]
    is_complete: bool  # Nothing is left to assume for this profile.


# What is still assumed of the callbacks and profiles that the config does not cover.
_STILL_ASSUMED = {
    "paths": "Every other path is our choice.",
    "reply-body": "The body of every other reply is our own. A sender should rely only on the "
    "status code.",
    "accepted-200": "Every other receiver may answer with any 2xx. Ours answer 200.",
    "business-body": "Every other business body is any JSON object.",
    "optional-fields": "Every other field of a notice, except the contract's three, may be absent.",
}


def statements(
    clause: Clause, profiles: Sequence[Profile], reason_kinds: Sequence[str]
) -> list[Statement]:
    """The clause as it holds for a server with these profiles."""
    found = [settings(profile, reason_kinds).get(clause.id) for profile in profiles]
    sentences = [sentence for each in found if each for sentence in each.sentences]
    if not sentences:
        return [Statement(*clause)]
    said = [Statement(clause.id, CONFIGURED, " ".join(sentences))]
    if clause.id in _STILL_ASSUMED and not all(each and each.is_complete for each in found):
        said.append(Statement(clause.id, clause.mark, _STILL_ASSUMED[clause.id]))
    return said


def settings(profile: Profile, reason_kinds: Sequence[str] = ()) -> dict[str, Setting]:
    """By the id of the assumption that each one replaces."""
    return {id: each for id, each in _settings(profile, reason_kinds) if each.sentences}


def added_kinds(profile: Profile, reason_kinds: Sequence[str]) -> list[str]:
    kinds = dict.fromkeys([*reason_kinds, *profile.reason_kinds])
    return [kind for kind in kinds if kind != REASON_KIND]


def changes_examples(profile: Profile) -> bool:
    has_body = any(each.body is not None for each in profile.callbacks.values())
    return has_body or bool(settings(profile).keys() - {"configured-kinds"})


def has_url_without_run(profile: Profile) -> bool:
    return any(RUN not in profile.path(name) for name in profile.callbacks)


def _settings(profile: Profile, reason_kinds: Sequence[str]) -> Iterator[tuple[str, Setting]]:
    title = profile.title

    def of_each(callbacks: Mapping[str, Callback], say: Callable[[Callback], str]) -> Setting:
        said = {name: say(each) for name, each in callbacks.items()}
        sentences = [f"{title}'s {name} {words}." for name, words in said.items() if words]
        return Setting(sentences, all(said.values()))

    def where(test: Callable[[Callback], bool]) -> dict[str, Callback]:
        return {name: each for name, each in profile.callbacks.items() if test(each)}

    yield "paths", of_each(profile.callbacks, _path)
    yield "business-body", of_each(where(lambda each: each.role != "notice"), _needs)
    notice = of_each(where(lambda each: each.role == "notice"), _needs)
    yield "optional-fields", notice._replace(is_complete=False)
    if not profile.like:
        yield "own-failed-url", of_each(where(lambda each: each.own_url == "assumed"), _path)
    if profile.accepted_status != 200:
        sentence = f"{title} answers an accepted callback with {profile.accepted_status}."
        yield "accepted-200", Setting([sentence], True)
    if words := reply_body(profile):  # A refusal's body is always ours.
        yield "reply-body", Setting([f"{title} accepts a callback {words}."], False)
    if kinds := added_kinds(profile, reason_kinds):
        sentence = f"{title} also accepts the reason kinds {', '.join(map(quote, kinds))}."
        yield "configured-kinds", Setting([sentence], False)


def reply_body(profile: Profile) -> str | None:
    """What the config says of an accepted callback's reply, as the end of a sentence."""
    if not profile.answers_with_body:
        return "with no body"
    if len(profile.replies) == len(ACCEPTED_EFFECTS):
        return "with a fixed body for each effect"
    if profile.replies:
        return f"with a fixed body if the effect is {' or '.join(profile.replies)}"
    return None


def _path(callback: Callback) -> str:
    return f"goes to {quote(callback.path, 1000)}" if callback.path else ""


def _needs(callback: Callback) -> str:
    fields = [
        *(f"{quote(name)} set to {quote(value)}" for name, value in callback.match.items()),
        *(quote(name) for name in callback.requires if name not in callback.match),
    ]
    return f"needs {' and '.join(fields)}" if fields else ""
