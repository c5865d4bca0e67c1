"""The cases of check-receiver, and the order in which they are played."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from receivers.conformance.plan import Case, Plan, Played
from receivers.conformance.receiver import check, rules, steps
from receivers.conformance.receiver import exhaustive as sequences
from receivers.conformance.receiver.control import Control, Driver, Routes
from receivers.conformance.receiver.scenario import ReceiverScenario
from receivers.conformance.receiver.target import Target
from receivers.conformance.results import HarnessError, NotChecked, Result
from receivers.contract.profile import Profile
from receivers.support.text import quote

CASES_AT_ONCE = 6
_NOT_EXHAUSTIVE = NotChecked(
    f"Every sequence of up to {sequences.MAX_CALLBACKS} callbacks", "Add --exhaustive."
)


@contextmanager
def plan(
    profiles: Mapping[str, Profile],
    *,
    chosen: Sequence[str],
    folder: Path | None,
    exhaustive: bool,
    url: str,
    driver: Sequence[str],
    admin_token: str | None,
    timeout: float,
    settle: float,
) -> Iterator[Plan]:
    if not chosen:
        raise HarnessError(f"Say which receiver it is: --profile {' or '.join(profiles)}.")
    if not url.startswith(("http://", "https://")):
        raise HarnessError(f"--url is {quote(url)}. It must start with http:// or https://.")
    written = steps.load(folder or steps.SHIPPED, profiles, chosen)
    with ExitStack() as stack:
        pool = ThreadPoolExecutor(CASES_AT_ONCE)
        stack.callback(pool.shutdown, cancel_futures=True)
        control: Control = Routes(url, admin_token, timeout)
        if driver:
            control = Driver(driver, timeout)
            stack.callback(control.stop)
        target = Target(url, control, timeout, settle)

        # Profiles that were not chosen are listed too, since a known-failing file may name them.
        cases = [case for each in profiles.values() for case in _written(target, each, written)]
        if exhaustive or not folder:
            left_out = None if exhaustive else _NOT_EXHAUSTIVE
            cases += [c for each in profiles.values() for c in _generated(target, each, left_out)]
        own = [rule for each in profiles.values() for rule in each.clauses()]
        added = [rule for each in profiles.values() for rule in rules.clauses(each)]
        idle = set(added).difference(*(rules.clauses(profiles[name]) for name in chosen))
        yield Plan(cases, dict.fromkeys([*own, *added]), partial(_schedule, target, pool), idle)


def _written(
    target: Target, profile: Profile, scenarios: Mapping[str, ReceiverScenario]
) -> Iterator[Case]:
    for name, each in scenarios.items():
        with suppress(ValueError):  # load() has refused such a file if this profile was chosen.
            if courses := steps.courses(each, profile):
                play = partial(check.play, target, profile, courses)
                yield Case(profile.name, name, each.title, play)


def _generated(target: Target, profile: Profile, left_out: NotChecked | None) -> Iterator[Case]:
    def play(scenario: ReceiverScenario) -> Result:
        return check.play(target, profile, steps.courses(scenario, profile))

    for name, each in sequences.scenarios(profile):
        as_file = partial(sequences.as_file, each)
        yield Case(profile.name, name, each.title, partial(play, each), left_out, as_file)


def _schedule(
    target: Target, pool: ThreadPoolExecutor, play: Callable[[Case], Played], cases: Sequence[Case]
) -> Iterator[Played]:
    """Play one case at a time. If the receiver commits late, play several to overlap the waits."""
    waiting = list(cases)
    while waiting and not target.settling.lag:
        yield play(waiting.pop(0))
    for future in [pool.submit(play, case) for case in waiting]:
        while wait([future], timeout=0.2).not_done:  # Short waits let Ctrl-C through.
            pass
        yield future.result()
