"""The cases of check-sender, their order, and the receivers that they are played against."""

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
from receivers.conformance.results import NotChecked
from receivers.conformance.sender import generated, rules
from receivers.conformance.sender.deadlines import Timing
from receivers.conformance.sender.network import Address, Network
from receivers.conformance.sender.playing import Harness, play
from receivers.conformance.sender.scenario import SHIPPED, SenderScenario, load
from receivers.conformance.sender.scheduling import Scheduler
from receivers.contract.profile import Profile
from receivers.contract.story import FEATURES

_SKIP_ADVICE = (
    "If your platform lacks a feature, name the ones that it has with --plays, or pass "
    f"--plays none. The features are {', '.join(FEATURES)}."
)
_CLOSES_THE_PORT = ("refused", "refused-at-first")
_LASTS_LONG = (*_CLOSES_THE_PORT, "outage", "no-reply")


class Receivers(Protocol):
    url: str


@dataclass(frozen=True)
class Setup:
    adapter: Adapter
    folder: Path | None = None
    plays: Collection[str] = tuple(FEATURES)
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
    scenarios = written | {
        name: each for name, each in generated.scenarios() if name not in written
    }
    # Only our network may be reachable from outside, and it does not give this token away.
    token = secrets.token_urlsafe()
    with (
        start_server(admin_token=token, reason_kinds=list(setup.reason_kinds)) as server,
        open_harness(setup, server.url, token) as harness,
    ):
        cases = []
        for name in sorted(scenarios, key=lambda name: _turn(scenarios[name], setup)):
            scenario = scenarios[name]
            left_out = _left_out(scenario, setup, is_generated=name not in written)
            as_file = None if name in written else partial(generated.as_file, scenario)
            for profile in filter(scenario.applies_to, profiles.values()):
                play_it = partial(play, harness, name, profile, scenario)
                cases.append(Case(profile.name, name, scenario.title, play_it, left_out, as_file))
                harness.scheduler.groups[cases[-1].id] = _group(cases[-1], scenario, setup)
        yield Plan(cases, list(rules.RULES), harness.scheduler.schedule, skip_advice=_SKIP_ADVICE)


@contextmanager
def open_harness(setup: Setup, receivers_url: str, admin_token: str) -> Iterator[Harness]:
    # The receivers share a process with every case, so a busy machine makes them slow too.
    client = Client(receivers_url, admin_token=admin_token, timeout=max(setup.adapter.timeout, 60))
    with closing(Network(setup.address, receivers_url, admin_token)) as network:
        scheduler = Scheduler(setup.jobs)
        try:
            yield Harness(client, network, setup.adapter, scheduler, setup.timing)
        finally:
            setup.adapter.stop()
            scheduler.stop()


def _turn(scenario: SenderScenario, setup: Setup) -> int:
    """The cases with a lower number start first.

    Those with trouble come after the plain ones, so that a sender which is held up by trouble is
    not also blamed for a missing notice.
    """
    if _runs_alone(scenario, setup):
        return 4
    if scenario.has_a_crowd:
        return 3
    if scenario.network in _LASTS_LONG:
        return 1
    return 2 if scenario.fails_an_attempt and not scenario.is_refused else 0


def _group(case: Case, scenario: SenderScenario, setup: Setup) -> str:
    if _runs_alone(scenario, setup):
        return case.id
    # A crowd slows a small pool down, and could stretch a few hasty retries across an outage.
    return "crowds" if scenario.has_a_crowd else "ordinary"


def _runs_alone(scenario: SenderScenario, setup: Setup) -> bool:
    # A crash disturbs every task of a shared service, and so does long trouble on the only port.
    return bool(scenario.crash or (setup.address.port and scenario.network in _LASTS_LONG))


def _left_out(scenario: SenderScenario, setup: Setup, *, is_generated: bool) -> NotChecked | None:
    if is_generated and not setup.exhaustive:
        what = "Every combination of callbacks, transition and job's end"
        return NotChecked(what, "Pass --exhaustive.")
    if lacking := [each for each in scenario.features if each not in setup.plays]:
        what = "Stories with " + " and ".join(FEATURES[each] for each in lacking)
        return NotChecked(what, f"Add {','.join(lacking)} to --plays.")
    if scenario.network in _CLOSES_THE_PORT and setup.address.is_proxied:
        how = (
            "A proxy would answer in our place. Give a --public-url that leads straight to --port."
        )
        return NotChecked("A refused connection", how)
    if scenario.has_a_crowd and setup.address.port:
        return NotChecked("Another receiver's trouble", "It needs a second port. Leave --port out.")
    if (scenario.has_a_crowd or scenario.other_tasks == "meanwhile") and setup.jobs == 1:
        return NotChecked("Several adapters at once", "Leave --jobs 1 out.")
    return None
