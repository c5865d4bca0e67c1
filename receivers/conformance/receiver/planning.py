"""The cases of check-receiver."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from receivers.client import Client
from receivers.conformance.plan import Case, Plan
from receivers.conformance.receiver import check
from receivers.conformance.results import HarnessError
from receivers.protocol.profile import Profile


@contextmanager
def plan(
    profiles: Mapping[str, Profile],
    *,
    chosen: Sequence[str],
    folder: Path | None,
    client: Client,
    timeout: float,
) -> Iterator[Plan]:
    if not chosen:
        raise HarnessError(f"Say which receiver it is: --profile {' or '.join(profiles)}.")
    cases: list[Case] = []
    rules: list[str] = []
    for profile in profiles.values():
        if folder and profile.name not in chosen:
            continue
        clauses = profile.clauses()
        play = partial(check.play, client, timeout, clauses)
        scenarios = check.load(folder or profile.scenarios, profile.callbacks, clauses)
        cases += [
            Case(profile.name, name, scenario.title, partial(play, scenario, profile))
            for name, scenario in scenarios.items()
        ]
        rules += clauses
    yield Plan(cases, dict.fromkeys([*rules, "accepted-200", "closed-runs-too"]))
