"""The cases of check-receiver, and the order in which they are played."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from receivers.conformance.plan import DEFAULT_SEED, Case, Plan, Played, Secrecy, StopEarly
from receivers.conformance.receiver import playing, scenario, steps
from receivers.conformance.receiver.control import CaseError, Control, Driver, KeptDriver, Routes
from receivers.conformance.receiver.day import playing as busy_day
from receivers.conformance.receiver.scenario import ReceiverScenario
from receivers.conformance.receiver.scheduling import Scheduler, result_of
from receivers.conformance.receiver.subject import Subject
from receivers.conformance.results import HarnessError, NotChecked, Result
from receivers.contract import receiver_rules
from receivers.contract.profile import Profile

_NOT_EXHAUSTIVE = NotChecked(
    f"Every sequence of up to {scenario.MAX_SEQUENCE} callbacks", "Add --exhaustive."
)
_NO_RESTART = NotChecked(
    "Whether an accepted callback survives the receiver's crash",
    "Add --restart COMMAND, with a command that kills the service and starts it again.",
)
_SKIP_ADVICE = (
    "The receiver refuses our guess at a business body. Give the real one in a --config file, as "
    "`body` under [profiles.NAME.callbacks.CALLBACK]."
)


@dataclass(frozen=True)
class Setup:
    """What the user's flags say."""

    url: str
    chosen: Sequence[str]
    timeout: float
    settle: float
    folder: Path | None = None
    exhaustive: bool = False
    admin_token: str | None = None
    driver: Sequence[str] = ()
    keep_driver: bool = False
    restart: Sequence[str] = ()
    seed: int = DEFAULT_SEED


@contextmanager
def plan(profiles: Mapping[str, Profile], setup: Setup) -> Iterator[Plan]:
    if not setup.chosen:
        raise HarnessError(f"Say which receiver it is: --profile {' or '.join(profiles)}.")
    if not all(command.strip() for command in setup.restart):
        raise HarnessError("--restart is empty. Give a command that restarts the service.")
    url, password = _without_password(setup.url)
    written = steps.load(setup.folder or steps.SHIPPED, profiles, setup.chosen)
    with ExitStack() as stack:
        control = stack.enter_context(closing(_control(url, setup)))
        control.secrets.hide(password, unquote(password))
        # The profiles are played side by side, unless each call must wait for one driver.
        for_all = Scheduler() if setup.driver else None
        schedulers = {name: for_all or Scheduler() for name in profiles}
        for scheduler in schedulers.values():
            stack.callback(scheduler.stop)

        cases: list[Case] = []
        reusing_a_task: set[str] = set()
        # Profiles that were not chosen are listed too, since a known-failing file may name them.
        for profile in profiles.values():
            scheduler = schedulers[profile.name]
            receiver = Subject(
                profile, url, control, setup.timeout, setup.settle, setup.restart, scheduler
            )
            if not setup.folder:  # It comes first, so that the other cases fill its last wait.
                cases.append(_busy_day(receiver, setup.seed))
            scenarios = written if setup.folder else written | scenario.from_config(profile)
            # Races seldom need a last wait, so they come last and fill that of the other cases.
            for name, each in sorted(scenarios.items(), key=lambda pair: bool(pair[1].at_once)):
                # load() has refused such a file if this profile was chosen.
                with suppress(ValueError):
                    if scripts := steps.scripts(each, profile):
                        cases.append(_written(receiver, name, each.title, scripts))
                        if any(script.reuses_task for script in scripts):
                            reusing_a_task.add(cases[-1].id)
            if setup.exhaustive or not setup.folder:
                cases += _generated(receiver, None if setup.exhaustive else _NOT_EXHAUSTIVE)

        own = [rule for each in profiles.values() for rule in each.clauses()]
        every = dict.fromkeys([*own, *receiver_rules.ASSUMED])
        idle = set(every).difference(
            *(receiver_rules.clauses(profiles[name]) for name in setup.chosen)
        )
        secrecy = Secrecy(
            receiver_rules.ASSUMED["no-token-in-log"], partial(_tokens, control, setup)
        )
        schedule = partial(_schedule, schedulers, reusing_a_task)
        yield Plan(cases, every, schedule, idle, _SKIP_ADVICE, secrecy)


def _tokens(control: Control, setup: Setup) -> dict[str, str]:
    """The admin token is left out: it belongs to the test routes, and not to the service."""
    tokens = control.secrets.tokens.copy()
    return {token: owner for token, owner in tokens.items() if token != setup.admin_token}


def _guarded(receiver: Subject, play: Callable[[], Result]) -> Result:
    try:
        return play()
    except (CaseError, HarnessError) as error:
        if reason := receiver.control.went_down:
            raise StopEarly(reason) from None
        if isinstance(error, HarnessError):
            raise
        return Result(error=receiver.control.secrets.masked(str(error)), output=error.output)


def _without_password(url: str) -> tuple[str, str]:
    """The URL, and its password. No message shows a URL that cannot be read, as it may hold one."""
    if not url.startswith(("http://", "https://")):
        raise HarnessError("--url must start with http:// or https://.")
    if not re.fullmatch(r"https?://([^\s/?#]*@)?[^\s@]+", url):
        raise HarnessError("--url cannot be read. In a password, percent-encode space, /, ? and #.")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise HarnessError("--url cannot be read. Check the brackets in it.") from None
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), parts.password or ""


def _control(url: str, setup: Setup) -> Control:
    if setup.driver:
        return (KeptDriver if setup.keep_driver else Driver)(setup.driver, setup.timeout)
    if setup.keep_driver:
        raise HarnessError("--keep-driver needs a driver. Name its command after `--`.")
    return Routes(url, setup.admin_token, setup.timeout)


def _busy_day(receiver: Subject, seed: int) -> Case:
    title = "Many runs at once, with repeats and each other's tokens, all end right"
    play = partial(_guarded, receiver, partial(busy_day.play, receiver, seed))
    restarts = bool(receiver.restart_commands)
    return Case(receiver.profile.name, "busy-day", title, play, is_seeded=True, restarts=restarts)


def _written(receiver: Subject, name: str, title: str, scripts: Sequence[steps.RunScript]) -> Case:
    restarts = any(script.restarts for script in scripts)
    left_out = _NO_RESTART if restarts and not receiver.restart_commands else None
    play = partial(_guarded, receiver, partial(playing.play, receiver, scripts))
    return Case(receiver.profile.name, name, title, play, left_out, restarts=restarts)


def _generated(receiver: Subject, left_out: NotChecked | None) -> Iterator[Case]:
    def play(each: ReceiverScenario) -> Result:
        scripts = steps.scripts(each, receiver.profile)
        return _guarded(receiver, partial(playing.play, receiver, scripts))

    for name, each in scenario.sequences(receiver.profile):
        as_file = partial(scenario.as_file, each)
        yield Case(receiver.profile.name, name, each.title, partial(play, each), left_out, as_file)


def _schedule(
    schedulers: Mapping[str, Scheduler],
    reusing_a_task: set[str],
    play: Callable[[Case], Played],
    cases: Sequence[Case],
) -> Iterator[Played]:
    """A restart would disturb every other case, so those cases come later, one after another.

    A create call may not survive a task that it has seen before, so those cases come last.
    """
    alone = [case for case in cases if case.restarts or case.id in reusing_a_task]
    alone.sort(key=lambda case: case.id in reusing_a_task)
    together = [case for case in cases if not case.restarts and case.id not in reusing_a_task]
    futures: dict[str, Future[Played]] = {}
    for scheduler in set(schedulers.values()):
        its_cases = [case for case in together if schedulers[case.profile] is scheduler]
        futures |= scheduler.start(play, its_cases)
    yield from (result_of(futures[case.id]) for case in together)
    yield from (schedulers[case.profile].alone(play, case) for case in alone)
