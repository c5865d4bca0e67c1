"""The cases of check-receiver, and the order in which they are played."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from receivers.conformance.receiver.scheduling import Scheduler
from receivers.conformance.receiver.subject import Receiver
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
# A restart would disturb every other case. A create call may not survive a task that it knows.
_RESTARTS, _REUSES_A_TASK = 1, 2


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
        scheduler = Scheduler()
        stack.callback(scheduler.stop)

        cases: list[Case] = []
        alone: dict[str, int] = {}  # The cases that are played last, with their order.
        # Profiles that were not chosen are listed too, since a known-failing file may name them.
        for profile in profiles.values():
            receiver = Receiver(
                profile, url, control, setup.timeout, setup.settle, setup.restart, scheduler
            )
            if not setup.folder:  # It comes first, so that the other cases fill its waits.
                play = partial(_guarded, receiver, partial(busy_day.play, receiver, setup.seed))
                title = "Many runs at once, with repeats and each other's tokens, all end right"
                cases.append(Case(profile.name, "busy-day", title, play, is_seeded=True))
                alone |= {cases[-1].id: _RESTARTS} if setup.restart else {}
            scenarios = written if setup.folder else written | scenario.from_config(profile)
            for name, each in scenarios.items():
                # load() has refused such a file if this profile was chosen.
                with suppress(ValueError):
                    if scripts := steps.scripts(each, profile):
                        restarts = any(script.restarts for script in scripts)
                        left_out = _NO_RESTART if restarts and not setup.restart else None
                        play = partial(_guarded, receiver, partial(playing.play, receiver, scripts))
                        cases.append(Case(profile.name, name, each.title, play, left_out))
                        if restarts or any(script.reuses_task for script in scripts):
                            alone[cases[-1].id] = _RESTARTS if restarts else _REUSES_A_TASK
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
        schedule = partial(_schedule, scheduler, alone)
        yield Plan(cases, every, schedule, idle, _SKIP_ADVICE, secrecy)


def _tokens(control: Control, setup: Setup) -> dict[str, str]:
    """The admin token is left out: it belongs to the test routes, and not to the service."""
    tokens = control.secrets.tokens
    return {token: owner for token, owner in tokens.items() if token != setup.admin_token}


def _guarded(receiver: Receiver, play: Callable[[], Result]) -> Result:
    try:
        return play()
    except (CaseError, HarnessError) as error:
        if reason := receiver.scheduler.gave_up:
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


def _generated(receiver: Receiver, left_out: NotChecked | None) -> Iterator[Case]:
    def play(each: ReceiverScenario) -> Result:
        scripts = steps.scripts(each, receiver.profile)
        return _guarded(receiver, partial(playing.play, receiver, scripts))

    for name, each in scenario.sequences(receiver.profile):
        as_file = partial(scenario.as_file, each)
        yield Case(receiver.profile.name, name, each.title, partial(play, each), left_out, as_file)


def _schedule(
    scheduler: Scheduler,
    alone: Mapping[str, int],
    play: Callable[[Case], Played],
    cases: Sequence[Case],
) -> Iterator[Played]:
    yield from scheduler.overlapping(play, [case for case in cases if case.id not in alone])
    last = sorted((case for case in cases if case.id in alone), key=lambda case: alone[case.id])
    yield from (scheduler.alone(play, case) for case in last)
