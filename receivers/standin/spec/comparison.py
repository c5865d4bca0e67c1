"""The table that shows in one place how the receivers differ."""

from collections.abc import Sequence
from typing import NamedTuple

from receivers.contract.profile import Profile
from receivers.contract.rules import REASON_KIND, Role
from receivers.standin.spec import configured
from receivers.standin.spec.configured import CONFIGURED, Source
from receivers.support.text import quote


class Fact(NamedTuple):
    """`text` may hold `code` and "quoted values". `source` says how we know it."""

    text: str
    source: Source


_ROLES: dict[Role, str] = {
    "update": "Reports progress",
    "result": "Reports success",
    "failed": "Reports the agent's own failure",
    "notice": "Takes the notice",
}


def rows(profiles: Sequence[Profile], reason_kinds: Sequence[str]) -> dict[str, list[list[Fact]]]:
    """For each heading, one cell of facts for each profile."""
    columns = [_facts(profile, reason_kinds) for profile in profiles]
    return {heading: [column[heading] for column in columns] for heading in columns[0]}


def _facts(profile: Profile, reason_kinds: Sequence[str]) -> dict[str, list[Fact]]:
    def ruled(text: str, mark: Source = "agreed") -> Fact:
        """Nobody has agreed anything for a profile that a config file adds."""
        return Fact(text, CONFIGURED if profile.like else mark)

    def callback(role: Role) -> list[Fact]:
        name = profile.callback_for(role)
        if name is None:
            return [ruled("It has no such callback.")]
        declared = profile.callbacks[name]
        replaces_a_guess = declared.path and declared.own_url == "assumed"
        facts = [
            ruled(f"`{name}`", CONFIGURED if replaces_a_guess else declared.own_url),
            Fact(f"`{profile.path(name)}`", CONFIGURED if declared.path else "assumed"),
        ]
        for field, value in declared.match.items():
            facts.append(Fact(f"Its body has {quote(field)} set to {quote(value)}.", CONFIGURED))
        if declared.requires:
            facts.append(Fact(f"It needs {', '.join(map(quote, declared.requires))}.", CONFIGURED))
        if declared.body is not None:
            facts.append(Fact("Its examples use the body from the config file.", CONFIGURED))
        return facts

    added = configured.added_kinds(profile, reason_kinds)
    return {
        **{heading: callback(role) for role, heading in _ROLES.items()},
        "Has a turn": [ruled("Yes") if profile.has_turn else ruled("No", "assumed")],
        "Enforces the red lines": [ruled("Yes", profile.red_lines)],
        "Is known to accept these reason kinds": [
            ruled(f"`{REASON_KIND}`"),
            *(Fact(quote(kind), CONFIGURED) for kind in added),
        ],
        "Answers an accepted callback": [_reply(profile)],
    }


def _reply(profile: Profile) -> Fact:
    status = profile.accepted_status
    if body := configured.reply_body(profile):
        return Fact(f"{status}, {body}", CONFIGURED)
    return Fact(
        f"{status}, with the effect and the rule", "assumed" if status == 200 else CONFIGURED
    )
