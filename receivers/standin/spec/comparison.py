"""The table that shows in one place how the receivers differ."""

from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

from receivers.contract.profile import Profile
from receivers.contract.rules import REASON_KIND, Mark, Role
from receivers.support.text import quote


class Fact(NamedTuple):
    """`text` may hold `code` and "quoted values". `source` says how we know it."""

    text: str
    source: Mark | Literal["configured"]


CONFIGURED: Final = "configured"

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
    def ruled(text: str, mark: Mark = "agreed") -> Fact:
        """Nobody has agreed anything for a profile that a config file adds."""
        return Fact(text, CONFIGURED if profile.like else mark)

    def callback(role: Role) -> list[Fact]:
        name = profile.callback_for(role)
        if name is None:
            return [ruled("It has no such callback.")]
        declared = profile.callbacks[name]
        facts = [
            ruled(f"`{name}`", declared.own_url),
            Fact(f"`{profile.path(name)}`", CONFIGURED if declared.path else "assumed"),
        ]
        for field, value in declared.match.items():
            facts.append(Fact(f"Its body has {quote(field)} set to {quote(value)}.", CONFIGURED))
        if declared.requires:
            facts.append(Fact(f"It needs {', '.join(map(quote, declared.requires))}.", CONFIGURED))
        return facts

    added = dict.fromkeys([*reason_kinds, *profile.reason_kinds])
    return {
        **{heading: callback(role) for role, heading in _ROLES.items()},
        "Has a turn": [ruled("Yes") if profile.has_turn else ruled("No", "assumed")],
        "Enforces the red lines": [ruled("Yes", profile.red_lines)],
        "Is known to accept these reason kinds": [
            ruled(f"`{REASON_KIND}`"),
            *(Fact(quote(kind), CONFIGURED) for kind in added if kind != REASON_KIND),
        ],
        "Answers an accepted callback": [_reply(profile)],
    }


def _reply(profile: Profile) -> Fact:
    status = profile.accepted_status
    if not profile.answers_with_body:
        return Fact(f"{status}, with no body", CONFIGURED)
    if profile.replies:
        return Fact(f"{status}, with a fixed body for each effect", CONFIGURED)
    return Fact(
        f"{status}, with the effect and the rule", "assumed" if status == 200 else CONFIGURED
    )
