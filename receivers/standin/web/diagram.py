"""Lay a profile's rule table out as a drawing: open statuses above, closed ones below."""

from typing import NamedTuple

from receivers.contract.description import Rule
from receivers.contract.profile import Profile
from receivers.contract.rules import TERMINAL_STATUSES

WIDTH = 420
_MARGIN = 22
_OPEN_NODE = 96


class Node(NamedTuple):
    status: str
    x: float  # This is its centre.
    width: float


class Arrow(NamedTuple):
    rule: Rule
    source: str | None  # None stands for all of the rule's sources.
    x1: float
    x2: float


class Layout(NamedTuple):
    open_nodes: list[Node]
    closed_nodes: list[Node]
    updates: list[Arrow]  # These join open statuses. One with x1 == x2 is a loop.
    closings: list[Arrow]  # These point straight down.
    late: list[Rule]
    width: int = WIDTH


def lay_out(profile: Profile) -> Layout:
    inner = WIDTH - 2 * _MARGIN
    opens = [status for status in profile.statuses if status not in TERMINAL_STATUSES]
    pitch = (inner - _OPEN_NODE - 40) / max(len(opens) - 1, 1)
    left = WIDTH / 2 - pitch * (len(opens) - 1) / 2
    x_of = {status: left + pitch * index for index, status in enumerate(opens)}
    updates = [
        Arrow(rule, source, x_of[source], x_of[rule.to or source])
        for rule in profile.rules
        if rule.effect == "updated"
        for source in rule.sources
    ]

    # One column for each closing rule; a closed status spans the columns that lead to it.
    closers = sorted((r for r in profile.rules if r.effect == "closed"), key=lambda r: r.to or "")
    column = inner / len(closers)
    centres = [_MARGIN + column * (index + 0.5) for index in range(len(closers))]
    closings = [Arrow(rule, None, x, x) for rule, x in zip(closers, centres, strict=True)]
    closed_nodes = []
    for status in TERMINAL_STATUSES:
        if xs := [arrow.x1 for arrow in closings if arrow.rule.to == status]:
            closed_nodes.append(Node(status, sum(xs) / len(xs), column * len(xs) - 16))

    late = [rule for rule in profile.rules if rule.effect == "event_only"]
    open_nodes = [Node(status, x, _OPEN_NODE) for status, x in x_of.items()]
    return Layout(open_nodes, closed_nodes, updates, closings, late)
