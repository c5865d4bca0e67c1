"""The cases of check-sender, and the receivers that they are played against."""

import secrets
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from receivers.client import Client
from receivers.conformance.adapter_process import Adapter
from receivers.conformance.plan import Case, Plan
from receivers.conformance.results import NotChecked, Result
from receivers.conformance.sender import check, exhaustive, judging, outage
from receivers.conformance.sender.address import Address
from receivers.conformance.sender.gateway import Gateway
from receivers.conformance.sender.scenario import SHIPPED, SenderScenario, load
from receivers.conformance.sender.scheduling import Scheduler, Turn
from receivers.conformance.sender.stage import Stage
from receivers.conformance.sender.timing import Timing
from receivers.contract.profile import Profile
from receivers.contract.rules import REASON_KIND
from receivers.contract.story import FEATURES


class Receivers(Protocol):
    url: str


@dataclass(frozen=True)
class Setup:
    adapter: Adapter
    folder: Path | None = None
    plays: Collection[str] = ()
    exhaustive: bool = False
    reason_kinds: Collection[str] = ()
    jobs: int = 2
    timing: Timing = field(default_factory=Timing)
    address: Address = field(default_factory=Address)


@contextmanager
def plan(
    profiles: Mapping[str, Profile],
    setup: Setup,
    start_server: Callable[..., AbstractContextManager[Receivers]],
) -> Iterator[Plan]:
    written = load(setup.folder or SHIPPED, profiles)
    # Only the gateway may be reachable from outside, and it does not give this token away.
    token = secrets.token_urlsafe()
    with (
        start_server(admin_token=token, reason_kinds=list(setup.reason_kinds)) as server,
        staged(setup, server.url, token) as stage,
    ):
        cases = []
        for name, scenario in _in_printed_order(written, setup):
            left_out = _left_out(scenario, setup, is_generated=name not in written)
            as_file = None if name in written else partial(exhaustive.as_file, scenario)
            for profile in filter(scenario.applies_to, profiles.values()):
                play_it = partial(play, stage, setup, name, profile, scenario)
                cases.append(Case(profile.name, name, scenario.title, play_it, left_out, as_file))
                stage.scheduler.turns[cases[-1].id] = _turn(scenario, setup)
        yield Plan(cases, judging.RULE_IDS, stage.scheduler.schedule)


@contextmanager
def staged(setup: Setup, receivers_url: str, admin_token: str) -> Iterator[Stage]:
    # The receivers share a process with every case, so a busy machine makes them slow too.
    client = Client(receivers_url, admin_token=admin_token, timeout=max(setup.adapter.timeout, 60))
    with closing(Gateway(setup.address, receivers_url, admin_token)) as gateway:
        stage = Stage(client, gateway, setup.adapter, Scheduler(setup.jobs))
        try:
            yield stage
        finally:
            stage.stop()


def _in_printed_order(
    written: Mapping[str, SenderScenario], setup: Setup
) -> list[tuple[str, SenderScenario]]:
    """Results are printed in this order, so the cases that end last come last."""
    scenarios = sorted(written.items(), key=lambda each: _turn(each[1], setup) == "early")
    scenarios += [each for each in exhaustive.scenarios() if each[0] not in written]
    return sorted(scenarios, key=lambda each: _turn(each[1], setup) == "alone")


def play(
    stage: Stage, setup: Setup, name: str, profile: Profile, scenario: SenderScenario
) -> Result:
    play_story = partial(stage.play, name, profile)
    result_of = partial(
        check.result_of,
        timing=setup.timing,
        timeout=setup.adapter.timeout,
        reason_kinds=[REASON_KIND, *setup.reason_kinds, *profile.reason_kinds],
    )
    if scenario.network == "refused":
        return outage.OutageCase(play_story, result_of, scenario, setup.timing).play()
    return result_of(play_story(scenario, setup.timing))


def _left_out(scenario: SenderScenario, setup: Setup, *, is_generated: bool) -> NotChecked | None:
    if is_generated and not setup.exhaustive:
        what = "Every combination of callbacks, transition and job's end"
        return NotChecked(what, "Pass --exhaustive.")
    if not set(scenario.features) <= set(setup.plays):
        what = "Stories with " + " and ".join(FEATURES[each] for each in scenario.features)
        return NotChecked(what, f"Pass --plays {','.join(scenario.features)}.")
    if scenario.network == "refused" and setup.address.is_proxied:
        how = (
            "A proxy would answer in our place. Give a --public-url that leads straight to --port."
        )
        return NotChecked(outage.WHAT, how)
    return None


def _turn(scenario: SenderScenario, setup: Setup) -> Turn:
    # A crash disturbs every task of a shared service, and so does closing the only port.
    if scenario.crash or (scenario.network == "refused" and setup.address.is_fixed):
        return "alone"
    waits_long = scenario.has_a_success or (setup.timing.settle and scenario.all_faults)
    return "early" if waits_long else "ordinary"
