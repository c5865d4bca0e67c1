"""The cases of check-sender, their order, and the receivers that they are played against."""

import secrets
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from receivers.client import Client
from receivers.conformance.adapter_process import Adapter
from receivers.conformance.plan import DEFAULT_SEED, Case, Plan, Played, Secrecy, StopEarly
from receivers.conformance.results import NotChecked
from receivers.conformance.sender import generated, rules
from receivers.conformance.sender.busy_day import playing as busy_day
from receivers.conformance.sender.deadlines import Timing
from receivers.conformance.sender.network import Address, Network
from receivers.conformance.sender.playing import play
from receivers.conformance.sender.scenario import SHIPPED, SenderScenario, load
from receivers.conformance.sender.scheduling import Scheduler
from receivers.conformance.sender.tasks import Harness
from receivers.contract.profile import Profile
from receivers.contract.story import FEATURES

_SKIP_ADVICE = (
    "If your platform lacks a feature, name the ones that it has with --plays, or pass "
    f"--plays none. The features are {', '.join(FEATURES)}."
)
_CLOSES_THE_PORT = ("refused", "refused-at-first")
_LASTS_LONG = (*_CLOSES_THE_PORT, "outage", "no-reply")
SILENT_CASES = 8  # If this many fail before any notice has come, the check stops.
# These start first. Even a sender with the 63e5 bug sends a notice in the second.
_FIRST = ("63e5", "runner-crash")
# The cases start in this order. Those with faults come after the plain ones, so that a sender which
# is held up by a fault is not also blamed for a missing notice.
_PLAIN, _LONG_FAULTS, _SHORT_FAULTS, _BUSY_DAY, _ISOLATION, _ALONE = range(6)
_ONE_PROFILE = NotChecked(
    "The other profiles, where a case differs only in its URLs",
    "Name each profile with --profile.",
)
_ONE_JOB = NotChecked("Several adapters at once", "Leave --jobs 1 out.")


class Receivers(Protocol):
    url: str


@dataclass(frozen=True)
class Setup:
    adapter: Adapter
    folder: Path | None = None
    plays: Collection[str] = tuple(FEATURES)
    exhaustive: bool = False
    reason_kinds: Collection[str] = ()
    chosen_profiles: Collection[str] = ()  # All of them, if it is empty.
    repeats_for_each_profile: bool = False
    seed: int = DEFAULT_SEED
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
    with open_harness(setup, start_server) as harness:
        cases: list[tuple[int, Case]] = []
        for name in sorted(scenarios, key=lambda name: name not in _FIRST):
            scenario, is_generated = scenarios[name], name not in written
            turn = _turn(scenario, setup)
            as_file = partial(generated.as_file, scenario) if is_generated else None
            fitting = list(filter(scenario.applies_to, profiles.values()))
            is_played_once = not (is_generated or _differs_by_profile(name, scenario, setup))
            for profile in fitting:
                left_out = _left_out(scenario, setup, is_generated=is_generated)
                if is_played_once and profile is not _one_of(fitting, name):
                    left_out = left_out or _ONE_PROFILE
                play_it = partial(play, harness, name, profile, scenario)
                case = Case(profile.name, name, scenario.title, play_it, left_out, as_file)
                cases.append((turn, case._replace(restarts=bool(scenario.crash))))
        if not setup.folder:
            turn = _ALONE if setup.address.port else _BUSY_DAY
            cases += [(turn, case) for case in _busy_days(harness, profiles, setup)]
        cases.sort(key=lambda pair: pair[0])
        harness.scheduler.groups = {case.id: _group(turn, case) for turn, case in cases}
        yield Plan(
            [case for _, case in cases],
            list(rules.RULES),
            partial(_schedule, harness),
            skip_advice=_SKIP_ADVICE,
            secrecy=Secrecy(rules.RULES["no-secrets"], harness.tokens.copy),
        )


@contextmanager
def open_harness(
    setup: Setup, start_server: Callable[..., AbstractContextManager[Receivers]]
) -> Iterator[Harness]:
    # Only our network may be reachable from outside, and it does not give this token away.
    token = secrets.token_urlsafe()

    @contextmanager
    def start_caller() -> Iterator[Client]:
        with start_server(admin_token=token, reason_kinds=list(setup.reason_kinds)) as server:
            # The receivers share a process with every case, so a busy machine makes them slow too.
            yield Client(server.url, admin_token=token, timeout=max(setup.adapter.timeout, 60))

    with start_caller() as client, closing(Network(setup.address, client.url, token)) as network:
        scheduler = Scheduler(setup.jobs)
        try:
            yield Harness(client, start_caller, network, setup.adapter, scheduler, setup.timing)
        finally:
            setup.adapter.stop()
            scheduler.stop()


def _schedule(
    harness: Harness, play: Callable[[Case], Played], cases: Sequence[Case]
) -> Iterable[Played]:
    failed = 0
    for number, played in enumerate(harness.scheduler.schedule(play, cases), 1):
        yield played
        failed += played.verdict == "failed"
        is_silent = failed >= SILENT_CASES and not harness.network.has_seen_a_notice
        if is_silent and number < len(cases):
            raise StopEarly(
                f"No notice arrived in any of the first {number} cases, so the rest were not "
                "played. Check that your sender is running, and that it can reach the story's URLs."
            )


def _busy_days(harness: Harness, profiles: Mapping[str, Profile], setup: Setup) -> Iterator[Case]:
    """One day has tasks of every chosen profile, and it is listed under the first of them."""
    chosen = [profiles[name] for name in profiles if name in (setup.chosen_profiles or profiles)]
    play_it = partial(busy_day.play, harness, setup.seed, chosen)
    for profile in profiles.values():
        left_out = _ONE_JOB if setup.jobs == 1 else None
        if profile is chosen[0] or profile not in chosen:
            yield Case(
                profile.name,
                busy_day.NAME,
                busy_day.TITLE,
                play_it,
                left_out,
                is_seeded=True,
                mixes_profiles=True,
            )


def _differs_by_profile(name: str, scenario: SenderScenario, setup: Setup) -> bool:
    """To a sender, profiles differ in the agent's callbacks. Every profile still gets 63e5."""
    has_callbacks = any(step.event == "agent.callback" for step in scenario.story)
    return setup.repeats_for_each_profile or has_callbacks or name == "63e5"


def _one_of(profiles: Sequence[Profile], name: str) -> Profile:
    """The scenario's name decides, so that a new scenario changes no other's profile."""
    return profiles[zlib.crc32(name.encode()) % len(profiles)]


def _turn(scenario: SenderScenario, setup: Setup) -> int:
    if _runs_alone(scenario, setup):
        return _ALONE
    if scenario.tests_isolation:
        return _ISOLATION
    if scenario.network in _LASTS_LONG:
        return _LONG_FAULTS
    return _SHORT_FAULTS if scenario.fails_an_attempt and not scenario.is_refused else _PLAIN


def _group(turn: int, case: Case) -> str:
    """Only cases of one group run side by side.

    The isolation cases run apart. They would slow the sender, and its retries in another case might
    then outlast an outage by luck.
    """
    return {_ISOLATION: "isolation", _ALONE: case.id}.get(turn, "ordinary")


def _runs_alone(scenario: SenderScenario, setup: Setup) -> bool:
    # A crash disturbs every task of a shared service, and so does a long fault on the only port.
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
    if (scenario.tests_isolation or scenario.redirects_to_other_origin) and setup.address.port:
        return NotChecked("A second receiver", "It needs a second port. Leave --port out.")
    if (scenario.tests_isolation or scenario.other_tasks == "meanwhile") and setup.jobs == 1:
        return _ONE_JOB
    return None
